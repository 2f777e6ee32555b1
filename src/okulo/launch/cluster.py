"""Run jobs as Ray tasks. A task gets a run as bytes and gives back what changed, so nodes share no files."""

import contextlib
import logging
import math
import pickle
import socket
import tempfile
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil

from okulo.config.job import Job, TrainBudget
from okulo.core.children import pickled
from okulo.core.errors import Died, Diverged, OkuloError, UsageError
from okulo.core.settings.tuning import ClusterSettings
from okulo.core.signals import Stop
from okulo.launch.executors import Executor, LocalExecutor
from okulo.launch.single import launch
from okulo.storage import checkpoints, transfer
from okulo.storage.folder import FolderLock
from okulo.storage.metrics import mark_diverged
from okulo.storage.run_progress import RunProgress, progress_of
from okulo.training.progress import ProgressLine
from okulo.version import __version__

_MOST_AT_ONCE = 256
_RETRIES = 3
_SECONDS_TO_CONNECT = 5
_MOST_SECONDS = 300  # of a task, which a stop gives up


class RayExecutor(Executor):
    """A task lasts until a checkpoint is due at most. Ray repeats it elsewhere if its node dies."""

    def __init__(self, settings: ClusterSettings, stop: Stop) -> None:
        super().__init__(_MOST_AT_ONCE, stop)
        try:
            import ray
        except ImportError:
            raise UsageError(
                "--ray needs Ray, which is okulo's extra `cluster`. Run: pip install ray"
            ) from None
        self._ray = ray
        self._is_ours = not ray.is_initialized()
        if self._is_ours:
            _connect(ray, settings.ray)
        wanted = {"CPU": settings.ray_cpus, "GPU": settings.ray_gpus}
        offers = [node["Resources"] for node in ray.nodes() if node["Alive"]] + _nodes_to_come(ray)
        if not any(all(x.get(kind, 0) >= count for kind, count in wanted.items()) for x in offers):
            self.close()
            raise UsageError(
                f"No node of the cluster has {settings.ray_cpus} CPUs and {settings.ray_gpus:g} GPUs. "
                "Lower --ray-cpus or --ray-gpus."
            )
        remote = ray.remote(num_cpus=settings.ray_cpus, num_gpus=settings.ray_gpus, max_retries=_RETRIES)
        self._task: Any = remote(_run_task)
        self._here = threading.Lock()

    def _run(self, job: Job, path: Path, report: Callable[[ProgressLine], None]) -> None:
        budget = job.budget or TrainBudget()
        settings = job.config.run
        if job.config.pretrained and not progress_of(path):
            self._begin_here(job, path)
        while not (self._stop or self._abandon.is_set()):
            start = progress_of(path) or RunProgress()
            every = settings.checkpoint_every
            due = (start.steps // every + 1) * every if every else math.inf
            seconds = min(budget.seconds, start.seconds + _MOST_SECONDS)
            of_task = replace(budget, steps=min(budget.steps, due), seconds=seconds)
            if (result := self._await(replace(job, budget=of_task), path)) is None:
                return
            transfer.apply(result[0], path)
            report(result[1])
            now = progress_of(path)
            if not now or now.is_over or budget.is_done(now.steps, now.seconds):
                return

    def _begin_here(self, job: Job, path: Path) -> None:
        """The runs with its pretrained parts are on this machine. A checkpoint holds their parts."""
        start = replace(job.with_values(device="cpu"), budget=TrainBudget(steps=0))
        with self._here, contextlib.closing(LocalExecutor(1, self._stop)) as executor:
            if error := executor.run_all({"": (start, path)}, lambda status: None)[0]:
                raise error

    def _await(self, job: Job, path: Path) -> tuple[transfer.Changes, ProgressLine] | None:
        ray = self._ray
        task = self._task.remote(__version__, pickled(job, "the cluster"), transfer.pack(path))
        while not ray.wait([task], timeout=0.2)[0]:
            if self._stop or self._abandon.is_set():
                ray.cancel(task, force=True)
                return None
        try:
            result = ray.get(task)
        except ray.exceptions.RayTaskError as error:
            raise RuntimeError(f"On the cluster:\n{error}") from None
        except ray.exceptions.RayError as error:
            raise Died(f"Its task was lost ({type(error).__name__}).") from error
        if isinstance(result, Diverged):
            with contextlib.closing(FolderLock(path, job.config)) as lock:
                lock.begin()
                checkpoints.expect_first(path)
                mark_diverged(path, result.step)
        if isinstance(result, OkuloError):
            raise result
        return result

    def close(self) -> None:
        if self._is_ours:
            self._ray.shutdown()


def _nodes_to_come(ray: Any) -> list[Mapping[str, float]]:
    """The resources of each kind of node that the autoscaler may start. Ray has no public call for them."""
    config = None if ray.util.client.ray.is_connected() else ray._private.state.state.get_cluster_config()
    return [group.resources for group in config.node_group_configs if group.max_count] if config else []


def _is_on_a_node() -> bool:
    return any(process.info["name"] == "raylet" for process in psutil.process_iter(["name"]))


def _connect(ray: Any, address: str) -> None:
    """Ray itself would wait many minutes for a cluster that is not there, or start a new one."""
    remedy = "Give the HOST:PORT that `ray start --head` printed."
    try:
        if address != "auto":
            place = urlsplit(address if "://" in address else f"//{address}")
            if not (place.hostname and place.port):
                raise ValueError("it is not HOST:PORT")
            socket.create_connection((place.hostname, place.port), _SECONDS_TO_CONNECT).close()
        if "://" not in address and not _is_on_a_node():
            raise UsageError(
                f"--ray {address} works only on a node of the cluster, and no Ray node runs on this machine. "
                "Run the command on a node, for example with `ray job submit`."
            )
        ray.init(address, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError) as error:
        reason = str(getattr(error, "strerror", None) or error).strip().partition("\n")[0].rstrip(".")
        raise UsageError(f"Cannot use a Ray cluster at {address}: {reason}. {remedy}") from None


def _run_task(
    version: str, order: bytes, files: transfer.Files
) -> tuple[transfer.Changes, ProgressLine] | OkuloError:
    if version != __version__:
        return UsageError(f"A node has okulo {__version__}, and this machine {version}. Install the same.")
    try:
        job = pickle.loads(order)
        statuses = list[ProgressLine]()
    except ImportError as error:
        return UsageError(f"A node cannot import {error.name}. Install your own module on every node.")
    with tempfile.TemporaryDirectory(prefix="okulo-") as scratch:
        transfer.unpack(files, path := Path(scratch))
        try:
            launch(job, path, statuses.append, Stop())
        except OkuloError as error:
            return error
        return transfer.changes(path, files), statuses[-1]
