"""The one training loop. It decides when to log, evaluate, save and stop; a trainer only learns."""

import math
import time
from pathlib import Path

import torch

from okulo.config.job import Job, TrainBudget
from okulo.core import seeding
from okulo.core.envs import Envs
from okulo.core.errors import Diverged
from okulo.core.signals import Stop
from okulo.core.trainer import Trainer
from okulo.core.workers import Workers
from okulo.storage.checkpoints import Checkpoint, CheckpointWriter
from okulo.storage.metrics import mark_diverged
from okulo.training.checkpointing import Checkpointer
from okulo.training.logging import Logger
from okulo.training.progress import ProgressLine, Report
from okulo.training.state import LoopState
from okulo.training.validation import Validation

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
        # The agents have their own streams. This one serves a user's code, such as dropout in an encoder.
        torch.default_generator.manual_seed(seeding.derive(self._settings.seed, "torch", workers.rank))
        self._checkpointer.start(checkpoint)
        self._status = trainer.status

    def run(self, path: Path, report: Report, stop: Stop) -> int:
        """Train to the end of the run or its budget and return 0, or until a stop and return its signal."""
        writer = CheckpointWriter(path, self._workers, self._checkpoint)
        if self._workers.rank == 0 and not self._checkpoint:
            self._validation.write_first_pictures(path / "media")
        try:
            with self._logger.opened(path, self._status.steps):
                return self._train(writer, path / "media", report, stop)
        except Diverged as error:
            if self._workers.rank == 0:
                mark_diverged(path, error.step)
            raise

    def _train(self, writer: CheckpointWriter, media: Path, report: Report, stop: Stop) -> int:
        workers = self._workers
        callback = self._job.callback
        reported = -math.inf
        while True:
            status = self._status
            all_steps = status.steps + status.simulated_steps
            self._log_if_due()
            # A round is saved before its evaluation and after it, so that neither is ever repeated.
            saves_round = status.ended_round is not None and self._settings.checkpoint_every > 0
            if saves_round:
                self._checkpointer.save(writer, self._is_over)
            news = self._evaluate_if_due(media, stop)

            stopping = workers.total(bool(stop)) > 0
            leaving = stopping or self._is_over or self._has_spent_budget()
            is_due = self._is_due(self._settings.checkpoint_every, self._checkpointer.saved_at, all_steps)
            calls_back = callback and workers.total(news is not None)
            if leaving or is_due or saves_round or calls_back:
                self._checkpointer.save(writer, self._is_over)
            if callback and news is not None:
                callback.function(news, status.ended_round or self._state.evaluations)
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
    def _is_over(self) -> bool:
        status = self._status
        has_ended = status.steps >= self._settings.steps or status.is_done or self._validation.is_stale
        return has_ended and status.can_pause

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
            self._logger.write_training_row(status)

    def _evaluate_if_due(self, media: Path, stop: Stop) -> float | None:
        """Returns the figure for the callback, if an evaluation was made."""
        state = self._state
        news = None
        if self._workers.rank == 0 and self._status.can_evaluate:
            if self._is_due(self._settings.eval_every, state.evaluated, self._status.steps):
                news = self._validation.evaluate(self._logger, stop)
            if self._is_due(self._settings.video_every, state.recorded, self._status.steps) and not stop:
                self._validation.write_video(media)
        if self._validation.evaluator.patience:
            state.stale = self._workers.gather(state.stale)[0]
            self._log_if_due()  # the last row, if the run has just ended early
        return news

    def _progress_line(self) -> ProgressLine:
        state = self._state
        scores = {"score": state.train_score, "eval": state.eval_score}
        notes = [f"{name} {score:.4g}" for name, score in scores.items() if score is not None]
        notes += ["(a bound: episodes were cut)"] * state.eval_is_cut
        notes += [f"{self._logger.speed:,.0f} steps/s"] if self._logger.speed else []
        notes += ["ended early, for want of gain (--patience)"] * self._validation.is_stale
        label = f"{self._job.config.method.name} {self._job.config.env}"
        if phase := self._status.phase:
            return ProgressLine(label, phase.steps, phase.total, "  ".join([phase.name, *notes]))
        step = self._status.steps
        return ProgressLine(label, step, step if self._is_over else self._settings.steps, "  ".join(notes))
