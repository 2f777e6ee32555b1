"""What this machine offers a run: cores and memory."""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from pathlib import Path

import psutil
import torch

_CGROUP = Path("/sys/fs/cgroup")
# Options of glibc's mallopt.
_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3
_LARGEST_IN_HEAP = 32 << 20  # bytes: glibc allows no more, and reaches this by itself in time


def cores() -> int:
    """The cores that this process may really use, given its affinity and a container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [int(quota) // int(period) for quota, period in _cgroup_limits("cpu.max")]
    return max(1, min([count, *quotas]))


def threads_for_each(processes: int) -> int:
    """An equal share of the cores, and no more than OMP_NUM_THREADS allows."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    share = cores() // processes
    return max(1, min(share, int(limit)) if limit.isdecimal() else share)


def memory_bytes() -> int:
    return min([psutil.virtual_memory().total, *(int(limit) for (limit,) in _cgroup_limits("memory.max"))])


def _cgroup_limits(name: str) -> Iterator[list[str]]:
    """The limits set on this process's control group and on those above it."""
    with contextlib.suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text().rpartition("::")[2].strip().lstrip("/"))
        for group in (own, *own.parents):
            with contextlib.suppress(OSError):
                if (words := (_CGROUP / group / name).read_text().split())[0] != "max":
                    yield words


@contextlib.contextmanager
def torch_for_run(threads: int) -> Iterator[None]:
    """Set torch's global state for a run, and give the caller's back afterwards."""
    # The moments of dead units decay into denormal numbers, which slow a CPU many times over.
    torch.set_flush_denormal(True)
    try:
        with (
            torch_threads(threads),
            torch.random.fork_rng(devices=[]),
            torch.enable_grad(),
            _reusing_memory(),
        ):
            yield
    finally:
        torch.set_flush_denormal(False)


@contextlib.contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def prepare_thread() -> None:
    """Let a new thread of a run compute on one core. torch keeps these settings for each thread."""
    torch.get_num_threads()  # or its first operation would take the count that any thread set last
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)


@contextlib.contextmanager
def _reusing_memory() -> Iterator[None]:
    """glibc gives an update's freed maps back to the system, and the next pays a page fault for each 4 kB."""
    library = ctypes.CDLL(None)
    if not hasattr(library, "malloc_trim"):
        yield
        return
    library.mallopt(_MMAP_THRESHOLD, _LARGEST_IN_HEAP)
    library.mallopt(_TRIM_THRESHOLD, 1 << 30)
    try:
        yield
    finally:
        library.mallopt(_TRIM_THRESHOLD, 2 * _LARGEST_IN_HEAP)
        library.malloc_trim(0)
