"""Independent seeds of one job, side by side, each a whole run in its own folder and process."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from okulo.children import Channel, Child
from okulo.errors import OkuloError
from okulo.interfaces.workers import Workers
from okulo.run import folder, machine
from okulo.run.config import Config
from okulo.run.job import Job
from okulo.run.launch import built, launch
from okulo.run.progress import Report, Status
from okulo.run.signals import Stop
from okulo.run.summary import write_summary

_SECONDS_TO_EXIT = 10


def at_once(config: Config) -> int:
    """How many copies run at a time. More than the cores can carry would slow all of them."""
    per_copy = config.run.workers * max(1, config.run.threads)
    return min(config.run.copies, max(1, machine.cores() // per_copy))


def launch_copies(job: Job, path: Path, report: Report, stop: Stop) -> int:
    """Returns 0 when every copy is finished, or the signal that stopped them.

    A copy that fails leaves the others to finish; its error is raised then.
    """
    settings, paths = job.config.run, folder.copy_paths(path, job.config)
    jobs = {}
    for index, seed in enumerate(paths):
        # Workers deal out the GPUs among themselves.
        device = machine.device_for(settings.device, index) if settings.workers == 1 else settings.device
        jobs[seed] = job.with_values(seed=seed, copies=1, device=device)

    with contextlib.closing(folder.Claim(path, job.config)) as claim:
        for seed, copy in jobs.items():
            folder.check(paths[seed], copy.config)
        if not any(copy.exists() for copy in paths.values()):
            with built(job, Workers(), None):
                pass  # whatever a copy would refuse is refused before a folder is made
        claim.begin()
        abandon = threading.Event()
        with ThreadPoolExecutor(at_once(job.config)) as pool:
            futures = [
                pool.submit(_supervise, jobs[seed], paths[seed], report, stop, abandon) for seed in jobs
            ]
            try:
                while wait(futures, timeout=0.2).not_done:  # wakes up, so that signals are handled
                    pass
            finally:
                abandon.set()
        for seed, future in zip(jobs, futures, strict=True):
            try:
                future.result()
            except OkuloError as error:
                raise type(error)(f"Seed {seed}: {error}") from error
        if not stop:
            write_summary(path)
    return stop.signal


def _supervise(job: Job, path: Path, report: Report, stop: Stop, abandon: threading.Event) -> None:
    if stop or abandon.is_set():
        return
    label = f"seed {job.config.run.seed}"
    with contextlib.closing(Child("the copy's process", _run_copy, job, path)) as child:
        told = False
        while not abandon.is_set():
            if stop and not told:
                child.send(stop.signal)
                told = True
            if child.has_message(within=0.1):
                if not isinstance(message := child.receive(), Status):
                    child.close(_SECONDS_TO_EXIT)
                    return
                report(message._replace(label=label))


def _run_copy(channel: Channel, job: Job, path: Path) -> None:
    stop = Stop()

    def listen() -> None:
        with contextlib.suppress(EOFError):
            stop.signal = channel.receive()

    threading.Thread(target=listen).start()
    channel.send(launch(job, path, channel.send, stop))
