"""Settings that every method has: the run's and the environment's."""

import itertools
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from okulo.core.settings.base import Settings, setting
from okulo.core.settings.values import (
    AnyCase,
    CheckpointName,
    Count,
    Keywords,
    Names,
    Number,
    NumberOrNone,
    Numbers,
    RunPath,
    Seeds,
    Switch,
    name_of,
    parse_count,
    parse_list,
)
from okulo.core.settings.wrappers import WrapperNames

MAX_LEVEL = 2**31 - 1
ENDLESS_STEPS = 30_000
"""Where evaluation cuts the episodes of an env that has no time limit."""
_BARS = "bars that cross each frame at a random place: none, horizontal, vertical or both"
USUAL_EPSILON = 0.001
_EPSILON = "chance of a random action in an evaluation at temperature 0"
Epsilon = Annotated[Annotated[Number, Field(ge=0, le=1)] | Literal["auto"], AnyCase]
BarKind = Literal["none", "horizontal", "vertical", "both"]
OtherBars = Annotated[Literal[BarKind, ""], AnyCase]
Label = Annotated[
    str,
    BeforeValidator(lambda x: " ".join(x.split()) if isinstance(x, str) else x),
    Field(max_length=60),
]
Loggers = Annotated[tuple[Annotated[Literal["wandb", "mlflow"], AnyCase], ...], BeforeValidator(parse_list)]
_ALL = BeforeValidator(lambda x: 0 if isinstance(x, str) and x.strip().lower() == "all" else x)


def _parse_changes(tables: Any) -> list[dict[str, Any]]:
    if not (isinstance(tables, list | tuple) and all(isinstance(x, dict) for x in tables)):
        raise ValueError("must be a list of tables, each written under [[changes]]")
    changes = [{name_of(str(key)): value for key, value in table.items()} for table in tables]
    if list(map(len, changes)) != list(map(len, tables)):
        raise ValueError("must not set a name twice in one table")
    steps = [parse_count(change.get("step", 0)) for change in changes]
    if any(later <= earlier for earlier, later in itertools.pairwise([0, *steps])):
        raise ValueError("must each have a step, which is above 0 and above the one before")
    return [change | {"step": step} for change, step in zip(changes, steps, strict=True)]


class RunSettings(Settings):
    """The run"""

    steps: Count = setting(100_000, "environment steps to train for, over all envs and workers", ge=1)
    seed: Count = setting(0, "seed of every random stream", ge=0)
    name: Label = setting("", "what a report calls the run's group")
    init_from: RunPath = setting(
        "", "start from the weights and normaliser of that run: RUN, or RUN@STEP", pretrained=True
    )
    copies: Count = setting(1, "independent runs side by side, with seeds from --seed up", ge=1, le=1000)
    workers: Count = setting(1, "processes that train one agent, each with its own envs", ge=1, le=1024)
    device: Annotated[str, AnyCase, Field(max_length=20)] = setting("auto", "auto, cpu, cuda, cuda:N or mps")
    threads: Count = setting(0, "torch threads in each process; 0 shares the cores out", ge=0, le=1024)
    compile: Switch = setting(
        "auto", "compile acting and the update: on, off, or auto where the run is long enough to repay it"
    )
    log_every: Count = setting(1000, "steps between rows of metrics", ge=1)
    logger: Loggers = setting((), "also log to wandb or mlflow, beside TensorBoard and metrics.jsonl")
    keep_checkpoints: Annotated[Count, _ALL] = setting(
        2, "latest checkpoints whose policies are kept; all or 0: every one", ge=0
    )
    checkpoint_every: Count = setting(20_000, "steps between checkpoints; 0: only when stopping", ge=0)
    eval_every: Count = setting(5000, "steps between evaluations; 0 turns them off", ge=0)
    eval_share: Number = setting(
        0.0,
        "skip evaluations, so that they take at most this share of training's steps; 0: skip none",
        needs=("eval_every", True),
        ge=0,
    )
    eval_env: str = setting("", "another env for the periodic evaluation", needs=("eval_every", True))
    eval_env_kwargs: Keywords = setting(
        {}, "arguments of the env in the periodic evaluation", needs=("eval_every", True)
    )
    target_score: NumberOrNone = setting(
        None, "end the run when an evaluation reaches this", needs=("eval_every", True)
    )
    eval_episodes: Count = setting(10, "episodes in each evaluation", ge=1, le=10**6)
    eval_max_steps: Count = setting(
        0,
        f"cut an evaluated episode after so many steps; 0: only if the env has no limit, at {ENDLESS_STEPS}",
        ge=0,
    )
    video_every: Count = setting(0, "steps between videos in the run's media/; 0 makes none", ge=0)
    changes: Annotated[tuple[dict[str, Any], ...], BeforeValidator(_parse_changes)] = setting(
        (), "tables that each have a step, and the settings from that step on", has_flag=False
    )
    first_format: Count = setting(2, "the format of the folder in which the run began", format_1=1, ge=1)


