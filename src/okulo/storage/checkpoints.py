"""Checkpoints: each a folder that appears at once, whole, while the one before it stays.

checkpoints/0007-step-140000/   manifest.json: the checksum of every file that belongs to it
                                policy.json, last.safetensors, best.safetensors
                                statistics.json, statistics.safetensors: those of the user's wrappers
                                worker-0.json, worker-0.safetensors, ...
checkpoints/chunks/             bulk data, shared by the checkpoints that name it
checkpoints/staging/            the one being written. It is there from the start of a run to its first
"""

import json
import re
import shutil
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import safetensors.torch
import torch
from pydantic import BaseModel, Field, ValidationError
from safetensors import SafetensorError
from torch import Tensor

from okulo.core import devices
from okulo.core.errors import OkuloError, UsageError, warn
from okulo.core.spaces import Spaces
from okulo.core.state import Chunk, State
from okulo.core.workers import Workers
from okulo.storage import serial
from okulo.storage.files import sync_folder, write_durably
from okulo.storage.folder import CHECKPOINTS, STAGING, quoted
from okulo.storage.metrics import METRICS

Weights = dict[str, Tensor]

_NAME = re.compile(r"(\d+)-step-\d+")
_FILE = re.compile(r"(chunks/)?\w[\w.-]*")  # a manifest cannot point outside its run
_LISTED = 8
_POLICY_FILES = (
    "policy.json",
    "last.safetensors",
    "best.safetensors",
    "statistics.json",
    "statistics.safetensors",
)


MISFITS = (LookupError, RuntimeError, ValueError, TypeError, AttributeError, ArithmeticError)
"""What building on a checkpoint may raise, if it is not of that run."""


class Damaged(ValueError):
    pass


class _About(BaseModel, strict=True, allow_inf_nan=False, defer_build=True):
    """What every `policy.json` has."""

    step: Annotated[int, Field(ge=0, lt=2**53)]
    score: float | None
    criterion: str
    best_step: int | None
    best_score: float | None
    standing: tuple[float, float | None, bool]
    spaces: dict[str, Any]
    cut: tuple[bool, bool] = (False, False)


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    checksums: dict[str, int]
    lost: frozenset[str] = frozenset()
    """The chunks that are damaged."""

    def about_policy(self) -> dict[str, Any]:
        try:
            _About.model_validate_json(text := self.read("policy.json"))
        except ValidationError:
            raise Damaged("policy.json is not what okulo writes") from None
        return json.loads(text)

    def spaces(self) -> Spaces:
        try:
            return Spaces.from_json(self.about_policy()["spaces"])
        except MISFITS as error:
            raise self.misfit(error) from error

    def weights(self, which: str) -> Weights:
        return self._loaded(f"{which}.safetensors", safetensors.torch.load)

    def state_dict(self, rank: int) -> State:
        return self._unpacked(f"worker-{rank}")

    def without_chunks(self) -> "Checkpoint":
        """For a reader that needs no replay buffer, which an older checkpoint may no longer have."""
        return replace(self, lost=frozenset(name for name in self.checksums if "/" in name))

    def statistics(self, which: str) -> State:
        """What the user's wrappers had gathered when those weights were taken."""
        return self._unpacked("statistics")[which] if "statistics.json" in self.checksums else {}

    def _unpacked(self, stem: str) -> State:
        packed = json.loads(self.read(f"{stem}.json"))
        return serial.unpack(packed, self._arrays(f"{stem}.safetensors"), self._arrays, self.lost)

    def misfit(self, error: Exception) -> OkuloError:
        if devices.is_out_of_memory(error):
            return devices.out_of_memory(error)
        detail = " ".join(str(error).split())[:200]
        return UsageError(
            f"{self.path} does not fit the run's config.toml or encoder. Was either changed? "
            f"({type(error).__name__}: {detail})"
        )

    def read(self, name: str) -> bytes:
        if name not in self.checksums or not _FILE.fullmatch(name):
            raise Damaged(f"its manifest lacks {name}")
        try:
            data = ((self.path.parent if "/" in name else self.path) / name).read_bytes()
        except FileNotFoundError:
            raise Damaged(f"{name} is missing") from None
        if zlib.crc32(data) != self.checksums[name]:
            raise Damaged(f"{name} is cut short or altered")
        return data

    def _arrays(self, name: str) -> serial.Arrays:
        return self._loaded(name, serial.from_bytes)

    def _loaded(self, name: str, load: Callable[[bytes], dict[str, Any]]) -> dict[str, Any]:
        try:
            return load(self.read(name))
        except SafetensorError as error:
            raise UsageError(f"{self.path / name} is not a safetensors file: {error}.") from None


