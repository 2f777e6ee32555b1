"""`load` and `evaluate`: use a run that is saved, without writing to it."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium

from okulo.config import parts, trust
from okulo.config.job import Job, check_wrappers, find_game
from okulo.config.run_config import Config
from okulo.config.wrappers import with_named
from okulo.core import devices, machine, seeding
from okulo.core.errors import UsageError, warn
from okulo.core.evaluator import EvalSpec
from okulo.core.policy import Policy
from okulo.core.settings.run import EvalSettings
from okulo.core.spec import MethodSpec, resolve
from okulo.core.trainer import CustomEncoder
from okulo.envs import atari, statistics
from okulo.envs.layers import EnvFactory, EnvWrapper, GymEnv
from okulo.envs.source import EnvSource
from okulo.envs.streams import numpy_state_kept
from okulo.evaluation import scoring, variants
from okulo.evaluation import video as videos
from okulo.evaluation.request import EvalRequest, check_fits, check_names, options_of
from okulo.evaluation.scoring import EvalCase, Evaluation
from okulo.storage import checkpoints, folder, identity, loading
from okulo.storage.folder import PathLike
from okulo.storage.outputs import footage_of
from okulo.storage.summary import job_of


def load(
    run: PathLike,
    checkpoint: int | str = "best",
    *,
    device: str = "cpu",
    encoder: CustomEncoder | None = None,
    env: GymEnv | None = None,
    method: str | MethodSpec | None = None,
) -> Policy:
    """A run's policy. It needs no env, and runs no code from the folder.

    If it trained behind Gymnasium's NormalizeObservation, it does that wrapper's work itself.

    Args:
        run: The run's folder.
        checkpoint: `best` by periodic evaluation, `last`, or the step of one that the run has kept.
            Without any evaluation, the best is the last.
        device: Where the policy is to run.
        encoder: The encoder that the run was given from Python, if any. The weights come from the run.
        env: An env behind the run's wrappers. They get the statistics of training, frozen, and the policy
            takes the observations as this env gives them.
        method: The run's own method, if it is yours and the run cannot find it: `module:NAME`, or its spec.
    """
    name_method(run, method)
    policy = stored_policy(run, checkpoint, device, encoder)
    of_wrappers = policy.wrapper_statistics
    if env is not None:
        if not isinstance(env, gymnasium.Env):
            raise UsageError(f"env must be the Gymnasium env that you will play; got {type(env).__name__}.")
        statistics.freeze_in(env, of_wrappers)
    elif normalizer := statistics.normalizer_of(of_wrappers):
        policy.wrapper_normalizer = normalizer
    elif of_wrappers.get("shaping"):
        raise UsageError(
            f"The policy needs the statistics that the wrapper {of_wrappers['shaping'][0]} gathered in "
            "training. Make your env with the run's wrappers, and call okulo.load(run, env=env) to put them "
            "there."
        )
    return policy


def stored_policy(
    run: PathLike, checkpoint: int | str = "best", device: str = "cpu", encoder: CustomEncoder | None = None
) -> Policy:
    """As it was trained: it takes the observations that the run's wrappers give."""
    path, config = folder.single(run)
    which = EvalSettings.of({"checkpoint": checkpoint}).checkpoint
    return policy_of(path, config, which, device, _encoder(encoder, job_of(run)))[0]


