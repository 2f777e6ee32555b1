"""A run's metrics: `metrics.jsonl`, and the same for TensorBoard."""

import json
import os
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from okulo.interfaces.state import State


class Means:
    """Running means by name, from one row of metrics to the next."""

    def __init__(self, state: State | None = None) -> None:
        self.state: State = state or {}

    def add(self, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            total, count = self.state.get(name, (0.0, 0))
            self.state[name] = total + value, count + 1

    @staticmethod
    def combine(parts: Iterable["Means"]) -> dict[str, float]:
        columns: dict[str, list[tuple[float, int]]] = {}
        for part in parts:
            for name, pair in part.state.items():
                columns.setdefault(name, []).append(pair)
        return {name: sum(x for x, _ in pairs) / sum(n for _, n in pairs) for name, pairs in columns.items()}


class MetricsLog:
    """Opens at the size that a checkpoint recorded. Later rows are dropped, because they will come again."""

    def __init__(self, run: Path, step: int, size: int) -> None:
        self._lines = (run / "metrics.jsonl").open("a+b")
        self._lines.seek(0)
        self._lines.truncate(self._lines.read(size).rfind(b"\n") + 1)
        self._lines.seek(0, os.SEEK_END)
        self._folder, self._opened_at = run / "tensorboard", step
        self._folder.mkdir(exist_ok=True)
        self._events: RecordWriter | None = None

    def write(self, row: Mapping[str, float]) -> None:
        self._lines.write(json.dumps(row, allow_nan=False).encode() + b"\n")
        self._lines.flush()
        values = [Summary.Value(tag=name, simple_value=x) for name, x in row.items() if name != "step"]
        self._event(step=int(row["step"]), summary=Summary(value=values))

    def sync(self) -> int:
        """Make the rows durable, and return their size."""
        os.fsync(self._lines.fileno())
        return self._lines.tell()

    def close(self) -> None:
        self._lines.close()
        if self._events:
            self._events.close()

    def _event(self, **fields: Any) -> None:
        if self._events is None:
            self._events = RecordWriter((self._folder / f"events.out.tfevents.{time.time_ns()}").open("wb"))
            self._event(file_version="brain.Event:2")
            # Tells TensorBoard to forget what earlier files hold from this step on.
            self._event(step=self._opened_at + 1, session_log=SessionLog(status=SessionLog.START))
        self._events.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._events.flush()
