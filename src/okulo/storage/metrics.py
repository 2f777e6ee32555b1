"""A run's metrics: `metrics.jsonl`, and the same for TensorBoard."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import webencodings

from okulo.core.state import State
from okulo.core.trainer import StepResult
from okulo.storage.files import sync_file, write_durably
from okulo.storage.tensorboard import Events

METRICS = "metrics.jsonl"
DIVERGED = "diverged"
"""In the last row of a run that ended so."""


class MetricAggregator:
    """What has been reported since the last row of metrics."""

    def __init__(self, state: State | None = None) -> None:
        self.state: State = state or {"sums": {}, "spreads": {}, "gauges": {}}
        for name, (squares, low, high) in self.state.pop("ranges", {}).items():  # format 1
            total, count = self.state["sums"][name]
            self.state.setdefault("spreads", {})[name] = max(squares - total**2 / count, 0), low, high
        self.state.setdefault("spreads", {})

    def add(self, result: StepResult) -> None:
        for name, value in result.metrics.items():
            self._add(f"{result.phase}/{name}", value)
        for episode in result.episodes:
            for name, value in episode.measures.items():
                self._add(f"{result.phase}/{name}", value)
            self._add_with_spread(f"{result.phase}/score", episode.score)
            self._add_with_spread(f"{result.phase}/length", episode.length)
        self.state["gauges"] |= {f"{result.phase}/{name}": value for name, value in result.gauges.items()}

    @staticmethod
    def combine(parts: Sequence["MetricAggregator"]) -> dict[str, float]:
        """The workers' means, the spread of their episodes, and the first worker's gauges."""
        row: dict[str, float] = dict(parts[0].state["gauges"])
        for name in {name for part in parts for name in part.state["sums"]}:
            states = [part.state for part in parts if name in part.state["sums"]]
            totals, counts = zip(*(state["sums"][name] for state in states), strict=True)
            row[name] = mean = sum(totals) / sum(counts)
            if name in states[0]["spreads"]:
                within, lows, highs = zip(*(state["spreads"][name] for state in states), strict=True)
                between = sum(n * (total / n - mean) ** 2 for total, n in zip(totals, counts, strict=True))
                row[f"{name}_std"] = math.sqrt((sum(within) + between) / sum(counts))
                row[f"{name}_min"] = min(lows)
                row[f"{name}_max"] = max(highs)
        return dict(sorted(row.items()))

    def _add(self, name: str, value: float) -> None:
        total, count = self.state["sums"].get(name, (0.0, 0))
        self.state["sums"][name] = total + value, count + 1

    def _add_with_spread(self, name: str, value: float) -> None:
        """Welford's sum of squared deviations. A sum of squares would lose the spread of large values."""
        total, count = self.state["sums"].get(name, (0.0, 0))
        deviations, low, high = self.state["spreads"].get(name, (0.0, value, value))
        if count:
            deviations += (value - total / count) ** 2 * count / (count + 1)
        self.state["spreads"][name] = deviations, min(low, value), max(high, value)
        self._add(name, value)


class MetricsLog:
    """Opens at the step and size that a checkpoint recorded. Later rows will come again, so they go."""

    def __init__(self, run: Path, step: int, size: int) -> None:
        path = run / METRICS
        data = path.read_bytes() if path.exists() else b""
        if not data.startswith(kept := _rows_until(data, step, size)):
            write_durably(path, kept)
        self._lines = path.open("ab")
        self._lines.truncate(len(kept))
        self._lines.seek(0, os.SEEK_END)
        self._events = Events(run / "tensorboard", step)

    def write(self, row: Mapping[str, float], seconds: float | None = None) -> None:
        """`seconds` go to TensorBoard alone, so that the rows of a resumed run equal an unbroken one's."""
        self._lines.write(json.dumps(row, allow_nan=False).encode() + b"\n")
        self._lines.flush()
        shown = {**row} if seconds is None else {**row, "seconds": seconds}
        self._events.write(int(shown.pop("step")), shown)

    def sync(self) -> int:
        """Make the rows durable, and return their size."""
        sync_file(self._lines.fileno())
        return self._lines.tell()

    def close(self) -> None:
        self._lines.close()
        self._events.close()


def mark_diverged(run: Path, step: int) -> None:
    """So that a report counts the run. Resuming drops the row, like all since the checkpoint."""
    with (run / METRICS).open("a") as file:
        print(json.dumps({"step": step, DIVERGED: 1}), file=file)


def _rows_until(data: bytes, step: int, size: int) -> bytes:
    """The lines as okulo wrote them, however an editor has saved them since.

    Rows of the checkpoint's own step may be from before it or after, so there the size decides.
    """
    kept = []
    total = 0
    for text in webencodings.decode(data, "utf-8")[0].splitlines():
        if not text.strip():
            continue
        line = text.strip().encode() + b"\n"
        total += len(line)
        try:
            own = json.loads(line)["step"]
            is_kept = own < step or (own == step and total <= size)
        except (ValueError, KeyError, TypeError, RecursionError):
            is_kept = total <= size
        if is_kept:
            kept.append(line)
    return b"".join(kept)
