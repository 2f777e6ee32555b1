"""The periodic evaluation of a run, its best weights so far, and its videos."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from okulo.config.job import Job
from okulo.core import devices, seeding
from okulo.core.envs import Envs
from okulo.core.errors import UsageError, warn
from okulo.core.evaluator import EvalSpec
from okulo.core.policy import Policy, device_of
from okulo.core.signals import Stop
from okulo.core.spec import resolve
from okulo.core.state import State
from okulo.core.trainer import Trainer
from okulo.envs.source import EnvSource
from okulo.evaluation import scoring, video
from okulo.storage import loading
from okulo.storage.checkpoints import Weights
from okulo.training.logging import Logger
from okulo.training.state import LoopState


class Evaluated(NamedTuple):
    row: dict[str, float]
    news: float
    """The figure for the job's `callback`."""


class Validation:
    """It plays the same episodes every time, so that checkpoints are compared fairly.

    `okulo eval` plays others. It draws on none of training's random streams.
    """

    def __init__(self, job: Job, trainer: Trainer, envs: Envs, state: LoopState) -> None:
        self._job = job
        self._trainer = trainer
        self._envs = envs
        self._state = state
        self._seed = seeding.derive(job.config.run.seed, "validation")
        self.evaluator = loading.evaluator(job.config, trainer.policy)
        self.criterion = job.config.method.criterion(job.config.agent)
        self.best: Weights | None = None
        self.best_statistics: State = {}

    @property
    def is_stale(self) -> bool:
        """Whether the evaluator's patience is used up."""
        return 0 < self.evaluator.patience <= self._state.stale

    @property
    def has_reached_target(self) -> bool:
        target = self._job.config.run.target_score
        score = self._state.eval_score
        if target is None or score is None or self._state.evaluated != self._trainer.status.steps:
            return False
        return score <= target if self._job.config.method.criterion_is_loss else score >= target

    @property
    def is_affordable(self) -> bool:
        """Whether one more evaluation keeps within `eval_share`, and leaves room for the one at the end."""
        settings = self._job.config.run
        state = self._state
        cost = max(state.last_eval_steps, settings.eval_episodes * state.longest_episode)
        fits_now = state.eval_steps + cost <= settings.eval_share * self._trainer.status.steps
        leaves_room = state.eval_steps + 2 * cost <= settings.eval_share * settings.steps
        return not settings.eval_share or (fits_now and leaves_room)

    def evaluate(self, logger: Logger, stop: Stop) -> Evaluated | None:
        """Returns None if `stop` came first, and it stays due."""
        state = self._state
        status = self._trainer.status
        source = self._source()
        with evaluating(self._trainer.policy):
            if (found := self._figures(source, stop)) is None:
                return None
        figures, state.last_eval_steps = found
        state.eval_steps += state.last_eval_steps
        news = self._for_callback(figures)
        row = logger.write_evaluation_row(status.steps, figures)
        state.evaluated = status.steps
        state.eval_score = figures[self.criterion]
        state.eval_is_cut = "cut" in figures
        state.evaluations += 1
        if status.can_be_best:
            self._keep_if_best(state.eval_score, source.statistics)
        return Evaluated(row, news)

    def write_video(self, media: Path) -> None:
        step = self._trainer.status.steps
        with evaluating(self._trainer.policy):
            if own := self.evaluator.video(self._trainer):
                video.write(media / f"{own.name}.mp4", own.frames, own.fps)
            else:
                eval_spec = (
                    self._eval_specs() or [scoring.settled(self.evaluator.test({}), self._job.config)]
                )[0]
                file = media / f"step-{step}.mp4"
                video.record(self._trainer.policy, self._source(), file, eval_spec, self._seed)
        self._state.recorded = step

    def write_first_pictures(self, media: Path) -> None:
        config = self._job.config
        for add_on in config.add_ons:
            for name, picture in resolve(add_on.media)(config.agent, self._envs) if add_on.media else ():
                video.write_picture(media / f"{name}.png", picture)

    def _source(self) -> EnvSource:
        return replace(self._job.for_validation().source, statistics=self._envs.statistics())

    def _eval_specs(self) -> list[EvalSpec]:
        return [scoring.settled(eval_spec, self._job.config) for eval_spec in self.evaluator.periodic()]

    def _figures(self, source: EnvSource, stop: Stop) -> tuple[dict[str, float], int] | None:
        """With the steps that they took. Only the first EvalSpec's have no prefix, and choose the best."""
        own = self._eval_specs()
        cases = [(eval_spec, source) for eval_spec in own]
        cases += [
            (replace(x, name=name), other) for x in own[:1] for name, other in source.held_out().items()
        ]
        figures: dict[str, float] = {}
        steps = 0
        for index, (eval_spec, envs) in enumerate(cases):
            result = scoring.score(self._trainer.policy, envs, eval_spec, self._seed, stop)
            if result is None:
                return None
            steps += result.env_steps
            names = ["mean", "std", "median", "mean_length"]
            if result.cut:
                warn(f"Evaluation cut episodes at {max(result.lengths):,} steps (--eval-max-steps).")
                names.append("cut")
            prefix = f"{eval_spec.name}/" if index else ""
            figures |= {prefix + name: getattr(result, name) for name in (*names, *result.measures)}
        figures |= scoring.inspect(self.evaluator, source, self._seed)
        return figures | self.evaluator.validate(self._trainer), steps

    def _for_callback(self, figures: dict[str, float]) -> float:
        callback = self._job.callback
        metric = (callback and callback.metric) or self.criterion
        if metric in figures:
            return figures[metric]
        group = metric.rpartition("/")[0]
        if not (group and any(name.startswith(f"{group}/") for name in figures)):
            raise UsageError(
                f"The evaluation has no callback_metric {metric!r}. It has: {', '.join(figures)}."
            )
        warn(f"This evaluation has no {metric}, so the callback gets NaN.")  # it may have had no case
        return math.nan

    def _keep_if_best(self, score: float, statistics: State) -> None:
        state = self._state
        sign = -1 if self._job.config.method.criterion_is_loss else 1
        gain = math.inf if state.best_score is None else sign * (score - state.best_score)
        state.stale = 0 if gain > 0 else state.stale + 1
        state.budget = self._job.config.run.steps
        if gain >= 0:  # a tie goes to the more trained
            state.best_score = score
            state.best_step = state.evaluated
            state.best_is_cut = state.eval_is_cut
            self.best_statistics = statistics
            self.best = {name: tensor.clone() for name, tensor in self._trainer.policy.state_dict().items()}


@contextlib.contextmanager
def evaluating(policy: Policy) -> Iterator[None]:
    """Dropout is off and batch norm learns nothing, as in a policy that was loaded."""
    modes = [(module, module.training) for module in policy.modules()]
    policy.eval()
    try:
        with devices.generators_kept(device_of(policy)):
            yield
    finally:
        for module, mode in modes:
            module.training = mode
