"""`sweep`: a run for each method, env, seed and value of a setting."""

import contextlib
import itertools
import os
import re
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from okulo.config.job import Job
from okulo.config.planning import plan
from okulo.config.run_config import SUITES, check_names
from okulo.core import machine
from okulo.core.errors import Interrupted, OkuloError, UsageError
from okulo.core.registry import find_method
from okulo.core.settings.base import Settings, flag
from okulo.core.settings.run import EnvSettings, RunSettings, SweepSettings
from okulo.core.settings.tuning import ClusterSettings
from okulo.core.settings.values import name_of
from okulo.core.signals import Stop
from okulo.core.spec import MethodSpec
from okulo.envs.layers import EnvWrapper
from okulo.envs.streams import numpy_state_kept
from okulo.envs.suites import ENV_SETS
from okulo.launch.cluster import RayExecutor
from okulo.launch.executors import LocalExecutor
from okulo.launch.preparing import cluster_in, explaining_full_disk, prepared
from okulo.launch.single import dry_run
from okulo.storage import folder
from okulo.storage.folder import PathLike
from okulo.storage.run_progress import progress_of
from okulo.storage.summary import Run, summarize
from okulo.training.progress import display

MOST_RUNS = 10_000
_LONGEST_VALUE = 40


@numpy_state_kept()
def sweep(
    methods: str | MethodSpec | Sequence[str | MethodSpec],
    envs: str | Sequence[str],
    *,
    out: PathLike,
    seeds: int | Sequence[int] = (0,),
    vary: Mapping[str, Sequence[Any]] | None = None,
    preset: str | None = None,
    config: PathLike | None = None,
    wrappers: Sequence[EnvWrapper] = (),
    progress: bool = True,
    accept_changes: bool = False,
    **settings: Any,
) -> list[Run]:
    """Train every combination side by side. Repeated, it skips the finished runs and resumes the others.

    Every run is checked before the first starts. One that fails later leaves the others to finish, and its
    error is raised then. The arguments that are not listed here are those of `train`.

    Args:
        methods: One or several.
        envs: Their ids. `atari100k` stands for the 26 games of that benchmark.
        out: The folder for all runs. `okulo.report` takes it as it is.
        seeds: Each combination runs with each of them.
        vary: Values to try, such as `{"lr": [1e-3, 3e-4]}`. Several settings are crossed.
        settings: Any flag of `okulo train`. It goes to those of the methods that have it.
    """
    cluster = cluster_in(settings)
    specs = [find_method(x) for x in ([methods] if isinstance(methods, str | MethodSpec) else methods)]
    ids = [envs] if isinstance(envs, str) else list(envs)
    varied = _checked(specs, ids, settings, vary or {})
    ids = [env for name in ids for env in ENV_SETS.get(name.strip().lower(), [name])]
    all_seeds = list(dict.fromkeys(SweepSettings.of({"seeds": seeds}).seeds))
    root = Path(out).expanduser()
    if (root / folder.CONFIG).exists():
        raise UsageError(f"{root} is a run. A sweep needs a folder of its own: choose another --out.")
    cells = [(x, env, values) for x in specs for env in ids for values in _combinations(x, varied)]
    if len(cells) * len(all_seeds) > MOST_RUNS:
        raise UsageError(f"That makes {len(cells) * len(all_seeds):,} runs. A sweep takes {MOST_RUNS:,}.")

    file = None if config is None else Path(config).expanduser()
    jobs: dict[Path, Job] = {}
    for method, env, values in cells:
        own = {name: x for name, x in settings.items() if _takes(method, name)} | values
        try:
            job = plan(method, env, own, preset=preset, config_file=file, wrappers=wrappers)
            for seed in all_seeds:
                seeded = job.with_values(seed=seed, copies=1)
                path = root / _folder_name(seeded, values)
                if path in jobs and (jobs[path].config.env, jobs[path].config.method) != (
                    job.config.env,
                    method,
                ):
                    raise UsageError(f"Two runs would share {path}.")
                jobs[path] = prepared(
                    seeded, path, cluster, accept_changes, True, len(cells) * len(all_seeds)
                )
            if not path.exists():
                dry_run(jobs[path])
        except UsageError as error:
            raise UsageError(f"{method.name} on {env}: {error}") from error
    with explaining_full_disk(root):
        _run({path: job for path, job in jobs.items() if not _is_finished(path, job)}, cluster, progress)
    return [
        summarize(path, job if wrappers or job.config.method.source else None) for path, job in jobs.items()
    ]


