"""Carry out several jobs side by side, each in its own folder and process."""

import contextlib
import pickle
import queue
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from okulo.config.job import Job
from okulo.config.run_config import Config
from okulo.core import devices, machine
from okulo.core.children import Channel, Child, pickled
from okulo.core.errors import Died, OkuloError, warn
from okulo.core.signals import Stop
from okulo.launch.single import launch
from okulo.training.progress import ProgressLine, Report

_SECONDS_TO_EXIT = 10


def at_once(config: Config, sweep_size: int = 0) -> int:
    """How many copies or members run here at a time. More than the cores can carry would slow all of them."""
    per_job = config.run.workers * max(1, config.run.threads)
    return min(sweep_size or config.jobs, max(1, machine.cores() // per_job))


class Executor(ABC):
    """Where jobs run."""

    def __init__(self, size: int, stop: Stop) -> None:
        self._size = size
        self._stop = stop
        self._abandon = threading.Event()

    def run_all(
        self, jobs: Mapping[str, tuple[Job, Path]], report: Report, tolerant: bool = False
    ) -> list[OkuloError | None]:
        """How each job, given by its label, failed. One that does leaves the others to finish.

        If `tolerant`, a job whose process dies goes on once from its last checkpoint, and an exception that
        okulo cannot explain, such as a lack of memory, is that job's failure too.
        """

        def attempt(label: str, again: bool) -> OkuloError | None:
            try:
                if not (self._stop or self._abandon.is_set()):
                    self._run(*jobs[label], lambda status: report(status._replace(label=label)))
            except OkuloError as error:
                if not (again and isinstance(error, Died)):
                    return error
                warn(f"{label.capitalize()}: {error} It goes on from its last checkpoint.")
                return attempt(label, again=False)
            except RuntimeError as error:
                if not tolerant:
                    raise
                failure = OkuloError(str(error).strip().rpartition("\n")[2])
                failure.__cause__ = error
                return failure
            return None

        with ThreadPoolExecutor(self._size) as pool:
            futures = [pool.submit(attempt, label, tolerant) for label in jobs]
            try:
                while wait(futures, timeout=0.2).not_done:  # wakes up, so that signals are handled
                    pass
            except BaseException:
                self._abandon.set()
                raise
        return [future.result() for future in futures]

    def placed(self, job: Job, index: int) -> Job:
        """The job as the `index`-th of several is to run."""
        return job

    @abstractmethod
    def _run(self, job: Job, path: Path, report: Callable[[ProgressLine], None]) -> None:
        """Return when the job or its budget is done, or soon after a stop or an abandonment."""

    @abstractmethod
    def close(self) -> None: ...


class LocalExecutor(Executor):
    """Its processes outlive a job, since starting one takes seconds."""

    def __init__(self, size: int, stop: Stop) -> None:
        super().__init__(size, stop)
        self._idle: queue.SimpleQueue[Child] = queue.SimpleQueue()

    def placed(self, job: Job, index: int) -> Job:
        settings = job.config.run  # workers deal out the GPUs among themselves
        return (
            job
            if settings.workers > 1
            else job.with_values(device=devices.device_for(settings.device, index))
        )

    def _run(self, job: Job, path: Path, report: Callable[[ProgressLine], None]) -> None:
        order = pickled((job, path), "another process")
        told = False
        try:
            child = self._idle.get_nowait()
        except queue.Empty:
            child = Child("its process", _serve)
        with contextlib.ExitStack() as unless_done:
            unless_done.callback(child.close)
            child.send(order)
            while not self._abandon.is_set():
                if self._stop and not told:
                    child.send(self._stop.signal)
                    told = True
                if child.has_message(within=0.1):
                    if not isinstance(message := child.receive(), ProgressLine):
                        unless_done.pop_all()
                        self._idle.put(child)
                        return
                    report(message)

    def close(self) -> None:
        children = [self._idle.get() for _ in range(self._idle.qsize())]
        for child in children:
            child.hang_up()
        for child in children:
            child.close(_SECONDS_TO_EXIT)


def _serve(channel: Channel) -> None:
    """A message is a job, or a signal by which to stop."""
    stop = Stop()
    orders = queue.SimpleQueue[bytes]()

    def listen() -> None:
        with contextlib.suppress(EOFError):
            while True:
                if isinstance(message := channel.receive(), bytes):
                    orders.put(message)
                else:
                    stop.signal = message
        orders.put(b"")

    threading.Thread(target=listen).start()
    while order := orders.get():
        job, path = pickle.loads(order)
        channel.send(launch(job, path, channel.send, stop))
