"""`train` and `resume`."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from okulo.envs.player import EnvFactory, EnvWrapper
from okulo.errors import Interrupted, UsageError, warn
from okulo.interfaces.trainer import CustomEncoder
from okulo.run import assembly, checkpoints, copies, distributed, folder, machine, saved, trust
from okulo.run import video as videos
from okulo.run.config import check_names
from okulo.run.folder import PathLike
from okulo.run.job import Callback, Job, find_game, plan
from okulo.run.launch import launch
from okulo.run.progress import display
from okulo.run.signals import Stop
from okulo.run.summary import Run, summarize

_THREADS_FROM = 64 * 64  # values in a frame


def train(
    method: str,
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
    **settings: Any,
) -> Run:
    """Train an agent, or go on with the run in `out` if it has the same settings.

    Args:
        method: `ppo`, `a2c`, `reinforce`, `dqn`, `drqn`, `ddpg`, `td3`, `sac`, `ltl`, `grounder`,
            `permakey`, `transporter` or `simple`.
        env: A Gymnasium id, `module:Id`, or a function that makes one env. Its rewards are the score.
            For `permakey` and `transporter`, also a video file or a folder of pictures and videos.
        out: The run's folder. By default `runs/METHOD-ENV-sSEED`.
        preset: A named group of settings, such as `paper`.
        config: A TOML file of settings. It overrides the preset.
        wrappers: Gymnasium wrappers, innermost first. The agent learns from the rewards that they give,
            and scores stay those of the env beneath them.
        encoder: A built-in encoder's name; or a torch Module from inputs to [batch, features]; or a
            function from the input's shape to such a Module.
        video: An .mp4 or .gif file in which to film the trained agent.
        render: Show the trained agent in a window.
        progress: Show progress on stderr.
        callback: Gets a value and a number after each periodic evaluation: its round's, or its own from 1.
            The run has been saved by then, so it may raise to stop it, and no call comes twice.
        callback_metric: Which value: a name that `metrics.jsonl` has under `eval/`. By default, the one that
            picks the best checkpoint.
        settings: Any flag of `okulo train METHOD`, with underscores: `steps=100_000, lr=1e-3`.

    Raises:
        UsageError: The request was refused, and nothing was changed.
        EnvError: The env failed. The checkpoints are from before.
        Interrupted: Ctrl-C or SIGTERM stopped the run, after a checkpoint.
    """
    if isinstance(encoder, str):
        settings, encoder = settings | {"encoder": encoder}, None
    config_file = None if config is None else Path(config)
    job = plan(
        method, env, settings, preset=preset, config_file=config_file, wrappers=wrappers, encoder=encoder
    )
    job = _with_callback(job, callback, callback_metric)
    path = folder.default_path(job.config) if out is None else Path(out).expanduser()
    videos.check(job.source, None if video is None else Path(video), render)
    run = _carry_out(job, path, progress)
    if (video or render) and not distributed.is_follower():
        policy = saved.load(run.copies[0] if run.copies else run)
        trial = assembly.examiner(job.config, policy).test(())
        saved.watch(policy, job.source, replace(trial, episodes=job.config.run.eval_episodes), video, render)
    return run


def resume(
    run: PathLike,
    *,
    steps: int | None = None,
    device: str | None = None,
    threads: int | None = None,
    env: str | None = None,
    stop_after: int | None = None,
    progress: bool = True,
) -> Run:
    """Go on with a run from its last checkpoint, with the settings that it saved.

    Args:
        run: The run's folder.
        steps: A new total, to extend the run.
        device: Another device than the run's.
        threads: Another thread count. The result may then differ from an unbroken run's by rounding.
        env: The run's own `module:Id`, to allow importing a module that you have not named before.
        stop_after: For `simple`, another round to stop after; 0 for none.
        progress: Show progress on stderr.
    """
    path = Path(run).expanduser()
    config = folder.read_config(path)
    if config.from_python:
        raise UsageError(
            f"{path} was trained with its {' and '.join(config.from_python)} from Python, which a run does "
            "not store. Repeat the okulo.train call to go on."
        )
    if env is None:
        trust.check(config.env)
    game, name = find_game(env or config.env, config.method)
    if name != config.env:
        raise UsageError(f"{path} trains on {config.env}, not {name}.")
    if stop_after is not None:
        check_names(config.method, {"stop_after": stop_after}, {})
    elif last := config.values().get("stop_after"):
        warn(f"This run stops after round {last}. To go further, add --stop-after 0.")
    changes = {"steps": steps, "device": device, "threads": threads, "stop_after": stop_after}
    job = Job(config, game).with_values(**{name: x for name, x in changes.items() if x is not None})
    return _carry_out(job, path, progress)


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


def _carry_out(job: Job, path: Path, progress: bool) -> Run:
    job = _fit_machine(job, path)
    if job.config.run.video_every:
        job.source.for_filming(seed=0).close()
    trust.remember(job.config.env)
    stop = Stop()
    with stop.on_signals(), display(progress and not distributed.is_follower()) as report:
        signal = (copies.launch_copies if job.config.run.copies > 1 else launch)(job, path, report, stop)
    if signal:
        command = f"okulo resume {folder.quoted(path)}"
        how = "repeat the okulo.train call" if job.config.from_python else command
        raise Interrupted(f"Stopped after a checkpoint. To go on: {how}", signal)
    return summarize(path, job if job.config.from_python else None)


def _fit_machine(job: Job, path: Path) -> Job:
    """Settle workers, device and threads, and refuse what this machine or that folder cannot take."""
    settings = job.config.run
    if size := distributed.torchrun_size():
        if settings.copies > 1 or settings.workers not in (1, size):
            raise UsageError(
                f"torchrun started {size} workers of one agent. Leave out --workers and --copies."
            )
        job = job.with_values(workers=size)
    job = job.with_values(device=machine.find_device(settings.device))
    config, settings = job.config, job.config.run
    if settings.device == "mps" and settings.workers > 1:
        raise UsageError("torch.distributed does not support mps. Use --device cpu, or one worker.")
    before = folder.check(path, config)

    spaces = job.source.spaces()
    local_workers = int(os.environ["LOCAL_WORLD_SIZE"]) if size else settings.workers
    processes = copies.at_once(config) * local_workers
    own = next(iter(folder.copy_paths(path, config).values())) if config.run.copies > 1 else path
    trainer = assembly.trainer_type(
        config, checkpoints.newest(own, policy_only=True) if config.vision else None
    )
    needed, remedy = trainer.memory_bytes(config.agent, spaces, config.envs.num_envs)
    if processes * needed > (limit := machine.memory_bytes()):
        raise UsageError(
            f"Stored experience would need {processes * needed / 1e9:,.1f} GB of memory, and this "
            f"machine has {limit / 1e9:,.1f} GB. Lower {remedy}."
        )

    # Threads help large convolutions. Small networks gain little, and stall when a core is taken.
    is_large = any(
        part.kind == "image" and math.prod(part.shape) >= _THREADS_FROM for part in spaces.parts.values()
    )
    shared_out = machine.threads_for_each(processes) if is_large else 1
    threads = settings.threads or (before.run.threads if before else 0) or shared_out
    if before and threads != before.run.threads:
        warn(f"The run had --threads {before.run.threads}. With {threads}, results may differ by rounding.")
    return job.with_values(threads=threads)