class EvalSettings(Settings):
    """Evaluation of a saved run"""

    episodes: Count = setting(20, "episodes for each run and seed", ge=1, le=10**6)
    seeds: Seeds = setting((0,), "each seed gives its own set of episodes", min_length=1)
    checkpoint: CheckpointName = setting("best", "best, last, or the step of one that the run has kept")
    temperature: Numbers = setting(
        (),
        "0 takes the best action; 1 samples as in training. Several are scored in turn. "
        "By default 0, and 1 for a policy gradient on an env with levels",
    )
    levels: Annotated[
        tuple[Annotated[Literal["unseen", "training"], AnyCase], ...], BeforeValidator(parse_list)
    ] = setting((), "on an env with levels: unseen, training, or by default both; the first counts")
    noop_max: Seeds = setting(
        (), "on Atari, the most idle frames at a game's start, likewise; by default the run's"
    )
    eval_epsilon: Annotated[Annotated[Number, Field(ge=0, le=1)] | Literal[""], AnyCase] = setting(
        "", f"on Atari, the {_EPSILON}; by default the run's"
    )
    agent: Annotated[str, AnyCase] = setting(
        "policy", "who plays: policy, random, or one of the method's own"
    )
    eval_max_steps: Count = setting(0, "cut an episode after this many steps; 0: as in the run", ge=0)
    env_kwargs: Keywords = setting({}, "arguments of the env, over those that the run saved")
    wrapper: WrapperNames = setting((), "wrappers of the env, in place of the run's; repeatable")
    log_info: Names = setting((), "also average this key of `info`, besides the run's; repeatable")
    bars: OtherBars = setting("", f"{_BARS}; by default the run's")


class SweepSettings(Settings):
    """The sweep"""

    seeds: Seeds = setting((0,), "each combination runs with each of these", min_length=1)


class EnvSettings(Settings):
    """The environment"""

    num_envs: Count = setting(1, "envs stepped together, in each worker", ge=1, le=65_536)
    env_processes: Count = setting(0, "processes that share the envs; 0 keeps them here", ge=0, le=1024)
    hang_seconds: Number = setting(
        600.0, "the run ends if an env process or a worker keeps it waiting for so long", ge=1, le=10**6
    )
    env_kwargs: Keywords = setting({}, "arguments of the env: name=value pairs or a JSON object")
    wrapper: WrapperNames = setting(
        (), "a Gymnasium wrapper: module:Class and its arguments as name=value; repeatable, innermost first"
    )
    action_mask: bool = setting(False, "take only the actions that the env marks as legal", of_network=True)
    log_info: Names = setting((), "log this key of `info`, as it last was in each episode; repeatable")
    from_pixels: bool = setting(False, "observe what the env renders, and nothing else", of_network=True)
    pixel_size: Count = setting(
        64, "side of that picture", needs=("from_pixels", True), of_network=True, ge=8, le=512
    )
    action_repeat: Count = setting(1, "steps of the env that one step lasts", of_network=True, ge=1, le=100)
    frame_stack: Count = setting(
        1, "latest observations that the agent sees at once", of_network=True, ge=1, le=64
    )
    clip_rewards: bool = setting(False, "learn from the sign of the reward; scores stay raw")
    bars: Annotated[BarKind, AnyCase] = setting("none", f"distracting {_BARS}")


class AtariSettings(Settings):
    """Atari only"""

    sticky_actions: Number = setting(
        0.25, "chance that a frame repeats the action before; unless given, the env id's own", ge=0, le=1
    )
    frame_skip: Count = setting(4, "frames that one step lasts", ge=1, le=60)
    max_pool: bool = setting(True, "observe the brighter of a step's last two frames, against flicker")
    noop_max: Count = setting(30, "a game starts with 1 to this many idle frames; 0: none", ge=0, le=1000)
    fire_reset: bool = setting(True, "press FIRE at the start and after a lost life")
    terminal_on_life_loss: bool = setting(True, "learn as if a lost life ended the episode")
    eval_epsilon: Epsilon = setting(
        "auto", f"{_EPSILON}; auto: {USUAL_EPSILON} without sticky actions, and else 0"
    )
    screen_size: Count = setting(84, "side of the resized screen; 0 keeps the full screen", ge=0, le=512)
    grayscale: bool = setting(True, "observe grey rather than colour")

    @property
    def epsilon(self) -> float:
        """Without it or sticky actions, a greedy policy has only as many games as there are starts."""
        if self.eval_epsilon == "auto":
            return 0.0 if self.sticky_actions else USUAL_EPSILON
        return self.eval_epsilon


class LevelSettings(Settings):
    """Envs with levels only"""

    num_levels: Count = setting(200, "levels to train on; 0: all", ge=0, le=MAX_LEVEL)
    start_level: Count = setting(0, "the first of them", needs=("num_levels", True), ge=0, le=MAX_LEVEL)

    @model_validator(mode="after")
    def _levels_exist(self) -> Self:
        if self.start_level + self.num_levels > MAX_LEVEL:
            raise ValueError(f"--start-level and --num-levels may add up to at most {MAX_LEVEL:,}.")
        return self


class ProcgenSettings(LevelSettings):
    """Procgen only"""

    difficulty: Annotated[Literal["easy", "hard", "extreme", "memory", "exploration"], AnyCase] = setting(
        "easy", "easy or hard; some games also have extreme, memory or exploration"
    )
    bootstrap_time_limit: bool = setting(False, "the time limit cuts an episode; off: ends it, as published")

    def why_idle(self, name: str) -> str | None:
        if name in LevelSettings.model_fields and self.difficulty == "exploration":
            return "with --difficulty exploration, which trains on one fixed level"
        return super().why_idle(name)