def _takes(method: MethodSpec, name: str) -> bool:
    groups: tuple[type[Settings], ...] = (RunSettings, EnvSettings, *SUITES.values(), method.all_settings)
    return any(name in group.model_fields for group in groups)


def _checked(
    methods: list[MethodSpec], envs: list[str], settings: Mapping[str, Any], vary: Mapping[str, Sequence[Any]]
) -> dict[str, list[Any]]:
    if not (methods and envs and all(isinstance(x, str) for x in envs)):
        raise UsageError("A sweep needs at least one method, and the id of at least one env.")
    varied = {}
    for key, values in vary.items():
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise UsageError(f"--vary {key} needs a list of values, as in: --vary lr 1e-3 3e-4")
        if (name := name_of(key)) in settings:
            raise UsageError(f"{flag(name)} is both given and varied. Leave one out.")
        varied[name] = list(values)
    for name in (*settings, *varied):
        if name in ("seed", "copies"):
            raise UsageError(f"A sweep takes --seeds, and no {flag(name)}.")
        if not any(_takes(method, name) for method in methods):
            check_names(methods[0], {name: None}, {})
    return varied


def _combinations(method: MethodSpec, varied: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    own = {name: values for name, values in varied.items() if _takes(method, name)}
    return [dict(zip(own, values, strict=True)) for values in itertools.product(*own.values())]


def _folder_name(job: Job, varied: Mapping[str, Any]) -> str:
    """It has the values as they were read, so that `1e-3` and `0.001` find the same run."""
    stem, _, seed = folder.default_path(job.config).name.rpartition("-")
    values = job.config.values()
    words = []
    for name in sorted(varied):
        text = str(values.get(name))
        word = re.sub(r"[^a-z0-9.+-]+", "_", text.lower()).strip("_")
        is_ambiguous = len(word) > _LONGEST_VALUE or not re.fullmatch(r"True|False|[\[\], :a-z0-9.+-]*", text)
        checksum = f"_{zlib.crc32(os.fsencode(text)):08x}" * is_ambiguous
        words.append(f"{name}={word[:_LONGEST_VALUE]}{checksum}")
    return "-".join([stem, *words, seed])


def _is_finished(path: Path, job: Job) -> bool:
    if not (path / folder.CONFIG).is_file() or not ((saved := progress_of(path)) and saved.is_over):
        return False
    before = folder.read_config(path)
    ends = [(x.run.steps, x.run.target_score, x.stops) for x in (before, job.config)]
    return ends[0] == ends[1]


def _run(jobs: Mapping[Path, Job], cluster: ClusterSettings, progress: bool) -> None:
    if not jobs:
        return
    stop = Stop()
    widest = max(job.config.run.workers * job.config.run.threads for job in jobs.values())
    executor = (
        RayExecutor(cluster, stop) if cluster.ray else LocalExecutor(max(1, machine.cores() // widest), stop)
    )
    with contextlib.closing(executor), stop.on_signals(), display(progress) as report:
        placed = {x.name: (executor.placed(job, index), x) for index, (x, job) in enumerate(jobs.items())}
        errors = dict(zip(placed, executor.run_all(placed, report, tolerant=True), strict=True))
    if stop:
        raise Interrupted("Stopped after a checkpoint of each run. To go on, repeat the sweep.", stop.signal)
    if failed := [f"  {name}: {error}" for name, error in errors.items() if error]:
        heading = f"{len(failed)} of {len(jobs)} runs failed, and the others have finished:"
        raise OkuloError("\n".join([heading, *failed]))
