"""Workers that train one agent over torch.distributed, started by okulo or by torchrun."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from okulo.core.children import SECONDS_TO_START, Channel, Child
from okulo.core.errors import OkuloError
from okulo.core.workers import Workers

T = TypeVar("T")
_SECONDS_TO_EXIT = 10


class WorkerLost(OkuloError):
    pass


class ProcessGroup(Workers):
    def __init__(self, local_rank: int) -> None:
        self.rank = dist.get_rank()
        self.size = dist.get_world_size()
        self.local_rank = local_rank

    def sum_(self, tensor: Tensor) -> Tensor:
        _together(dist.all_reduce, tensor)
        return tensor

    def total(self, count: int) -> int:
        return int(self.sum_(torch.tensor(int(count))))

    def gather(self, item: T) -> list[T]:
        items = [item] * self.size
        _together(dist.all_gather_object, items, item)
        return items


def _together(operation: Callable[..., Any], *arguments: Any) -> None:
    try:
        operation(*arguments)
    except RuntimeError as error:
        if "Timed out" in str(error):
            raise WorkerLost("A worker gave no answer within --hang-seconds.") from error
        raise WorkerLost(f"Lost contact with another worker: {str(error).splitlines()[0]}") from error


def torchrun_size() -> int | None:
    """The number of workers, if torchrun started this process."""
    return int(os.environ["WORLD_SIZE"]) if dist.is_available() and dist.is_torchelastic_launched() else None


def is_follower() -> bool:
    """Whether torchrun started this process, and another one speaks for the run."""
    return torchrun_size() is not None and int(os.environ["RANK"]) > 0


@contextlib.contextmanager
def joined_by_torchrun(device: str, patience: float) -> Iterator[Workers]:
    with _joined(_backend(device, int(os.environ["LOCAL_WORLD_SIZE"])), patience):
        yield ProcessGroup(int(os.environ["LOCAL_RANK"]))


@contextlib.contextmanager
def _joined(backend: str, patience: float, **options: Any) -> Iterator[None]:
    """Only worker 0 loses patience. The others wait through its evaluations, and end when it does."""
    dist.init_process_group(backend, timeout=timedelta(seconds=max(patience, SECONDS_TO_START)), **options)
    try:
        waits = timedelta(days=20) if dist.get_rank() else timedelta(seconds=patience)
        # The public name is new in torch 2.14.
        (getattr(dist, "set_timeout", None) or dist.distributed_c10d._set_pg_timeout)(waits)
        yield
    finally:
        dist.destroy_process_group()


@contextlib.contextmanager
def spawned(
    size: int, device: str, patience: float, task: Callable[..., Any], *arguments: Any
) -> Iterator[Workers]:
    """Be worker 0, while `size - 1` children on this machine each run `task(workers, *arguments)`."""
    children: list[Child] = []
    with tempfile.TemporaryDirectory(prefix="okulo-") as folder, contextlib.ExitStack() as stack:
        meeting = str(Path(folder, "meeting"))
        for rank in range(1, size):
            children.append(Child(f"worker {rank}", _follow, meeting, rank, size, device, task, arguments))
            stack.callback(children[-1].close)
        for child in children:
            child.receive(max(patience, SECONDS_TO_START))  # raises if it could not start
        with _joined_here(meeting, 0, size, device, patience) as group:
            try:
                yield group
            except WorkerLost:
                _raise_cause(children)
                raise
        for child in children:
            child.close(_SECONDS_TO_EXIT)


def _raise_cause(children: list[Child]) -> None:
    """Raise the error of the worker that failed first, rather than that of those who lost it."""
    for child in children:
        if child.has_message(within=2):
            with contextlib.suppress(WorkerLost):
                child.receive()


def _follow(
    channel: Channel,
    meeting: str,
    rank: int,
    size: int,
    device: str,
    task: Callable[..., Any],
    arguments: Any,
) -> None:
    channel.send("ready")
    with _joined_here(meeting, rank, size, device, 0) as group:
        task(group, *arguments)


@contextlib.contextmanager
def _joined_here(meeting: str, rank: int, size: int, device: str, patience: float) -> Iterator[Workers]:
    """Meet through a file and talk over loopback, so that nothing listens to the network."""
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    added = [name for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME") if name not in os.environ]
    os.environ.update(dict.fromkeys(added, loopback))
    try:
        store = dist.FileStore(meeting, size)  # type: ignore[attr-defined]
        with _joined(_backend(device, size), patience, store=store, rank=rank, world_size=size):
            yield ProcessGroup(rank)
    finally:
        for name in added:
            del os.environ[name]


def _backend(device: str, local_size: int) -> str:
    """NCCL needs a GPU for each worker. Gloo is slower, and lets them share."""
    return "cpu:gloo,cuda:nccl" if device == "cuda" and local_size <= torch.cuda.device_count() else "gloo"
