"""The one training loop. It decides when to log, evaluate, save and stop; a trainer only learns."""

import bisect
import math
import statistics
import time
from operator import itemgetter
from pathlib import Path

from okulo.config.job import Job, TrainBudget
from okulo.core import devices, seeding
from okulo.core.envs import Envs
from okulo.core.errors import Diverged
from okulo.core.policy import device_of
from okulo.core.signals import Stop
from okulo.core.trainer import Trainer
from okulo.core.workers import Workers
from okulo.storage.checkpoints import Checkpoint, CheckpointWriter
from okulo.storage.metrics import mark_diverged
from okulo.training.callbacks import Callbacks
from okulo.training.checkpointing import Checkpointer
from okulo.training.logging import Logger
from okulo.training.progress import ProgressLine, Report
from okulo.training.state import LoopState
from okulo.training.validation import Evaluated, Validation

_SECONDS_BETWEEN_REPORTS = 0.2


class Loop:
    """Every worker runs it in step. Worker 0 alone evaluates, records videos and writes metrics."""

    def __init__(
        self, job: Job, trainer: Trainer, envs: Envs, workers: Workers, checkpoint: Checkpoint | None
    ) -> None:
        self._job = job
        self._settings = job.config.run
        self._budget = job.budget or TrainBudget()
        self._trainer = trainer
        self._workers = workers
        self._checkpoint = checkpoint
        self._state = state = LoopState()
        self._logger = Logger(state, workers, self._budget.episodes)
        self._validation = Validation(job, trainer, envs, state)
        self._checkpointer = Checkpointer(job, trainer, envs, workers, state, self._logger, self._validation)
        # The agents have their own streams. torch's serve a user's code, such as dropout in an encoder.
        seed = seeding.derive(self._settings.seed, "torch", workers.rank)
        devices.seed_generators(seed, device_of(trainer.policy))
        self._checkpointer.start(checkpoint)
        self._status = trainer.status
        if not checkpoint:  # a trainer may count steps that were taken before the run
            state.logged = state.skipped = state.recorded = self._status.steps
        self._first_changes = state.changes
        self._has_reached_target = workers.gather(self._validation.has_reached_target)[0]
        has_target = self._settings.target_score is not None
        self._may_end_early = bool(self._validation.evaluator.patience or has_target or job.callbacks)

    def run(self, path: Path, report: Report, stop: Stop) -> int:
        """Train to the end of the run or its budget and return 0, or until a stop and return its signal.

        It also returns 0 when it `needs_new_trainer`.
        """
        self._writer = CheckpointWriter(
            path, self._workers, self._checkpoint, self._settings.keep_checkpoints
        )
        self._callbacks = Callbacks(self._job, self._trainer, self._workers, self._state, path)
        if self._workers.rank == 0 and not self._checkpoint:
            self._validation.write_first_pictures(path / "media")
        try:
            with self._logger.opened(path, self._status.steps, self._job.config):
                return self._train(path / "media", report, stop)
        except Diverged as error:
            if self._workers.rank == 0:
                mark_diverged(path, error.step)
            raise

    def _train(self, media: Path, report: Report, stop: Stop) -> int:
        workers = self._workers
        callback = self._job.callback
        reported = -math.inf
        while True:
            status = self._status
            all_steps = status.steps + status.simulated_steps
            self._log_if_due()
            if status.can_pause and self._settings.changes:
                self._state.changes = bisect.bisect(
                    self._settings.changes, status.steps, key=itemgetter("step")
                )
            # A round is saved before its evaluation and after it, so that neither is ever repeated.
            saves_round = status.ended_round is not None and self._settings.checkpoint_every > 0
            if saves_round:
                self._save()
            evaluated = self._evaluate_if_due(media, stop)

            stopping = workers.total(bool(stop)) > 0
            was_over = self._is_over
            leaving = stopping or was_over or self._has_spent_budget() or self.needs_new_trainer
            is_due = self._is_due(self._settings.checkpoint_every, self._checkpointer.saved_at, all_steps)
            calls_back = callback and workers.total(evaluated is not None)
            if leaving or is_due or saves_round or calls_back:
                self._save()
            if callback and evaluated:
                callback.function(evaluated.news, status.ended_round or self._state.evaluations)
            if self._job.callbacks and self._is_over and not was_over:  # one has ended it at that checkpoint
                continue
            if leaving or time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
                report(self._progress_line())
                reported = time.monotonic()
            if leaving:
                return max(workers.gather(stop.signal)) if stopping else 0

            started = time.perf_counter()
            result = self._trainer.train_step()
            self._status = self._trainer.status
            self._logger.add(result, started, self._status.steps)

    @property
    def needs_new_trainer(self) -> bool:
        """Whether the settings have changed. A trainer takes new ones by resuming from a checkpoint."""
        return self._state.changes > self._first_changes

    @property
    def _is_over(self) -> bool:
        status = self._status
        total = self._settings.steps
        has_ended = status.steps >= total or status.is_done or self._state.ended_within == total
        return (has_ended or self._validation.is_stale or self._has_reached_target) and status.can_pause

    def _save(self) -> None:
        has_saved = self._checkpointer.save(self._writer, self._is_over)
        self._callbacks.tell("on_checkpoint", {} if has_saved else None)

    def _has_spent_budget(self) -> bool:
        is_spent = self._budget.is_done(self._status.steps, self._logger.seconds)
        if self._budget.seconds < math.inf:  # by the first worker's clock
            is_spent = self._workers.gather(is_spent)[0]
        return is_spent and self._status.can_pause

    def _is_due(self, every: int, done_at: int, now: int) -> bool:
        """On passing a multiple of `every`, and at the end."""
        return every > 0 and now > done_at and (now // every > done_at // every or self._is_over)

    def _log_if_due(self) -> None:
        status = self._status
        every = self._settings.log_every if status.ended_round is None else 1
        if self._is_due(every, self._state.logged, status.steps + status.simulated_steps):
            self._callbacks.tell("on_log", self._logger.write_training_row(status))

    def _evaluate_if_due(self, media: Path, stop: Stop) -> Evaluated | None:
        state = self._state
        steps = self._status.steps
        evaluated = None
        if self._workers.rank == 0 and self._status.can_evaluate:
            considered = state.evaluated if self._is_over else max(state.evaluated, state.skipped)
            if self._is_due(self._settings.eval_every, considered, steps):
                if self._is_over or self._validation.is_affordable:
                    evaluated = self._validation.evaluate(self._logger, stop)
                else:
                    state.skipped = steps
            if self._is_due(self._settings.video_every, state.recorded, steps) and not stop:
                self._validation.write_video(media)
        self._callbacks.tell("on_evaluation", evaluated and evaluated.row)
        if self._may_end_early:
            own = state.stale, self._validation.has_reached_target
            state.stale, self._has_reached_target = self._workers.gather(own)[0]
            self._log_if_due()  # the last row, if the run has just ended
        return evaluated

    def _progress_line(self) -> ProgressLine:
        state = self._state
        smoothed = statistics.fmean(state.latest_scores) if state.latest_scores else None
        scores = {"score": smoothed, "eval": state.eval_score}
        notes = [f"{name} {score:.4g}" for name, score in scores.items() if score is not None]
        notes += ["(a bound: episodes were cut)"] * state.eval_is_cut
        notes += [f"{self._logger.speed:,.0f} steps/s"] if self._logger.speed else []
        notes += ["ended early, for want of gain (--patience)"] * self._validation.is_stale
        notes += ["reached --target-score"] * self._has_reached_target
        label = f"{self._job.config.method.name} {self._job.config.env}"
        if phase := self._status.phase:
            return ProgressLine(label, phase.steps, phase.total, "  ".join([phase.name, *notes]))
        step = self._status.steps
        return ProgressLine(label, step, step if self._is_over else self._settings.steps, "  ".join(notes))
