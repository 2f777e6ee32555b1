"""Where a command may write a file that the user names."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from okulo.config.run_config import Config
from okulo.core.errors import UsageError
from okulo.storage.folder import CHECKPOINTS, PathLike, check_outside_checkpoints


def output_path(
    given: PathLike,
    flag: str,
    suffixes: Sequence[str],
    inputs: Iterable[PathLike | None] = (),
    run: Path | None = None,
) -> Path:
    """Refuse now what would fail only after the work, or would replace what the command reads.

    `inputs` are files and folders, and `run` is a run's folder that may not exist yet.
    """
    path = Path(os.path.expanduser(given))  # noqa: PTH111 (it leaves an unknown user alone)
    if path.suffix.lower() not in suffixes:
        kinds = ", ".join(suffixes[:-1]) + " or " * (len(suffixes) > 1) + suffixes[-1]
        raise UsageError(f"{flag} must name a file that ends in {kinds}; got {given}.")
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    if path.is_dir() or not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise UsageError(f"Cannot write {path}. Choose another place for {flag}.")
    check_outside_checkpoints(path, flag)
    if run and CHECKPOINTS in path.resolve().parts[len(run.resolve().parts) :] and _is_in(path, run):
        raise UsageError(f"{path} is among a run's checkpoints, which come and go. Choose another {flag}.")
    for source in (Path(x).expanduser() for x in inputs if x is not None):
        is_picked_up = source.is_dir() and path.suffix.lower() != ".csv" and not (run and _is_in(path, run))
        if source.exists() and (is_picked_up or source.is_file()) and _is_in(path, source):
            raise UsageError(f"{path} is part of the input, {source}. Choose another {flag}.")
    return path


def footage_of(configs: Iterable[Config]) -> list[Path]:
    """What those runs learned from, if it is no env. A run names its footage by its whole path."""
    return [Path(config.env) for config in configs if config.env.startswith("/")]


def _is_in(path: Path, place: Path) -> bool:
    """Or is that place. Links count, and so does another letter case where the disk ignores it."""
    if not place.exists():
        return path.resolve().is_relative_to(place.resolve())
    return any(x.exists() and x.samefile(place) for x in (path, *path.resolve().parents))
