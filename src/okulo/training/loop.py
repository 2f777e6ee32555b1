"""The one training loop. It alone owns progress, logs, evaluation, checkpoints and signals."""

import contextlib
import math
import statistics
import time
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import torch

from okulo.config.job import Job
from okulo.core import seeding
from okulo.core.envs import Envs
from okulo.core.errors import Diverged, UsageError, warn
from okulo.core.evaluator import EvalSpec
from okulo.core.signals import Stop
from okulo.core.state import State
from okulo.core.trainer import Trainer
from okulo.core.workers import Workers
from okulo.envs.source import EnvSource
from okulo.evaluation import scoring, video
from okulo.storage.checkpoints import MISFITS, Checkpoint, CheckpointWriter, Weights
from okulo.storage.metrics import MetricAggregator, MetricsLog, mark_diverged
from okulo.training.budget import TrainBudget
from okulo.training.progress import ProgressLine, Report

_SECONDS_BETWEEN_REPORTS = 0.2


@dataclass
class LoopState:
    """The loop's own state: the step at which it last did each duty, and what it found.

    `logged` counts rehearsed steps too.
    """

    logged: int = 0
    evaluated: int = 0
    filmed: int = 0
    episodes: int = 0
    metrics_size: int = 0
    train_score: float | None = None
    eval_score: float | None = None
    best_score: float | None = None
    best_step: int | None = None
    eval_is_cut: bool = False
    best_is_cut: bool = False
    stale: int = 0  # evaluations since the last gain
    budget: int = 0  # the run's steps at that evaluation
    evaluations: int = 0
    recent: list[float] = field(default_factory=list)  # training scores, as many as the stint remembers
    branch: int = 0


