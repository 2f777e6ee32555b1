"""TensorBoard's event files, through its own record writer.

torch's SummaryWriter would write from a thread, so a row could be lost though a later checkpoint is saved.
"""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter


class Events:
    """A file is made only when there is something to write."""

    def __init__(self, folder: Path, step: int) -> None:
        folder.mkdir(exist_ok=True)
        self._folder = folder
        self._opened_at = step
        self._writer: RecordWriter | None = None

    def write(self, step: int, values: Mapping[str, float]) -> None:
        if self._writer is None:
            self._writer = RecordWriter((self._folder / f"events.out.tfevents.{time.time_ns()}").open("wb"))
            self._writer.write(_event(file_version="brain.Event:2"))
            # Tells TensorBoard to forget what earlier files hold from this step on.
            self._writer.write(
                _event(step=self._opened_at + 1, session_log=SessionLog(status=SessionLog.START))
            )
        summary = Summary(value=[Summary.Value(tag=name, simple_value=x) for name, x in values.items()])
        self._writer.write(_event(step=step, summary=summary))
        self._writer.flush()

    def close(self) -> None:
        if self._writer:
            self._writer.close()


def _event(**fields: Any) -> bytes:
    return Event(wall_time=time.time(), **fields).SerializeToString()
