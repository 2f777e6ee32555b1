"""Job: a run's config, and the code that goes with it."""

import math
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium
from gymnasium.envs.registration import EnvSpec

from okulo.config.run_config import Config
from okulo.core.callback import Callback
from okulo.core.errors import UsageError
from okulo.core.settings.base import flag
from okulo.core.settings.run import LevelSettings
from okulo.core.spec import MethodSpec
from okulo.envs import registry, vectors
from okulo.envs.atari import is_atari
from okulo.envs.builtin import PROCGEN
from okulo.envs.footage import Footage
from okulo.envs.layers import EnvFactory, EnvWrapper
from okulo.envs.source import EnvSource, Game
from okulo.envs.statistics import Gatherers, Statistics

if TYPE_CHECKING:
    from okulo.core.trainer import CustomEncoder

_ATARI_SPACE_KWARGS = ("obs_type", "full_action_space")
_PATH = re.compile(r"^[./~]|/$|\.\w{2,4}$")  # what no env's id looks like


class ScoreCallback(NamedTuple):
    """`function(value, number)` hears of `metric` after each evaluation."""

    function: Callable[[float, int], object]
    metric: str


@dataclass(frozen=True)
class TrainBudget:
    """A part of a run, after which the loop saves and returns. It ends at whichever total comes first."""

    steps: float = math.inf
    seconds: float = math.inf
    episodes: int = 0
    """How many of the latest training episodes to remember."""
    start: int = 0
    """The step at which this part begins."""
    branch: int = 0
    """A run that is a copy of another gets new random streams from this, once."""

    def is_done(self, steps: int, seconds: float) -> bool:
        return steps >= self.steps or seconds >= self.seconds


@dataclass(frozen=True)
class Job:
    """A config, and the code that goes with it."""

    config: Config
    game: Game
    wrappers: Sequence[EnvWrapper] = ()
    encoder: "CustomEncoder | None" = None
    callback: ScoreCallback | None = None
    callbacks: Sequence[Callback] = ()
    eval_game: Game | None = None
    """For the periodic evaluation, if that has another env."""
    shows_training: bool = False
    given: frozenset[str] = frozenset()
    """The settings that the user chose, as against those that a default did."""
    format_1_config: Config | None = None
    """What its command gave in format 1."""
    budget: TrainBudget | None = None
    device_share: float = 1.0
    gatherers: Gatherers = field(default_factory=Gatherers)
    statistics: Statistics = field(default_factory=dict)
    """To evaluate a saved policy: those of the wrappers that it trained behind."""

    @property
    def source(self) -> EnvSource:
        config = self.config
        shared = {name: getattr(config.agent, name) for name in config.agent.having("of_env")}
        return EnvSource(
            name=config.env,
            game=self.game,
            settings=config.envs,
            atari=config.atari,
            wrappers=self.wrappers,
            eval_max_steps=config.run.eval_max_steps,
            labelled=config.method.needs_propositions,
            side=shared.get("screen_size", 0),
            levels=config.levels,
            centres_actions=config.run.first_format > 1,
            gatherers=self.gatherers,
            statistics=self.statistics,
        )

    def with_values(self, **changes: Any) -> "Job":
        return replace(self, config=self.config.with_values(**changes))

    def on_env(self, game: Game, name: str) -> "Job":
        """On another env. That keeps the run's preprocessing and levels, but not its arguments."""
        config = self.config
        suite, own = suite_of(game)
        kwargs = config.envs.env_kwargs
        kept = {key: kwargs[key] for key in _ATARI_SPACE_KWARGS if key in kwargs and suite == "atari"}
        changes = (dict(config.atari or {}) if suite == "atari" else {}) | own | {"env_kwargs": kept}
        changes |= {name: value for name, value in config.levels or () if name in own}
        other = Config.of(config.method, name, replace(config, suite=None).values() | changes, suite=suite)
        return replace(
            self, game=game, config=replace(other, from_python=config.from_python, parts=config.parts)
        )

    def with_env_kwargs(self, kwargs: dict[str, Any]) -> "Job":
        job = self.with_values(env_kwargs=self.config.envs.env_kwargs | kwargs) if kwargs else self
        check_env_kwargs(job.config)
        return job

    def for_validation(self) -> "Job":
        """The job whose env the periodic evaluation plays."""
        settings = self.config.run
        job = self.on_env(self.eval_game, settings.eval_env) if self.eval_game else self
        return job.with_env_kwargs(settings.eval_env_kwargs)


def find_game(env: str | os.PathLike[str] | EnvFactory, method: MethodSpec) -> tuple[Game, str]:
    """The env's spec, factory or footage, and its name in the usual spelling."""
    if isinstance(env, str | os.PathLike):
        env = os.fspath(env)
        try:
            spec = registry.find(env)
        except UsageError:
            path = Path(os.path.expanduser(env))  # noqa: PTH111 (it leaves an unknown user alone)
            if not (env and os.path.exists(path)) and (method.acts or not _PATH.search(env)):  # noqa: PTH110
                raise
            if method.acts:
                raise UsageError(
                    f"{method.name} needs an env to act in, and {env} is a file or folder."
                ) from None
            return Footage(path.resolve()), str(path.resolve())
        module = env.strip().rpartition(":")[0]
        return spec, f"{module}:{spec.id}" if module else spec.id
    if isinstance(env, gymnasium.vector.VectorEnv):
        return vectors.factory_of(env), "the env"
    if not callable(env):
        raise UsageError(
            f"The env must be an id or a function that makes one, not an instance of {type(env).__name__}: "
            "training and evaluation each need their own. Pass `lambda: MyEnv()`."
        )
    return env, "the env"


def check_wrappers(wrappers: Sequence[EnvWrapper]) -> tuple[EnvWrapper, ...]:
    if not isinstance(wrappers, Sequence) or not all(map(callable, wrappers)):
        raise UsageError("wrappers must be a list of functions or classes that each take an env.")
    return tuple(wrappers)


def suite_of(game: Game) -> tuple[str, dict[str, Any]]:
    """The env's suite, if any, and the settings of that suite that its id brings."""
    if not isinstance(game, EnvSpec):
        return "", {}
    if is_atari(game):
        return "atari", {"sticky_actions": game.kwargs.get("repeat_action_probability", 0.25)}
    if not LevelSettings.model_fields.keys() <= game.kwargs.keys():
        return "", {}
    levels = {name: game.kwargs[name] for name in LevelSettings.model_fields}
    return ("procgen", levels | {"difficulty": "easy"}) if game.entry_point == PROCGEN else ("levels", levels)


def check_env_kwargs(config: Config) -> None:
    for name in config.envs.env_kwargs.keys() & dict(config.levels or {}).keys():
        raise UsageError(
            f"{name} is a setting of the run, and no argument of the env. Train with {flag(name)}."
        )