class Loop:
    """Every worker runs it in step. Worker 0 alone evaluates, films and logs."""

    def __init__(
        self, job: Job, trainer: Trainer, envs: Envs, workers: Workers, checkpoint: Checkpoint | None
    ) -> None:
        self._trainer, self._envs, self._workers, self._checkpoint = trainer, envs, workers, checkpoint
        self._config, self._settings, self._source = job.config, job.config.run, job.source
        self._evaluator = trainer.evaluator(job.config.agent, trainer.policy)
        self._loop_state, self._aggregator, self._callback = LoopState(), MetricAggregator(), job.callback
        self._stint = job.budget or TrainBudget()
        self._best: Weights | None = None
        self._best_statistics: State = {}
        self._work_seconds, self._earlier_seconds, self._speed = 0.0, 0.0, 0.0
        # The agents have their own streams. This one serves dropout in a user's encoder.
        torch.default_generator.manual_seed(seeding.derive(self._settings.seed, "torch", workers.rank))
        if checkpoint:
            self._restore(checkpoint)
        # A stint leaves a checkpoint even if it takes no step.
        self._saved = self._effort, asdict(self._loop_state) if checkpoint or not job.budget else {}

    def run(self, path: Path, report: Report, stop: Stop) -> int:
        """Train to the end of the run or stint and return 0, or until a stop and return its signal."""
        try:
            return self._run(path, report, stop)
        except Diverged as error:
            if self._workers.rank == 0:
                mark_diverged(path, error.step)
            raise

    def _run(self, path: Path, report: Report, stop: Stop) -> int:
        trainer, settings, workers = self._trainer, self._settings, self._workers
        writer = CheckpointWriter(path, workers, self._checkpoint)
        with contextlib.ExitStack() as stack:
            log = None
            if workers.rank == 0:
                log = MetricsLog(path, trainer.steps, self._loop_state.metrics_size)
                stack.callback(log.close)
                if not self._checkpoint:
                    for name, picture in trainer.pictures():
                        video.write_picture(path / "media" / f"{name}.png", picture)
            reported = -math.inf
            while True:
                self._log(log)
                saves_round = trainer.ended_round is not None and settings.checkpoint_every > 0
                if saves_round:  # before its evaluation and after, so that neither is ever repeated
                    self._save(writer, log)
                news = None
                if log and (trainer.ended_round or not trainer.has_rounds):
                    news = self._evaluate(log, stop)
                    self._film(path, stop)
                if self._evaluator.patience:
                    self._loop_state.stale = workers.gather(self._loop_state.stale)[0]
                    self._log(log)  # the last row, if the run has just ended early
                stopping = workers.total(bool(stop)) > 0
                leaving = stopping or self._is_over or self._pauses
                is_due = self._is_due(settings.checkpoint_every, self._saved[0], self._effort)
                calls_back = self._callback and workers.total(news is not None)
                if leaving or is_due or saves_round or calls_back:
                    self._save(writer, log)
                if self._callback and news is not None:
                    self._callback.function(news, trainer.ended_round or self._loop_state.evaluations)
                if leaving or time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
                    report(self._status())
                    reported = time.monotonic()
                if leaving:
                    return max(workers.gather(stop.signal)) if stopping else 0
                self._work()

    @property
    def _effort(self) -> int:
        return self._trainer.steps + self._trainer.simulated_steps

    @property
    def _is_over(self) -> bool:
        trainer = self._trainer
        if trainer.has_rounds and trainer.ended_round is None:
            return False
        return trainer.steps >= self._settings.steps or trainer.finished or self._is_stale

    @property
    def _pauses(self) -> bool:
        trainer, budget = self._trainer, self._stint
        is_done = budget.is_done(trainer.steps, self._earlier_seconds + self._work_seconds)
        if budget.seconds < math.inf:  # by the first worker's clock
            is_done = self._workers.gather(is_done)[0]
        return is_done and (trainer.ended_round is not None or not trainer.has_rounds)

    @property
    def _is_stale(self) -> bool:
        return 0 < self._evaluator.patience <= self._loop_state.stale

    def _is_due(self, every: int, done_at: int, now: int) -> bool:
        """On passing a multiple of `every`, and at the end."""
        return every > 0 and now > done_at and (now // every > done_at // every or self._is_over)

    def _work(self) -> None:
        started = time.perf_counter()
        work = self._trainer.train_step()
        self._work_seconds += time.perf_counter() - started
        for name, value in work.metrics.items():
            if not math.isfinite(value):
                raise self._diverged(f"{name} is {value}")
        self._aggregator.add(work)
        if work.stage == "train" and work.episodes:
            self._loop_state.episodes += len(work.episodes)
            if kept := self._stint.episodes:
                self._loop_state.recent = [*self._loop_state.recent, *(x.score for x in work.episodes)][
                    -kept:
                ]

    def _log(self, log: MetricsLog | None) -> None:
        loop_state, effort = self._loop_state, self._effort
        every = self._settings.log_every if self._trainer.ended_round is None else 1
        if not self._is_due(every, loop_state.logged, effort):
            return
        figures = MetricAggregator.combine(self._workers.gather(self._aggregator))
        self._speed = (effort - loop_state.logged) / self._work_seconds
        self._earlier_seconds += self._work_seconds
        row = {"step": self._trainer.steps, "steps_per_second": round(self._speed, 1)}
        row["train/episodes"] = self._workers.total(loop_state.episodes)
        if log:
            log.write(row | figures, self._earlier_seconds)
        loop_state.logged, loop_state.train_score = effort, figures.get("train/score", loop_state.train_score)
        self._aggregator, self._work_seconds = MetricAggregator(), 0.0

    def _eval_specs(self) -> list[EvalSpec]:
        return [scoring.settled(eval_spec, self._config) for eval_spec in self._evaluator.validation()]

    def _evaluation_source(self) -> EnvSource:
        return replace(self._source, statistics=self._envs.statistics())

    def _evaluate(self, log: MetricsLog, stop: Stop) -> float | None:
        """Returns the figure for the callback, if an evaluation was made."""
        loop_state, settings = self._loop_state, self._settings
        policy, step = self._trainer.policy, self._trainer.steps
        if not self._is_due(settings.eval_every, loop_state.evaluated, step):
            return None
        # The same episodes every time, so that checkpoints are compared fairly. `okulo eval` plays others.
        seed = seeding.derive(settings.seed, "validation")
        figures: dict[str, float] = {}
        own = self._evaluation_source()
        with torch.random.fork_rng(devices=[]):
            eval_specs = [(eval_spec, own) for eval_spec in self._eval_specs()]
            if (
                eval_specs and self._config.levels and self._config.levels.num_levels
            ):  # logged, never chosen by
                eval_specs.append((replace(eval_specs[0][0], name="unseen"), own.on_all_levels()))
            for index, (eval_spec, source) in enumerate(eval_specs):
                if (result := scoring.score(policy, source, eval_spec, seed, stop)) is None:
                    return None  # it stays due, for the resumed run
                if result.cut:
                    warn(f"Evaluation cut episodes at {max(result.lengths):,} steps (--eval-max-steps).")
                prefix = f"{eval_spec.name}/" if index else ""
                names = (
                    "mean",
                    "std",
                    "median",
                    "mean_length",
                    *["cut"] * bool(result.cut),
                    *result.measures,
                )
                figures |= {prefix + name: getattr(result, name) for name in names}
            figures |= scoring.inspect(self._evaluator, own, seed) | self._trainer.validate()
        metric = (self._callback and self._callback.metric) or self._evaluator.criterion
        group = metric.rpartition("/")[0]
        if metric not in figures and group and any(name.startswith(f"{group}/") for name in figures):
            warn(f"This evaluation has no {metric}, so the callback gets NaN.")  # it may have had no case
        elif metric not in figures:
            raise UsageError(
                f"The evaluation has no callback_metric {metric!r}. It has: {', '.join(figures)}."
            )
        log.write({"step": step} | {f"eval/{name}": value for name, value in figures.items()})
        loop_state.evaluated, loop_state.eval_score = step, figures[self._evaluator.criterion]
        loop_state.eval_is_cut = "cut" in figures
        loop_state.evaluations += 1
        if not self._trainer.is_preparing:
            self._keep_if_best(loop_state.eval_score, own.statistics)
        return figures.get(metric, math.nan)

    def _keep_if_best(self, score: float, of_wrappers: State) -> None:
        loop_state, policy = self._loop_state, self._trainer.policy
        gain = (
            math.inf
            if loop_state.best_score is None
            else self._evaluator.sign * (score - loop_state.best_score)
        )
        loop_state.stale = 0 if gain > 0 else loop_state.stale + 1
        loop_state.budget = self._settings.steps
        if gain >= 0:  # a tie goes to the more trained
            loop_state.best_score, loop_state.best_step = score, self._trainer.steps
            loop_state.best_is_cut, self._best_statistics = loop_state.eval_is_cut, of_wrappers
            self._best = {name: tensor.clone() for name, tensor in policy.state_dict().items()}

    def _film(self, path: Path, stop: Stop) -> None:
        settings, step = self._settings, self._trainer.steps
        if self._is_due(settings.video_every, self._loop_state.filmed, step) and not stop:
            file, seed = path / "media" / f"step-{step}.mp4", seeding.derive(settings.seed, "validation")
            with torch.random.fork_rng(devices=[]):
                if own := self._trainer.film():
                    video.write(file.with_stem(own.name), own.frames, own.fps)
                else:
                    eval_specs = self._eval_specs() or [
                        scoring.settled(self._evaluator.test(()), self._config)
                    ]
                    video.film(self._trainer.policy, self._evaluation_source(), file, eval_specs[0], seed)
            self._loop_state.filmed = step

    def _save(self, writer: CheckpointWriter, log: MetricsLog | None) -> None:
        trainer, loop_state = self._trainer, self._loop_state
        if log:
            loop_state.metrics_size = log.sync()
        now = self._effort, asdict(loop_state)
        if not self._workers.total(now != self._saved):
            return
        last = trainer.policy.state_dict()
        if not all(tensor.isfinite().all() for tensor in last.values()):
            raise self._diverged("a weight is not finite")
        state = {
            "trainer": trainer.state_dict(),
            "ledger": now[1],
            "tally": self._aggregator.state,
            "seconds": [self._work_seconds, self._earlier_seconds],
            "torch_rng": torch.get_rng_state(),
        }
        about = {
            "step": trainer.steps,
            "score": loop_state.eval_score if loop_state.evaluated == trainer.steps else None,
            "stage": trainer.stage and trainer.stage.name,
            "criterion": self._evaluator.criterion,
            "best_step": loop_state.best_step,
            "best_score": loop_state.best_score,
            "cut": [loop_state.eval_is_cut, loop_state.best_is_cut],
            "standing": [
                self._earlier_seconds + self._work_seconds,
                statistics.fmean(loop_state.recent) if loop_state.recent else None,
                self._is_over,
            ],
            "spaces": trainer.policy.spaces.to_json(),
            **trainer.policy.about(),
        }
        weights = {"last": last} | ({"best": self._best} if self._best else {})
        of_wrappers = {"last": self._envs.statistics(), "best": self._best_statistics}
        writer.save(trainer.steps, state, about, weights, of_wrappers)
        self._saved = now

    def _restore(self, checkpoint: Checkpoint) -> None:
        if checkpoint.spaces() != self._trainer.policy.spaces:
            raise UsageError(
                f"{self._config.env} no longer has the observations and actions that the run had."
            )
        try:
            state = checkpoint.state_dict(self._workers.rank)
            branch = self._stint.branch or state["ledger"].get("branch", 0)
            if branch != state["ledger"].get("branch", 0):
                state = seeding.reseeded(state, seeding.derive(branch, self._workers.rank))
            self._trainer.load_state_dict(state["trainer"])
        except MISFITS as error:
            raise checkpoint.misfit(error) from error
        self._loop_state, self._aggregator = (
            LoopState(**state["ledger"] | {"branch": branch}),
            MetricAggregator(state["tally"]),
        )
        self._work_seconds, self._earlier_seconds = state["seconds"]
        torch.set_rng_state(state["torch_rng"])
        if self._is_stale and self._settings.steps > self._loop_state.budget:  # more steps renew its patience
            self._loop_state.stale = 0
        if self._loop_state.best_step is not None:
            self._best, self._best_statistics = checkpoint.weights("best"), checkpoint.statistics("best")

    def _status(self) -> ProgressLine:
        scores = {"score": self._loop_state.train_score, "eval": self._loop_state.eval_score}
        notes = [f"{name} {score:.4g}" for name, score in scores.items() if score is not None]
        notes += ["(a bound: episodes were cut)"] * self._loop_state.eval_is_cut
        notes += [f"{self._speed:,.0f} steps/s"] if self._speed else []
        notes += ["ended early, for want of gain (--patience)"] * self._is_stale
        label = f"{self._config.method.name} {self._config.env}"
        if stage := self._trainer.stage:
            return ProgressLine(label, stage.steps, stage.total, "  ".join([stage.name, *notes]))
        step = self._trainer.steps
        return ProgressLine(label, step, step if self._is_over else self._settings.steps, "  ".join(notes))

    def _diverged(self, symptom: str) -> Diverged:
        error = Diverged(
            f"Training diverged at step {self._trainer.steps:,}: {symptom}. The checkpoints are from before. "
            "Try a lower --lr, --max-grad-norm, or smaller rewards."
        )
        error.step = self._trainer.steps
        return error
