"""TensorBoard's event files. Its own writer takes longer to import than all of okulo."""

import functools
import struct
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary

_CRC32C = [
    functools.reduce(lambda x, _: x >> 1 ^ 0x82F63B78 * (x & 1), range(8), byte) for byte in range(256)
]
_WORD = 0xFFFFFFFF


class Events:
    """A file is made only when there is something to write."""

    def __init__(self, folder: Path, step: int) -> None:
        folder.mkdir(exist_ok=True)
        self._folder, self._opened_at = folder, step
        self._file: BinaryIO | None = None

    def write(self, step: int, values: Mapping[str, float]) -> None:
        if self._file is None:
            self._file = (self._folder / f"events.out.tfevents.{time.time_ns()}").open("wb")
            self._file.write(_record(file_version="brain.Event:2"))
            # Tells TensorBoard to forget what earlier files hold from this step on.
            self._file.write(
                _record(step=self._opened_at + 1, session_log=SessionLog(status=SessionLog.START))
            )
        summary = Summary(value=[Summary.Value(tag=name, simple_value=x) for name, x in values.items()])
        self._file.write(_record(step=step, summary=summary))
        self._file.flush()

    def close(self) -> None:
        if self._file:
            self._file.close()


def _record(**fields: Any) -> bytes:
    """In the TFRecord format: a length and the data, each with its checksum."""
    data = Event(wall_time=time.time(), **fields).SerializeToString()
    return b"".join(part + _checksum(part) for part in (struct.pack("<Q", len(data)), data))


def _checksum(data: bytes) -> bytes:
    crc = _WORD
    for byte in data:
        crc = _CRC32C[(crc ^ byte) & 255] ^ crc >> 8
    crc ^= _WORD
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & _WORD)
