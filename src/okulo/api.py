"""`train`, `tune` and `resume`."""

import contextlib
import errno
import os
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from okulo.config import trust
from okulo.config.job import Callback, Job, find_game
from okulo.config.planning import check_flags_act, plan
from okulo.config.run_config import check_names
from okulo.core.errors import Interrupted, OkuloError, UsageError, warn
from okulo.core.registry import FROM_PYTHON
from okulo.core.settings.base import flag
from okulo.core.settings.tuning import ClusterSettings
from okulo.core.signals import Stop
from okulo.core.spec import MethodSpec
from okulo.core.trainer import CustomEncoder
from okulo.envs.layers import EnvFactory, EnvWrapper
from okulo.envs.streams import numpy_state_kept
from okulo.evaluation import saved, scoring
from okulo.evaluation import video as videos
from okulo.launch import distributed
from okulo.launch.cluster import RayExecutor
from okulo.launch.copies import launch_copies
from okulo.launch.executors import LocalExecutor, at_once
from okulo.launch.placing import fit_machine
from okulo.launch.single import launch
from okulo.storage import folder, identity, loading
from okulo.storage.folder import PathLike
from okulo.storage.outputs import footage_of
from okulo.storage.summary import Run, summarize
from okulo.training.progress import display


@numpy_state_kept()
def train(
    method: str | MethodSpec,
    env: PathLike | EnvFactory,
    *,
    out: PathLike | None = None,
    preset: str | None = None,
    config: PathLike | None = None,
    wrappers: Sequence[EnvWrapper] = (),
    encoder: CustomEncoder | str | None = None,
    video: PathLike | None = None,
    render: bool = False,
    progress: bool = True,
    callback: Callable[[float, int], object] | None = None,
    callback_metric: str = "",
    accept_changes: bool = False,
    **settings: Any,
) -> Run:
    """Train an agent, or go on with the run in `out` if it has the same settings and parts.

    Args:
        method: A name that `okulo list methods` shows, such as `ppo`. Or your own: its `module:NAME`, or
            its `okulo.core.MethodSpec`.
        env: A Gymnasium id, `module:Id`, or a function that makes one env. Its rewards are the score.
            For a method that only watches, also a video file or a folder of pictures and videos.
        out: The run's folder. By default `runs/METHOD-ENV-sSEED`.
        preset: A named group of settings, such as `paper`.
        config: A TOML file of settings. It overrides the preset.
        wrappers: Gymnasium wrappers, innermost first. The agent learns from the rewards that they give,
            and scores stay those of the env beneath them.
        encoder: A built-in encoder's name; or a torch Module from inputs to [batch, features]; or a
            function from the input's shape to such a Module.
        video: An .mp4 or .gif file for a video of the trained agent.
        render: Show the trained agent in a window.
        progress: Show progress on stderr.
        callback: Gets a value and a number after each periodic evaluation: its round's, or its own from 1.
            The run has been saved by then, so it may raise to stop it, and no call comes twice.
        callback_metric: Which value: a name that `metrics.jsonl` has under `eval/`. By default, the one that
            picks the best checkpoint.
        accept_changes: Go on although the env, a wrapper, the encoder, the footage or pretrained weights have
            changed, as after mending a crash. The run records it.
        settings: Any flag of `okulo train METHOD`, with underscores: `steps=100_000, lr=1e-3`.

    Raises:
        UsageError: The request was refused, and nothing was changed.
        EnvError: The env failed. The checkpoints are from before.
        Interrupted: Ctrl-C or SIGTERM stopped the run, after a checkpoint.
    """
    job, cluster = _planned(method, env, preset, config, wrappers, encoder, settings, tunes=False)
    job = _with_callback(job, callback, callback_metric)
    return _start(job, cluster, out, video, render, progress, accept_changes)


