"""`train`, `tune` and `resume`."""

import contextlib
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from okulo.config.job import Job, ScoreCallback
from okulo.config.planning import check_flags_act, plan
from okulo.config.recorded import recorded_job
from okulo.config.run_config import MAY_DIFFER, Config, check_names
from okulo.core.callback import Callback
from okulo.core.errors import Interrupted, UsageError, warn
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
from okulo.launch.preparing import cluster_in, explaining_full_disk, prepared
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
    callbacks: Sequence[Callback] = (),
    callback: Callable[[float, int], object] | None = None,
    callback_metric: str = "",
    accept_changes: bool = False,
    **settings: Any,
) -> Run:
    """Train an agent, or go on with the run in `out` if it has the same settings and parts.

    Args:
        method: A name that `okulo list methods` shows, such as `ppo`. Or your own: its `module:NAME`, or
            its `okulo.core.MethodSpec`.
        env: A Gymnasium id, `module:Id`, a function that makes one env, or a VectorEnv. Its rewards are
            the score. For a method that only watches, also a video file or a folder of pictures and videos.
        out: The run's folder. By default `runs/METHOD-ENV-sSEED`.
        preset: A named group of settings, such as `paper`.
        config: A TOML file of settings. It overrides the preset.
        wrappers: Gymnasium wrappers, innermost first. The agent learns from the rewards that they give,
            and scores stay those of the env beneath them.
        encoder: A built-in encoder's name; or a torch Module from inputs to [batch, features]; or a
            function from the input's shape to such a Module.
        video: An .mp4 or .gif file for a video of the trained agent.
        render: Show the agent in a window, while it trains and afterwards.
        progress: Show progress on stderr.
        callbacks: They hear of logs, evaluations and checkpoints, and may end the run.
        callback: A function that gets a value and a number after each periodic evaluation: its round's, or
            its own from 1. The run has been saved by then, so it may raise, and no call comes twice.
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
    job = _with_callbacks(_with_callback(job, callback, callback_metric), callbacks)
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
    callbacks: Sequence[Callback] = (),
    eval_env: str | None = None,
    wrapper: str | Sequence[str] | None = None,
    **changes: Any,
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
        callbacks: As for `train`.
        eval_env: The run's own, to allow importing its module.
        wrapper: The run's own, likewise.
        changes: Another `logger`, `log_info` or `keep_checkpoints`, or another value for a setting that ends
            the run early, such as `target_score="none"`, `stop_after=0` or a population's `max_seconds`.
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
    changes = {name: x for name, x in changes.items() if x is not None}
    if config.tuning and "max_seconds" in changes:
        tuning = config.tuning.of(config.tuning_values() | {"max_seconds": changes.pop("max_seconds")})
        config = replace(config, tuning=tuning)
    _check_changes(config, changes)
    others = {"steps": steps, "device": device, "threads": threads, "compile": compile}
    changes |= {name: x for name, x in (others | {"hang_seconds": hang_seconds}).items() if x is not None}
    job = _with_callbacks(recorded_job(config, env, eval_env, wrapper).with_values(**changes), callbacks)
    check_flags_act(job.config, changes)
    cluster = cluster_in({"ray": ray, "ray_cpus": ray_cpus, "ray_gpus": ray_gpus})
    job = prepared(job, path, cluster, accept_changes, rereads_pretrained=False)
    return _carry_out(job, path, cluster, progress)


def _check_changes(config: Config, changes: dict[str, Any]) -> None:
    check_names(config.method, changes, {})
    for key in changes.keys() - {*config.agent.having("stops"), *MAY_DIFFER}:
        raise UsageError(f"{flag(key)} cannot change when a run goes on.")
    for key, value in config.stops.items():
        if key not in changes:
            warn(f"This run ends early, by {flag(key)} {value}. To go further, add {flag(key)} 0.")
    if (target := config.run.target_score) is not None and "target_score" not in changes:
        warn(f"This run ends at --target-score {target:g}. To go further, add --target-score none.")


def _with_callbacks(job: Job, callbacks: Sequence[Callback]) -> Job:
    if not isinstance(callbacks, Sequence) or not all(isinstance(x, Callback) for x in callbacks):
        raise UsageError("callbacks must be a list of instances of okulo.Callback.")
    if callbacks and job.config.jobs > 1:
        raise UsageError("Callbacks run in this process, so they need one run: no copies, and no population.")
    return replace(job, callbacks=tuple(callbacks))


def _with_callback(job: Job, callback: Callable[[float, int], object] | None, metric: str) -> Job:
    if callback is None:
        if metric:
            raise UsageError("callback_metric has no effect without a callback.")
        return job
    if not callable(callback):
        raise UsageError(f"The callback must be a function; got {type(callback).__name__}.")
    if job.config.run.copies > 1 or not job.config.run.eval_every:
        raise UsageError("A callback needs one copy, and evaluations: leave out copies and eval_every=0.")
    return replace(job, callback=ScoreCallback(callback, str(metric).strip().removeprefix("eval/")))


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
    cluster = cluster_in(settings)
    file = None if config is None else Path(config).expanduser()
    options: dict[str, Any] = {
        "preset": preset,
        "config_file": file,
        "wrappers": wrappers,
        "encoder": encoder,
    }
    return plan(method, env, settings, **options, tunes=tunes), cluster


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
    job = prepared(job, path, cluster, accept_changes, rereads_pretrained=True)
    run = _carry_out(replace(job, shows_training=render and job.config.jobs == 1), path, cluster, progress)
    if (file or render) and not distributed.is_follower():
        policy = saved.stored_policy(run.copies[0] if run.copies else run)
        eval_spec = scoring.settled(loading.evaluator(job.config, policy).test({}), job.config)
        saved.watch(policy, saved.fit(policy, job).source.on_all_levels(), eval_spec, file, render)
    return run


def _carry_out(job: Job, path: Path, cluster: ClusterSettings, progress: bool) -> Run:
    stop = Stop()
    with contextlib.ExitStack() as stack:
        stack.enter_context(explaining_full_disk(path))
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
    return summarize(
        path, replace(job, callbacks=()) if job.config.from_python or job.config.method.source else None
    )
