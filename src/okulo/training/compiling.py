"""Whether a run is compiled or captured."""

import importlib.util
import os
import shutil
import sys
import sysconfig
from pathlib import Path

from okulo.config.job import Job
from okulo.config.run_config import Config
from okulo.core.errors import UsageError, warn
from okulo.core.spec import Workload, resolve
from okulo.training import contract

# In benchmarks/race.py, compiling costs about what this many of the smallest updates save.
_UPDATES_TO_REPAY = 50_000


def chosen(
    job: Job, workload: Workload, has_large_frames: bool, before: Config | None, is_remote: bool
) -> str:
    """`on` or `off`. A run that goes on keeps its choice, since the other would round differently."""
    updates = workload.updates_per_step
    settings = job.config.run
    asked = before.run.compile if before and settings.compile == "auto" else settings.compile
    if before and asked != before.run.compile:
        warn(f"The run had --compile {before.run.compile}. With {asked}, results may differ by rounding.")
    if asked == "off":
        return asked
    obstacle = _obstacle(job, workload) or ("" if is_remote else missing(settings.device))
    if asked == "on":
        if obstacle:
            raise UsageError(f"Cannot compile: {obstacle}. Use --compile off.")
        return asked
    # A population would compile anew every round. A user's code may keep state that a trace cannot see.
    is_unwise = has_large_frames or is_remote or job.config.tuning or _has_users_code(job)
    if obstacle or is_unwise or updates is None or settings.device != "cpu":
        return "off"
    return "on" if settings.steps * updates >= _UPDATES_TO_REPAY else "off"


def can_capture(job: Job, workload: Workload) -> bool:
    """That changes no result, so it has no setting. But a callback may change the policy, or add hooks."""
    is_ours = not (_has_users_code(job) or job.callbacks)
    return is_ours and job.config.run.device == "cpu" and not _obstacle(job, workload)


def _has_users_code(job: Job) -> bool:
    return job.encoder is not None or bool(job.config.method.source)


def _obstacle(job: Job, workload: Workload) -> str:
    config = job.config
    if any(add_on.loss_term and contract.is_foreign(resolve(add_on.loss_term)) for add_on in config.add_ons):
        return "a compiled update would not see the Python state of your loss term change"
    if workload.updates_per_step is None and config.method.source:
        return f"{config.method.name} does not say that its update can be compiled"
    if workload.updates_per_step is None:
        return f"the update of {config.method.name} changes its shape with the data"
    if workload.compile_obstacle:
        return workload.compile_obstacle
    if config.run.device == "cpu" and not workload.compiles_on_cpu:
        return "on a CPU a ResNet learns in small pieces"
    return "workers exchange gradients in the middle of an update" if config.run.workers > 1 else ""


def missing(device: str) -> str:
    """What torch's compiler needs and this machine lacks. Asking torch itself would take seconds."""
    if device.startswith("cuda") and not importlib.util.find_spec("triton"):
        return "CUDA needs the package triton"
    compiler = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")
    if not shutil.which(compiler):
        return f"there is no C++ compiler ({compiler}); install one, or name it in CXX"
    if not Path(sysconfig.get_path("include"), "Python.h").is_file():
        return "Python's headers are missing (on Debian, python3-dev)"
    return ""