@numpy_state_kept()
def tune(
    method: str | MethodSpec,
    env: str | EnvFactory,
    *,
    space: PathLike | Mapping[str, Mapping[str, Any]] | None = None,
    out: PathLike | None = None,
    preset: str | None = None,
    config: PathLike | None = None,
    wrappers: Sequence[EnvWrapper] = (),
    encoder: CustomEncoder | str | None = None,
    video: PathLike | None = None,
    render: bool = False,
    progress: bool = True,
    accept_changes: bool = False,
    **settings: Any,
) -> Run:
    """Train a population whose worst members copy the best and try new settings, or go on with one.

    The result stands for the best member. The arguments that are not listed here are those of `train`.

    Args:
        method: Any that trains a policy.
        space: A TOML file, or a dict such as `{"lr": {"low": 1e-4, "high": 1e-2, "log": True},
            "epochs": {"choices": [2, 4]}}`. By default the method's own.
        out: The run's folder. By default `runs/METHOD-ENV-SEARCH-sSEED`.
        settings: Any flag of `okulo tune METHOD`: `search="pbt", population=8, ready=20_000`. `steps` are
            each member's.
    """
    if space is not None:
        settings["space"] = Path(space) if isinstance(space, os.PathLike) else space
    job, cluster = _planned(method, env, preset, config, wrappers, encoder, settings, tunes=True)
    return _start(job, cluster, out, video, render, progress, accept_changes)


@numpy_state_kept()
def resume(
    run: PathLike,
    *,
    steps: int | None = None,
    device: str | None = None,
    threads: int | None = None,
    compile: str | None = None,
    hang_seconds: float | None = None,
    env: str | None = None,
    method: str | MethodSpec | None = None,
    ray: str | None = None,
    ray_cpus: int | None = None,
    ray_gpus: float | None = None,
    progress: bool = True,
    accept_changes: bool = False,
    **stops: int | None,
) -> Run:
    """Go on with a run from its last checkpoint, with the settings that it saved.

    Args:
        run: The run's folder.
        steps: A new total, to extend the run.
        device: Another device than the run's.
        threads: Another thread count. The result may then differ from an unbroken run's by rounding.
        compile: `on` or `off`, if not as the run had it. That too changes the rounding.
        hang_seconds: Another patience with env processes and workers.
        env: The run's own `module:Id`, to allow importing a module that you have not named before.
        method: Likewise the run's own `module:NAME`, or its spec.
        ray: For copies or a population, the Ray cluster to go on in. A run does not save its address.
        ray_cpus: CPUs there for each copy or member.
        ray_gpus: GPUs for each.
        progress: Show progress on stderr.
        accept_changes: Go on although the env or the footage has changed. The run records it.
        stops: Another value for a setting that ends the run early, such as `stop_after=0`.
    """
    path = Path(run).expanduser()
    folder.name_method(path, method)
    config = folder.read_config(path)
    if config.method.problem:
        raise UsageError(config.method.problem)
    if config.from_python:
        raise UsageError(
            f"{path} was trained with its {' and '.join(config.from_python)} from Python, which a run does "
            f"not store. Repeat the okulo.{'tune' if config.tuning else 'train'} call to go on."
        )
    if env is None:
        trust.check(config.env)
    game, name = find_game(env or config.env, config.method)
    if name != config.env:
        raise UsageError(f"{path} trains on {config.env}, not {name}.")
    stops = {name: x for name, x in stops.items() if x is not None}
    check_names(config.method, stops, {})
    for key in stops.keys() - set(config.agent.having("stops")):
        raise UsageError(f"{flag(key)} cannot change when a run goes on.")
    for key, value in config.stops.items():
        if key not in stops:
            warn(f"This run ends early, by {flag(key)} {value}. To go further, add {flag(key)} 0.")
    changes: dict[str, Any] = {
        "steps": steps,
        "device": device,
        "threads": threads,
        "compile": compile,
        **stops,
    }
    changes["hang_seconds"] = hang_seconds
    changes = {name: x for name, x in changes.items() if x is not None}
    job = Job(config, game).with_values(**changes)
    check_flags_act(job.config, changes)
    cluster = _cluster({"ray": ray, "ray_cpus": ray_cpus, "ray_gpus": ray_gpus})
    job = _prepared(job, path, cluster, accept_changes, rereads_pretrained=False)
    return _carry_out(job, path, cluster, progress)


def _with_callback(job: Job, callback: Callable[[float, int], object] | None, metric: str) -> Job:
    if callback is None:
        if metric:
            raise UsageError("callback_metric has no effect without a callback.")
        return job
    if not callable(callback):
        raise UsageError(f"The callback must be a function; got {type(callback).__name__}.")
    if job.config.run.copies > 1 or not job.config.run.eval_every:
        raise UsageError("A callback needs one copy, and evaluations: leave out copies and eval_every=0.")
    return replace(job, callback=Callback(callback, str(metric).strip().removeprefix("eval/")))


