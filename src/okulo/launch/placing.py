"""Fit a job to the machine or cluster that is to carry it out."""

import math
import os
from dataclasses import replace
from pathlib import Path

import torch

from okulo.config.job import Job
from okulo.config.planning import check_flags_act
from okulo.core import devices, machine
from okulo.core.errors import UsageError, warn
from okulo.core.settings.tuning import ClusterSettings
from okulo.core.spaces import Spaces
from okulo.core.spec import resolve
from okulo.envs.footage import Footage
from okulo.launch import distributed
from okulo.launch.executors import at_once
from okulo.storage import checkpoints, folder, loading
from okulo.training import compiling

_LARGE_FRAME = 64 * 64  # values
_PRODUCTS_A_THREAD = 1 << 23  # multiplications in the hidden layers, for a batch


def fit_machine(job: Job, path: Path, cluster: ClusterSettings, sweep_size: int = 0) -> Job:
    """Settle workers, device, threads and compiling; refuse what this machine or that folder cannot take."""
    settings = job.config.run
    if size := distributed.torchrun_size():
        if job.config.tuning or sweep_size:
            raise UsageError("A population or a sweep starts its own processes. Run it without torchrun.")
        if settings.copies > 1 or settings.workers not in (1, size):
            raise UsageError(
                f"torchrun started {size} workers of one agent. Leave out --workers and --copies."
            )
        job = job.with_values(workers=size)
        check_flags_act(job.config, {})
    if cluster.ray and job.config.jobs == 1 and not sweep_size:
        raise UsageError("--ray runs copies or members side by side. Add --copies, or use okulo tune.")
    job = job.with_values(
        device=_on_cluster(job, path, cluster) if cluster.ray else devices.find_device(settings.device)
    )
    config = job.config
    settings = job.config.run
    if settings.device == "mps" and settings.workers > 1:
        raise UsageError("torch.distributed does not support mps. Use --device cpu, or one worker.")
    before = folder.check(path, config)
    if not config.tuning:  # a population checks its members by its journal
        for own in folder.copy_paths(path, config).values() if settings.copies > 1 else [path]:
            checkpoints.check_not_deleted(own)

    spaces = job.source.spaces()
    local_workers = int(os.environ["LOCAL_WORLD_SIZE"]) if size else settings.workers
    processes = at_once(config, sweep_size) * local_workers
    own = next(iter(folder.copy_paths(path, config).values())) if config.run.copies > 1 else path
    own = folder.member_path(path, 0) if config.tuning else own
    method = loading.method_of(config, lambda: checkpoints.newest(own, policy_only=True))
    workload = resolve(method.workload)(config.agent, spaces, config.envs.num_envs)
    needed = workload.memory_bytes + workload.bytes_per_step * settings.steps // settings.workers
    if not cluster.ray and processes * needed > (limit := machine.memory_bytes()):
        raise UsageError(
            f"Stored experience would need {processes * needed / 1e9:,.1f} GB of memory, and this "
            f"machine has {limit / 1e9:,.1f} GB. Lower {workload.memory_flags}."
        )

    # Where the time does not go on arithmetic, threads gain little, and stall when a core is taken.
    share = (
        max(1, cluster.ray_cpus // settings.workers) if cluster.ray else machine.threads_for_each(processes)
    )
    useful = share if _has_large_frames(spaces) else workload.batch_products // _PRODUCTS_A_THREAD
    shared_out = max(1, min(share, useful))
    threads = settings.threads or (before.run.threads if before else 0) or shared_out
    if before and threads != before.run.threads:
        warn(f"The run had --threads {before.run.threads}. With {threads}, results may differ by rounding.")
    choice = compiling.chosen(job, workload, _has_large_frames(spaces), before, is_remote=bool(cluster.ray))
    gpus = torch.cuda.device_count() if settings.device == "cuda" and not cluster.ray else 1
    of_gpu = min(1, cluster.ray_gpus) / settings.workers if cluster.ray else 1 / math.ceil(processes / gpus)
    return replace(job.with_values(threads=threads, compile=choice), device_share=of_gpu)


def _has_large_frames(spaces: Spaces) -> bool:
    return any(math.prod(x.shape) >= _LARGE_FRAME for x in spaces.parts.values() if x.kind == "image")


def _on_cluster(job: Job, path: Path, cluster: ClusterSettings) -> str:
    """The device there, which is whatever Ray lends."""
    if isinstance(job.game, Footage):
        raise UsageError("--ray cannot take footage to other machines. Leave it out.")
    device = "cuda" if cluster.ray_gpus else "cpu"
    asked = job.config.run.device
    is_saved = (path / folder.CONFIG).is_file() and asked == folder.read_config(path).run.device
    if asked not in ("auto", device) and not is_saved:
        raise UsageError(f"On a cluster, --ray-gpus chooses the device. Leave out --device {asked}.")
    if asked.startswith("cuda") and device == "cpu":
        warn("This run was on GPUs. Without --ray-gpus it goes on on CPUs.")
    return device
