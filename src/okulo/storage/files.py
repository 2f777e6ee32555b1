"""Writing that survives a crash."""

import contextlib
import csv
import errno
import fcntl
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

PARTIAL = ".partial"
_CANNOT_SYNC = (errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS)  # as some mounts say of folders


def write_durably(path: Path, data: bytes) -> None:
    """`path` holds its old bytes or all of the new ones, whenever the process or the machine stops."""
    with replacing(path) as partial, partial.open("wb") as file:
        file.write(data)
        file.flush()
        sync_file(file.fileno())


def write_table(path: Path, rows: Iterable[Iterable[Any]]) -> None:
    """As CSV. Text that a spreadsheet would run as a formula gets an apostrophe, and so stays text."""

    def cell(value: Any) -> Any:
        value = json.dumps(value, ensure_ascii=False) if isinstance(value, bool | list | dict) else value
        is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if is_formula else value

    with (
        replacing(path) as partial,
        partial.open("w", newline="", encoding="utf-8", errors="replace") as file,
    ):
        csv.writer(file).writerows(map(cell, row) for row in rows)


def sync_file(descriptor: int) -> None:
    """On macOS, `fsync` leaves the data in the drive's cache. Not every file system there can do more."""
    if hasattr(fcntl, "F_FULLFSYNC"):
        with contextlib.suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise


def sync_folder(path: Path) -> None:
    """Make the names in a folder as durable as their files."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync_file(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + PARTIAL)
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
