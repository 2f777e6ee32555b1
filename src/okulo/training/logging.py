"""Gather what happens in training, and write it as rows of metrics."""

import contextlib
import math
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from okulo.config.run_config import Config
from okulo.core.errors import Diverged
from okulo.core.state import State
from okulo.core.trainer import Status, StepResult
from okulo.core.workers import Workers
from okulo.storage.metrics import MetricAggregator, MetricsLog
from okulo.training.state import LoopState
from okulo.training.trackers import Trackers

_SMOOTHED_EPISODES = 50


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
    def opened(self, path: Path, step: int, config: Config) -> Iterator[None]:
        if self._workers.rank:
            yield
            return
        with contextlib.closing(MetricsLog(path, step, self._state.metrics_size)) as self._log:
            self._trackers = Trackers(path, config)
            try:
                yield
            finally:
                self._trackers.close(failed=sys.exception() is not None)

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
            scores = [episode.score for episode in result.episodes]
            state.latest_scores = (state.latest_scores + scores)[-_SMOOTHED_EPISODES:]
            state.longest_episode = max(state.longest_episode, *(int(x.length) for x in result.episodes))
            if self._kept_episodes:
                state.recent = (state.recent + scores)[-self._kept_episodes :]

    def write_training_row(self, status: Status) -> dict[str, float]:
        state = self._state
        all_steps = status.steps + status.simulated_steps
        figures = MetricAggregator.combine(self._workers.gather(self._aggregator))
        self.speed = (all_steps - state.logged) / self._unlogged_seconds
        self._logged_seconds = self.seconds
        self._unlogged_seconds = 0.0
        row = {"step": status.steps, "steps_per_second": round(self.speed, 1)}
        row["train/episodes"] = self._workers.total(state.episodes)
        state.logged = all_steps
        self._aggregator = MetricAggregator()
        return self._write(row | figures, self._logged_seconds)

    def write_evaluation_row(self, step: int, figures: dict[str, float]) -> dict[str, float]:
        return self._write({"step": step} | {f"eval/{name}": value for name, value in figures.items()})

    def _write(self, row: dict[str, float], seconds: float | None = None) -> dict[str, float]:
        if self._log:
            self._log.write(row, seconds)
            self._trackers.write(row)
        return row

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