def newest(run: Path, *, policy_only: bool = False) -> Checkpoint | None:
    """The newest checkpoint that is intact, or None if the run has not written any.

    If none is, it is the newest that has only lost chunks.
    """
    problems = []
    partial = []
    for path in reversed(_folders(run / CHECKPOINTS).values()):
        try:
            checkpoint = _open(path)
            wanted = [name for name in checkpoint.checksums if name in _POLICY_FILES or not policy_only]
            for name in {*(x for x in wanted if "/" not in x), "last.safetensors"}:
                checkpoint.read(name)
            checkpoint.about_policy()
            if lost := {
                name: damage for name in wanted if "/" in name and (damage := _damage(checkpoint, name))
            }:
                partial.append(replace(checkpoint, lost=frozenset(lost)))
                raise Damaged(next(iter(lost.values())))
        except Damaged as damage:
            problems.append(f"{path} is damaged: {damage}")
            continue
        if problems:
            warn(f"{problems[0]}. Using {path.name}, the one before.")
        return checkpoint
    if partial:
        warn(
            f"{partial[0].path} has lost stored steps: {min(partial[0].lost)} cannot be read "
            f"({len(partial[0].lost)} in all). The run goes on without them, so the resume is not exact."
        )
        return partial[0]
    if problems:
        raise UsageError(
            f"{problems[0]}, and no earlier checkpoint is intact. Restore it, or start a new run."
        )
    return None


def _step_of(folder: Path) -> int:
    return int(folder.name.rpartition("-")[2])


def _at_step(run: Path, step: int) -> Checkpoint:
    kept = {_step_of(path): path for path in _folders(run / CHECKPOINTS).values()}
    if step not in kept:
        nearest = sorted(sorted(kept, key=lambda x: abs(x - step))[:_LISTED])
        raise UsageError(
            f"{run} has no checkpoint at step {step}. The nearest are at {', '.join(map(str, nearest))}. "
            "A run keeps more with --keep-checkpoints."
        )
    try:
        checkpoint = _open(kept[step])
        checkpoint.read("last.safetensors")
        checkpoint.about_policy()
    except Damaged as damage:
        raise UsageError(f"{kept[step]} is damaged: {damage}.") from None
    return checkpoint


def required(run: Path, which: int | str = "last") -> Checkpoint:
    """The newest checkpoint whose policy is intact; or, given a step, the one from there."""
    if isinstance(which, int) and _folders(run / CHECKPOINTS):
        return _at_step(run, which)
    if (checkpoint := newest(run, policy_only=True)) is None:
        check_not_deleted(run)
        raise UsageError(f"{run} has no checkpoint yet. To train it: okulo resume {quoted(run)}")
    return checkpoint


def expect_first(run: Path) -> None:
    """Mark a run as one that has not saved anything yet, before it logs a row."""
    (run / CHECKPOINTS / STAGING).mkdir(parents=True, exist_ok=True)


def were_deleted(run: Path) -> bool:
    has_rows = (run / METRICS).is_file() and (run / METRICS).stat().st_size > 0
    return has_rows and not (run / CHECKPOINTS / STAGING).is_dir() and not _folders(run / CHECKPOINTS)


def check_not_deleted(run: Path) -> None:
    """Without them a run would begin again, and its new rows of metrics would replace the old."""
    if were_deleted(run):
        raise UsageError(
            f"{run} has metrics, but its checkpoints are gone, so it cannot go on. Restore {CHECKPOINTS}/, "
            f"choose another --out, or remove {METRICS} to train it again from the start."
        )


def _damage(checkpoint: Checkpoint, name: str) -> str:
    try:
        checkpoint.read(name)
    except Damaged as damage:
        return str(damage)
    return ""


def _open(path: Path) -> Checkpoint:
    try:
        return Checkpoint(path, {**json.loads((path / "manifest.json").read_bytes())["files"]})
    except (FileNotFoundError, NotADirectoryError, *MISFITS):
        raise Damaged("its manifest is missing or unreadable") from None


def _folders(root: Path) -> dict[int, Path]:
    names = (_NAME.fullmatch(path.name) for path in root.glob("*"))
    return dict(sorted((int(name[1]), root / name[0]) for name in names if name))