@numpy_state_kept()
def evaluate(
    run: PathLike | Sequence[PathLike],
    episodes: int = 20,
    *,
    seeds: Sequence[int] = (0,),
    checkpoint: int | str = "best",
    temperature: float | Sequence[float] = (),
    levels: str | Sequence[str] = (),
    noop_max: int | Sequence[int] = (),
    eval_epsilon: float | None = None,
    agent: str = "policy",
    eval_max_steps: int = 0,
    bars: str | None = None,
    method: str | MethodSpec | None = None,
    env: PathLike | EnvFactory | None = None,
    env_kwargs: dict[str, Any] | None = None,
    wrappers: Sequence[EnvWrapper] = (),
    wrapper: str | Sequence[str] = (),
    log_info: str | Sequence[str] = (),
    encoder: CustomEncoder | None = None,
    video: PathLike | None = None,
    render: bool = False,
    device: str = "cpu",
    **options: Any,
) -> Evaluation:
    """Score a run on fresh episodes: none that it trained on, or chose its best checkpoint by.

    Args:
        run: A run's folder, or several. A folder of copies stands for all of them, and a
            population's for its best member. Runs of different envs have `parts`, but no common `mean`.
        episodes: Episodes for each run and seed.
        seeds: Each gives its own set of episodes.
        checkpoint: `best`, `last`, or the step of one that the run has kept.
        temperature: 0 takes the best action; 1 samples as in training. Several are scored in turn.
            By default 0, and 1 for a policy gradient on an env with levels.
        levels: On such an env, `unseen` or `training`. By default both, as `parts`; the first counts.
        noop_max: On Atari, the most idle frames at a game's start, or several. By default the run's.
        eval_epsilon: On Atari, the chance of a random action at temperature 0. By default the run's.
        agent: Who plays: `policy`, `random`, or one of the method's own, such as `planner`.
        eval_max_steps: Cut an episode after this many steps. 0 keeps the run's own limit.
        bars: Other distractors than the run's: `none`, `horizontal`, `vertical` or `both`.
        method: The run's own method, if it is yours and the run cannot find it: `module:NAME`, or its spec.
        env: Another env with the same observations and actions, or the factory that the run was given.
        env_kwargs: Arguments of the env, over those that the run saved.
        wrappers: The wrappers that the run was given, as far as they change observations or actions.
        wrapper: Wrappers by name, as `module:Class name=value`, in place of those that the run names.
        log_info: Keys of `info` to average, besides the run's. Each becomes the measure `info/KEY`.
        encoder: The encoder that the run was given.
        video: An .mp4 or .gif file for a video of the first run.
        render: Show the first run in a window.
        device: Where the policy is to run.
        options: Those of the run's method, which `okulo eval --help` lists: `task`, `tasks`, `labels`,
            `round` and so on.
    """
    given = {"episodes": episodes, "seeds": seeds, "checkpoint": checkpoint, "temperature": temperature}
    given |= {"env_kwargs": env_kwargs or {}, "eval_max_steps": eval_max_steps, "bars": bars or ""}
    given |= {
        "noop_max": noop_max,
        "agent": agent,
        "levels": levels,
        "wrapper": wrapper,
        "log_info": log_info,
    }
    settings = EvalSettings.of(given | {"eval_epsilon": "" if eval_epsilon is None else eval_epsilon})
    options = {name: value for name, value in options.items() if value is not None}
    arguments = {"env": env, "video": video, "render": render, "wrappers": wrappers or wrapper}
    request = EvalRequest(settings, options, device, arguments)
    check_names(request)
    members = _members(run, method)
    for path, config, _ in members:
        check_fits(request, path, config)
    for own in options_of(members[0][1].method):
        if own.instead_of_play and options.keys() & own.settings.model_fields.keys():
            return resolve(own.instead_of_play)([(path, config) for path, config, _ in members], request)
    of_runs: list[list[EvalCase]] = []
    jobs = []
    if video is not None:
        footage = footage_of(config for _, config, _ in members)
        video = videos.path_of(video, [*footage, None if callable(env) else env])
    for path, config, known in members:
        policy, about = policy_of(path, config, settings.checkpoint, device, _encoder(encoder, known))
        if known and env is None and not wrappers:
            identity.check_unchanged(known)
        game = known.game if known and env is None and callable(known.game) else env
        around = known.wrappers if known and not wrappers else check_wrappers(wrappers)
        job = job_for(config, game, settings.env_kwargs, around, settings.wrapper)
        job = job.with_values(log_info=(*config.envs.log_info, *settings.log_info))
        job = job.with_values(eval_max_steps=settings.eval_max_steps or config.run.eval_max_steps)
        job = job.with_values(bars=settings.bars or config.envs.bars)
        jobs.append(job := fit(policy, job))
        evaluator = loading.evaluator(config, policy)
        eval_spec = evaluator.test(options)
        about = {"run": str(path), "env": job.config.env, **about, **eval_spec.about}
        eval_spec = replace(eval_spec, episodes=settings.episodes, about=about)
        of_runs.append(variants.of(path, job, evaluator, eval_spec, request))
    shown = of_runs[0][0]
    videos.check(shown.source, video, render)

    results = []
    with machine.torch_for_run(threads=1), contextlib.ExitStack() as stack:
        for job in jobs:
            stack.enter_context(identity.forgiving_writes(job))
        for case, seed in [(x, seed) for run in of_runs for seed in settings.seeds for x in run]:
            of_parts = case.inspect(case, fresh_seed(seed))  # first, since it may find a file damaged
            result = scoring.score(case.policy, case.source, case.eval_spec, fresh_seed(seed))
            assert result is not None
            measures = result.measures | of_parts
            about = {**case.eval_spec.about, "seed": seed, "temperature": case.eval_spec.temperature}
            about |= _protocol(case, result)
            results.append(replace(result, about=about, measures=measures))
    watch(shown.policy, shown.source, shown.eval_spec, video, render, settings.seeds[0])
    if cut := sum(result.cut for result in results):
        warn(f"{cut} episodes were cut short, so their scores are bounds. --eval-max-steps lifts the limit.")
    return scoring.pool(results, not all(_same_env(jobs[0], job, env is not None) for job in jobs))


