"""What is settled and checked between a plan and its launch."""

import contextlib
import errno
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from okulo.config import trust
from okulo.config.job import Job
from okulo.core.errors import OkuloError, UsageError
from okulo.core.settings.base import flag
from okulo.core.settings.tuning import ClusterSettings
from okulo.launch.placing import fit_machine
from okulo.storage import folder, identity
from okulo.training import trackers


def cluster_in(settings: dict[str, Any]) -> ClusterSettings:
    """Takes them out of `settings`. A run does not save them, so none can make okulo connect anywhere."""
    given = {name: x for name in ClusterSettings.model_fields if (x := settings.pop(name, None)) is not None}
    cluster = ClusterSettings.of(given)
    for name in given:
        if reason := cluster.why_idle(name):
            raise UsageError(f"{flag(name)} has no effect {reason}.")
    return cluster


def prepared(
    job: Job,
    path: Path,
    cluster: ClusterSettings,
    accept_changes: bool,
    rereads_pretrained: bool,
    of: int = 0,
) -> Job:
    """The job as it is to go on in that folder and on this machine, unless either refuses it.

    In a sweep, it is one `of` so many runs.
    """
    before = folder.read_config(path) if (path / folder.CONFIG).is_file() else None
    if before:
        job = replace(job, config=job.config.continuing(before, job.format_1_config, job.given))
    job = identity.identified(fit_machine(job, path, cluster, of), before, rereads_pretrained)
    if not accept_changes:
        folder.check_parts(path, job.config)
    trackers.check_installed(job.config)
    if job.config.run.video_every:
        job.source.for_video(seed=0).close()
    for name in (job.config.env, job.config.run.eval_env, job.config.method.source):
        trust.remember(name)
    return job


@contextlib.contextmanager
def explaining_full_disk(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OkuloError(
            f"Cannot write to {path}: {error.strerror}. Its checkpoints are whole. Make room and repeat this."
        ) from error