def empty_staging(root: Path) -> None:
    """The folder itself stays, since it marks a run that has yet to save."""
    (root / STAGING).mkdir(parents=True, exist_ok=True)
    for leftover in (root / STAGING).iterdir():
        shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()


class CheckpointWriter:
    """Every worker calls `save` together, and writes its own state."""

    def __init__(self, run: Path, workers: Workers, previous: Checkpoint | None, keeps: int = 2) -> None:
        """It `keeps` the policies of so many steps, or with 0 of all. The last two can always be resumed."""
        self._keeps = keeps
        self._root = run / CHECKPOINTS
        self._workers = workers
        self._previous = previous

    def save(
        self,
        step: int,
        state: State,
        about_policy: dict[str, Any],
        weights: dict[str, Weights],
        statistics: dict[str, State],
    ) -> None:
        """`weights` and `statistics` are those of the `last` policy, and of the `best` if there is one."""
        staging = self._root / STAGING
        rank = self._workers.rank
        if rank == 0:
            empty_staging(self._root)
            (self._root / "chunks").mkdir(exist_ok=True)
        self._workers.gather(None)  # wait for the folder

        checksums: dict[str, int] = {}

        def write(name: str, data: bytes) -> None:
            write_durably((self._root if "/" in name else staging) / name, data)
            checksums[name] = zlib.crc32(data)

        def write_packed(stem: str, content: State) -> None:
            arrays: serial.Arrays = {}
            packed = serial.pack(content, arrays, self._chunk_store(write, checksums))
            write(f"{stem}.json", json.dumps(packed).encode())
            write(f"{stem}.safetensors", serial.to_bytes(arrays))

        write_packed(f"worker-{rank}", state)
        if rank == 0:
            if any(statistics.values()):
                write_packed("statistics", statistics)
            write("policy.json", json.dumps(about_policy, indent=1).encode())
            for which, tensors in weights.items():
                # Copies, since safetensors refuses tensors that share their memory.
                own = {
                    k: x.to("cpu", copy=True, memory_format=torch.contiguous_format)
                    for k, x in tensors.items()
                }
                write(f"{which}.safetensors", safetensors.torch.save(own))

        everyones = {name: crc for share in self._workers.gather(checksums) for name, crc in share.items()}
        path = self._commit(staging, step, everyones) if rank == 0 else staging
        self._previous = Checkpoint(self._workers.gather(path)[0], everyones)

    def _chunk_store(
        self, write: Callable[[str, bytes], None], checksums: dict[str, int]
    ) -> Callable[[str, Chunk], str]:
        # Only the checkpoint that this state grew from vouches for a chunk. Others on disk may be from a
        # future that was lost, which is why a file's name ends in its checksum.
        before = self._previous.checksums if self._previous else {}
        lost = self._previous.lost if self._previous else ()
        written = {name.rpartition("-")[0]: name for name in before if "/" in name and name not in lost}

        def store(path: str, chunk: Chunk) -> str:
            owner = zlib.crc32(re.sub(r"\[\d+\]", "", path).encode())
            stem = f"chunks/{self._workers.rank}-{owner:08x}-{chunk.key}"
            if name := written.get(stem):
                checksums[name] = before[name]
            else:
                data = serial.to_bytes(chunk.read())
                write(name := f"{stem}-{zlib.crc32(data):08x}.safetensors", data)
            return name

        return store

    def _commit(self, staging: Path, step: int, checksums: dict[str, int]) -> Path:
        write_durably(staging / "manifest.json", json.dumps({"files": checksums}, indent=1).encode())
        sync_folder(self._root / "chunks")
        sync_folder(staging)
        older = _folders(self._root)
        path = staging.rename(self._root / f"{max(older, default=0) + 1:04d}-step-{step}")
        sync_folder(self._root)

        previous = self._previous or Checkpoint(path, {})
        # Any that are newer than the one that the run went on from are damaged.
        by_step = {_step_of(x): x for x in older.values() if _step_of(x) <= _step_of(previous.path)}
        by_step[step] = path
        kept = list(by_step.values())[-self._keeps :]
        for folder in older.values():
            if folder.name != previous.path.name and folder not in kept:
                shutil.rmtree(folder.rename(staging))  # renamed first, so that none is ever seen half gone
        for chunk in (self._root / "chunks").iterdir():
            if (name := f"chunks/{chunk.name}") not in checksums and name not in previous.checksums:
                chunk.unlink()
        return path
