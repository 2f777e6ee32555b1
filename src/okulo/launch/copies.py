"""Independent seeds of one job, each a whole run in its own folder."""

import contextlib
from pathlib import Path

from okulo.config.job import Job
from okulo.core.signals import Stop
from okulo.launch.executors import Executor
from okulo.launch.single import dry_run
from okulo.storage import folder
from okulo.storage.summary import write_summary
from okulo.training.progress import Report


def launch_copies(job: Job, path: Path, executor: Executor, report: Report, stop: Stop) -> int:
    """Returns 0 when every copy is finished, or the signal that stopped them.

    A copy that fails leaves the others to finish; its error is raised then.
    """
    paths = folder.copy_paths(path, job.config)
    jobs = {
        f"seed {seed}": (executor.placed(job.with_values(seed=seed, copies=1), index), own)
        for index, (seed, own) in enumerate(paths.items())
    }
    with contextlib.closing(folder.FolderLock(path, job.config)) as lock:
        for copy, own in jobs.values():
            folder.check(own, copy.config)
        if not any(copy.exists() for copy in paths.values()):
            dry_run(job)
        lock.begin()
        for label, error in zip(jobs, executor.run_all(jobs, report), strict=True):
            if error:
                raise type(error)(f"{label.capitalize()}: {error}") from error
        if not stop:
            write_summary(path)
    return stop.signal