def _planned(
    method: str | MethodSpec,
    env: PathLike | EnvFactory,
    preset: str | None,
    config: PathLike | None,
    wrappers: Sequence[EnvWrapper],
    encoder: CustomEncoder | str | None,
    settings: dict[str, Any],
    tunes: bool,
) -> tuple[Job, ClusterSettings]:
    if isinstance(encoder, str):
        settings = settings | {"encoder": encoder}
        encoder = None
    cluster = _cluster(settings)
    file = None if config is None else Path(config).expanduser()
    options: dict[str, Any] = {
        "preset": preset,
        "config_file": file,
        "wrappers": wrappers,
        "encoder": encoder,
    }
    return plan(method, env, settings, **options, tunes=tunes), cluster


def _cluster(settings: dict[str, Any]) -> ClusterSettings:
    """Takes them out of `settings`. A run does not save them, so none can make okulo connect anywhere."""
    given = {name: x for name in ClusterSettings.model_fields if (x := settings.pop(name, None)) is not None}
    cluster = ClusterSettings.of(given)
    for name in given:
        if reason := cluster.why_idle(name):
            raise UsageError(f"{flag(name)} has no effect {reason}.")
    return cluster


def _start(
    job: Job,
    cluster: ClusterSettings,
    out: PathLike | None,
    video: PathLike | None,
    render: bool,
    progress: bool,
    accept_changes: bool,
) -> Run:
    path = folder.default_path(job.config) if out is None else Path(out).expanduser()
    file = None if video is None else videos.path_of(video, footage_of([job.config]), path)
    videos.check(job.source, file, render)
    job = _prepared(job, path, cluster, accept_changes, rereads_pretrained=True)
    run = _carry_out(job, path, cluster, progress)
    if (file or render) and not distributed.is_follower():
        policy = saved.stored_policy(run.copies[0] if run.copies else run)
        eval_spec = scoring.settled(loading.evaluator(job.config, policy).test({}), job.config)
        saved.watch(policy, saved.fit(policy, job).source.on_all_levels(), eval_spec, file, render)
    return run


def _prepared(
    job: Job, path: Path, cluster: ClusterSettings, accept_changes: bool, rereads_pretrained: bool
) -> Job:
    """The job as it is to go on in that folder and on this machine, unless either refuses it."""
    before = folder.read_config(path) if (path / folder.CONFIG).is_file() else None
    if before:
        job = replace(job, config=job.config.continuing(before))
    job = identity.identified(fit_machine(job, path, cluster), before, rereads_pretrained)
    if not accept_changes:
        folder.check_parts(path, job.config)
    return job


@contextlib.contextmanager
def _explaining_full_disk(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OkuloError(
            f"Cannot write to {path}: {error.strerror}. Its checkpoints are whole. Make room and repeat this."
        ) from error


def _carry_out(job: Job, path: Path, cluster: ClusterSettings, progress: bool) -> Run:
    if job.config.run.video_every:
        job.source.for_video(seed=0).close()
    trust.remember(job.config.env)
    trust.remember(job.config.method.source)
    stop = Stop()
    with contextlib.ExitStack() as stack:
        stack.enter_context(_explaining_full_disk(path))
        stack.enter_context(identity.forgiving_writes(job))
        executor = None
        if job.config.jobs > 1:  # before the signals are taken, since Ray sets its own handlers
            executor = RayExecutor(cluster, stop) if cluster.ray else LocalExecutor(at_once(job.config), stop)
            stack.callback(executor.close)
        stack.enter_context(stop.on_signals())
        report = stack.enter_context(display(progress and not distributed.is_follower()))
        if executor and job.config.tuning:
            from okulo.tuning.population import (
                launch_population,  # only a population pays for importing SciPy
            )

            signal = launch_population(job, path, executor, report, stop)
        else:
            signal = (
                launch_copies(job, path, executor, report, stop)
                if executor
                else launch(job, path, report, stop)
            )
    if signal:
        given = cluster.model_dump(exclude_defaults=True).items()
        flags = "".join(f" {flag(name)} {shlex.quote(str(value))}" for name, value in given)
        command = f"okulo resume {folder.quoted(path)}{flags}"
        is_from_python = job.config.from_python or job.config.method.source == FROM_PYTHON
        call = f"repeat the okulo.{'tune' if job.config.tuning else 'train'} call"
        raise Interrupted(
            f"Stopped after a checkpoint. To go on: {call if is_from_python else command}", signal
        )
    return summarize(path, job if job.config.from_python or job.config.method.source else None)