def _protocol(case: EvalCase, result: Evaluation) -> dict[str, str]:
    source = case.source
    if not source.atari:
        return {}
    kwargs = getattr(source.game, "kwargs", {}) | source.settings.env_kwargs
    cut_at = max(result.lengths)
    epsilon = scoring.epsilon_of(source, case.eval_spec)
    return {"protocol": atari.protocol(source.atari, kwargs, epsilon, cut_at if result.cut else 0)}


def _same_env(one: Job, other: Job, is_given: bool) -> bool:
    """Whether their scores mean the same. An env that `is_given` takes the place of each run's own."""

    def terms(config: Config) -> tuple[object, ...]:
        own = ("" if is_given else config.env, config.envs.env_kwargs, config.method.acts)
        return *own, config.atari and config.atari.sticky_actions, dict(config.suite or {}).get("difficulty")

    changed = [] if is_given else parts.differing(one.config.parts, other.config.parts)
    has_wrappers = bool(one.wrappers or other.wrappers)  # the probe played behind them
    of_env = [
        x
        for x in changed
        if x.startswith(("env ", "footage")) and not (has_wrappers and x == parts.BEHAVIOUR)
    ]
    return terms(one.config) == terms(other.config) and not of_env


def fit(policy: Policy, job: Job) -> Job:
    """The job with the statistics of the policy's wrappers. Refuses an env that the policy cannot play."""
    job = replace(job, statistics=policy.wrapper_statistics)
    found = job.source.spaces()
    if not job.config.method.acts:
        policy.spaces = found  # one that only watches takes any
    elif found != policy.spaces:
        raise UsageError(f"The policy is for {policy.spaces}, but {job.config.env} has {found}.")
    return job


def watch(
    policy: Policy, source: EnvSource, eval_spec: EvalSpec, video: Path | None, render: bool, seed: int = 0
) -> None:
    with machine.torch_for_run(threads=1):
        if video is not None:
            videos.record(policy, source, video, eval_spec, fresh_seed(seed))
        if render:
            videos.show(policy, source, eval_spec, fresh_seed(seed))


def name_method(run: PathLike, method: str | MethodSpec | None) -> None:
    """A `Run` remembers the spec that it was trained with, which may not be the latest of its name."""
    known = job_of(run)
    folder.name_method(run, known.config.method if known and method is None else method)


def _encoder(given: CustomEncoder | None, known: Job | None) -> CustomEncoder | None:
    return known.encoder if known and given is None else given


def fresh_seed(seed: int) -> int:
    return seeding.derive(seed, "test")


def _members(
    runs: PathLike | Sequence[PathLike], method: str | MethodSpec | None
) -> list[tuple[Path, Config, Job | None]]:
    members = []
    for run in [runs] if isinstance(runs, str | os.PathLike) else runs:
        name_method(run, method)
        config = folder.read_config(path := Path(run).expanduser())
        paths = folder.copy_paths(path, config).values() if config.run.copies > 1 else [path]
        members += [(*folder.single(member), job_of(run)) for member in paths]
    if not members:
        raise UsageError("Name at least one run.")
    return members


def policy_of(
    path: Path, config: Config, which: int | str, device: str, encoder: CustomEncoder | None
) -> tuple[Policy, dict[str, Any]]:
    device = devices.find_device(device)
    if identity.has_other_method_code(config):
        warn(f"The code of {config.method.name} has changed since {path} was trained. Today's code is used.")
    policy, about = loading.load_policy(config, checkpoints.required(path, which), which, encoder)
    return policy.to(device), about


def job_for(
    config: Config,
    env: PathLike | EnvFactory | None,
    env_kwargs: dict[str, Any],
    wrappers: Sequence[EnvWrapper],
    wrapper: Sequence[str] = (),
) -> Job:
    """The env to evaluate on. `wrapper` replaces the wrappers that the run names."""
    if env is None and "env" in config.from_python:
        raise UsageError(
            "This run's env came from a Python factory. Give it, or an env's id, as env (--env)."
        )
    if "wrappers" in config.from_python and not wrappers:
        warn(f"Evaluating without the wrappers that the run trained with ({config.from_python['wrappers']}).")
    if env is None:
        trust.check(config.env)
    game, name = find_game(config.env if env is None else env, config.method)
    name = config.env if callable(game) else name
    trust.remember(name if isinstance(env, str) else "")
    if wrapper:
        config = config.with_values(wrapper=wrapper)
    else:
        trust.check_wrappers(config.envs.wrapper)
    job = Job(config, game, with_named(config.envs.wrapper, wrappers))
    if name != config.env or callable(game) != ("env" in config.from_python):
        job = job.on_env(game, name)
    return job.with_env_kwargs(env_kwargs)
