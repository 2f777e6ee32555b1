"""Writing that survives a crash."""

import os
from pathlib import Path

PARTIAL = ".partial"


def write_durably(path: Path, data: bytes) -> None:
    """`path` holds its old bytes or all of the new ones, whenever the process or the machine stops."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def sync_folder(path: Path) -> None:
    """Make the names in a folder as durable as their files."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
