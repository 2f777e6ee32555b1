"""Copy a run that is not training: to another folder, or as bytes to another machine and back."""

import os
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from okulo.storage import checkpoints
from okulo.storage.files import sync_folder, write_durably
from okulo.storage.folder import CONFIG
from okulo.storage.metrics import METRICS

Files = dict[str, bytes]
"""By their paths within the run."""
_GROWING = (CONFIG, METRICS)  # no other file is ever changed under its name


class Changes(NamedTuple):
    written: Files
    kept: set[str]
    """The files and folders that `checkpoints/` is left with."""


def clone(source: Path, target: Path) -> None:
    """Put a copy in the place of `target`. If that is cut short, doing it again mends it."""
    partial, old = (target.with_name(f".{target.name}.{kind}") for kind in ("partial", "old"))
    for leftover in (partial, old):
        shutil.rmtree(leftover, ignore_errors=True)

    def link(original: str, copy: str) -> None:
        try:
            if Path(original).name not in _GROWING:
                return os.link(original, copy)
        except OSError:  # not every file system has links
            pass
        return write_durably(Path(copy), Path(original).read_bytes())

    shutil.copytree(source, partial, ignore=shutil.ignore_patterns(".*", "staging"), copy_function=link)
    for folder, _, _ in os.walk(partial):
        sync_folder(Path(folder))
    if target.exists():
        target.rename(old)
    partial.rename(target)
    sync_folder(target.parent)
    shutil.rmtree(old, ignore_errors=True)


def pack(run: Path) -> Files:
    """What it takes to go on with a run, which need not exist yet."""
    files = {name: (run / name).read_bytes() for name in _GROWING if (run / name).exists()}
    if checkpoint := checkpoints.newest(run):
        own = f"checkpoints/{checkpoint.path.name}"
        for name in (*checkpoint.checksums, "manifest.json"):
            place = f"checkpoints/{name}" if "/" in name else f"{own}/{name}"
            if name not in checkpoint.lost:
                files[place] = (run / place).read_bytes()
    return files


def unpack(files: Files, run: Path) -> None:
    for name, data in files.items():
        write_durably(run / name, data)


def changes(run: Path, packed: Collection[str]) -> Changes:
    paths = {path.relative_to(run).as_posix(): path for path in run.rglob("[!.]*")}
    written = [name for name, x in paths.items() if x.is_file() and (name in _GROWING or name not in packed)]
    return Changes({name: paths[name].read_bytes() for name in written}, set(paths))


def apply(news: Changes, run: Path) -> None:
    """The config comes first, and each checkpoint appears whole after all that it counts on."""
    root = run / "checkpoints"
    by_checkpoint = dict[str, Files]()
    for name in sorted(news.written, key=lambda name: name != CONFIG):
        if name == METRICS:
            checkpoints.empty_staging(root)  # so that rows without a checkpoint do not pass for a loss
        match name.split("/"):
            case ["checkpoints", folder, file] if folder != "chunks":
                by_checkpoint.setdefault(folder, {})[file] = news.written[name]
            case _:
                write_durably(run / name, news.written[name])
    (root / "chunks").mkdir(parents=True, exist_ok=True)
    (run / "media").mkdir(exist_ok=True)
    sync_folder(root / "chunks")
    for folder, files in sorted(by_checkpoint.items()):
        shutil.rmtree(root / folder, ignore_errors=True)  # it is damaged, or it would have been sent
        checkpoints.empty_staging(root)
        unpack(files, root / "staging")
        sync_folder(root / "staging")
        (root / "staging").rename(root / folder)
    sync_folder(root)
    shutil.rmtree(root / "staging", ignore_errors=True)
    for path in (*root.glob("*-step-*"), *root.glob("chunks/*")):
        if path.relative_to(run).as_posix() not in news.kept:
            shutil.rmtree(path.rename(root / "staging")) if path.is_dir() else path.unlink()
