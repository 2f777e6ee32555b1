"""A run's metrics: `metrics.jsonl`, and the same for TensorBoard."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from okulo.interfaces.state import State
from okulo.interfaces.trainer import Work
from okulo.run.events import Events

METRICS = "metrics.jsonl"


class Tally:
    """What has been reported since the last row of metrics."""

    def __init__(self, state: State | None = None) -> None:
        self.state: State = state or {"sums": {}, "ranges": {}, "gauges": {}}

    def add(self, work: Work) -> None:
        for name, value in work.metrics.items():
            self._add(f"{work.stage}/{name}", value)
        for episode in work.episodes:
            for name, value in episode.measures.items():
                self._add(f"{work.stage}/{name}", value)
            self._add_with_range(f"{work.stage}/score", episode.score)
            self._add_with_range(f"{work.stage}/length", episode.length)
        self.state["gauges"] |= {f"{work.stage}/{name}": value for name, value in work.gauges.items()}

    @staticmethod
    def combine(parts: Sequence["Tally"]) -> dict[str, float]:
        """The workers' means, the spread of their episodes, and the first worker's gauges."""
        row: dict[str, float] = dict(parts[0].state["gauges"])
        for name in {name for part in parts for name in part.state["sums"]}:
            totals, counts = zip(
                *(x.state["sums"][name] for x in parts if name in x.state["sums"]), strict=True
            )
            row[name] = sum(totals) / sum(counts)
            if ranges := [part.state["ranges"][name] for part in parts if name in part.state["ranges"]]:
                squares, lows, highs = zip(*ranges, strict=True)
                row[f"{name}_std"] = math.sqrt(max(sum(squares) / sum(counts) - row[name] ** 2, 0))
                row[f"{name}_min"], row[f"{name}_max"] = min(lows), max(highs)
        return dict(sorted(row.items()))

    def _add(self, name: str, value: float) -> None:
        total, count = self.state["sums"].get(name, (0.0, 0))
        self.state["sums"][name] = total + value, count + 1

    def _add_with_range(self, name: str, value: float) -> None:
        self._add(name, value)
        squares, low, high = self.state["ranges"].get(name, (0.0, value, value))
        self.state["ranges"][name] = squares + value * value, min(low, value), max(high, value)


class MetricsLog:
    """Opens at the size that a checkpoint recorded. Later rows are dropped, because they will come again."""

    def __init__(self, run: Path, step: int, size: int) -> None:
        self._lines = (run / METRICS).open("a+b")
        self._lines.seek(0)
        self._lines.truncate(self._lines.read(size).rfind(b"\n") + 1)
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
        os.fsync(self._lines.fileno())
        return self._lines.tell()

    def close(self) -> None:
        self._lines.close()
        self._events.close()
