"""Gather what happens in training, and write it as rows of metrics."""

import contextlib
import math
import time
from collections.abc import Iterator
from pathlib import Path

from okulo.core.errors import Diverged
from okulo.core.state import State
from okulo.core.trainer import Status, StepResult
from okulo.core.workers import Workers
from okulo.storage.metrics import MetricAggregator, MetricsLog
from okulo.training.state import LoopState


class Logger:
    """Every worker gathers metrics, and worker 0 writes them."""

    def __init__(self, state: LoopState, workers: Workers, kept_episodes: int) -> None:
        self._state = state
        self._workers = workers
        self._kept_episodes = kept_episodes
        self._aggregator = MetricAggregator()
        self._log: MetricsLog | None = None
        self._unlogged_seconds = 0.0
        self._logged_seconds = 0.0
        self.speed = 0.0

    @property
    def seconds(self) -> float:
        """Of training, without evaluations and checkpoints."""
        return self._logged_seconds + self._unlogged_seconds

    @contextlib.contextmanager
    def opened(self, path: Path, step: int) -> Iterator[None]:
        if self._workers.rank == 0:
            self._log = MetricsLog(path, step, self._state.metrics_size)
        try:
            yield
        finally:
            if self._log:
                self._log.close()

    def add(self, result: StepResult, started: float, step: int) -> None:
        """The result of a `train_step` that began at that `time.perf_counter`."""
        self._unlogged_seconds += time.perf_counter() - started
        for name, value in result.metrics.items():
            if not math.isfinite(value):
                raise diverged(step, f"{name} is {value}")
        self._aggregator.add(result)
        if result.phase == "train" and result.episodes:
            state = self._state
            state.episodes += len(result.episodes)
            if self._kept_episodes:
                state.recent = [*state.recent, *(x.score for x in result.episodes)][-self._kept_episodes :]

    def write_training_row(self, status: Status) -> None:
        state = self._state
        all_steps = status.steps + status.simulated_steps
        figures = MetricAggregator.combine(self._workers.gather(self._aggregator))
        self.speed = (all_steps - state.logged) / self._unlogged_seconds
        self._logged_seconds = self.seconds
        self._unlogged_seconds = 0.0
        row = {"step": status.steps, "steps_per_second": round(self.speed, 1)}
        row["train/episodes"] = self._workers.total(state.episodes)
        if self._log:
            self._log.write(row | figures, self._logged_seconds)
        state.logged = all_steps
        state.train_score = figures.get("train/score", state.train_score)
        self._aggregator = MetricAggregator()

    def write_evaluation_row(self, step: int, figures: dict[str, float]) -> None:
        assert self._log
        self._log.write({"step": step} | {f"eval/{name}": value for name, value in figures.items()})

    def sync(self) -> None:
        """Put the rows on the disk, and note how far they reach."""
        if self._log:
            self._state.metrics_size = self._log.sync()

    def state_dict(self) -> State:
        return {"tally": self._aggregator.state, "seconds": [self._unlogged_seconds, self._logged_seconds]}

    def load_state_dict(self, state: State) -> None:
        self._aggregator = MetricAggregator(state["tally"])
        self._unlogged_seconds, self._logged_seconds = state["seconds"]


def diverged(step: int, symptom: str) -> Diverged:
    error = Diverged(
        f"Training diverged at step {step:,}: {symptom}. The checkpoints are from before. "
        "Try a lower learning rate (--lr), gradient clipping, or smaller rewards."
    )
    error.step = step
    return error
