"""From what the user asked for to a job: settings resolved, and the env known to fit."""

import functools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from gymnasium.envs.registration import EnvSpec

from okulo.config import migration, presets, searches
from okulo.config.run_config import Config, check_names, groups_of, read_settings
from okulo.core.errors import UsageError
from okulo.core.registry import MethodSpec, find_method
from okulo.core.settings.base import Settings, flag
from okulo.core.settings.run import AtariSettings, LevelSettings, ProcgenSettings
from okulo.core.settings.tuning import TuneSettings
from okulo.envs import registry
from okulo.envs.atari import is_atari
from okulo.envs.builtin import PROCGEN
from okulo.envs.footage import Footage
from okulo.envs.layers import EnvFactory, EnvWrapper
from okulo.envs.source import EnvSource, Game
from okulo.envs.statistics import Gatherers, Statistics

if TYPE_CHECKING:
    from okulo.core.trainer import CustomEncoder
    from okulo.training.budget import TrainBudget

_PATH = re.compile(r"^[./~]|/$|\.\w{2,4}$")  # what no env's id looks like
# The groups of settings that only some envs have: a setting that marks such an env, and words for the others.
_PROTOCOLS: dict[type[Settings], tuple[str, str, str]] = {
    AtariSettings: ("sticky_actions", "Atari", "is not Atari"),
    LevelSettings: ("num_levels", "envs with levels", "has none"),
    ProcgenSettings: ("difficulty", "Procgen", "is not Procgen"),
}


class Callback(NamedTuple):
    """`function(value, number)` hears of `metric` after each evaluation."""

    function: Callable[[float, int], object]
    metric: str


@dataclass(frozen=True)
class Job:
    """A config, and the code that goes with it."""

    config: Config
    game: Game
    wrappers: Sequence[EnvWrapper] = ()
    encoder: "CustomEncoder | None" = None
    callback: Callback | None = None
    budget: "TrainBudget | None" = None
    gatherers: Gatherers = field(default_factory=Gatherers)
    statistics: Statistics = field(default_factory=dict)
    """To evaluate a saved policy: those of the wrappers that it trained behind."""

    @property
    def source(self) -> EnvSource:
        config = self.config
        limit, labelled = config.run.eval_max_steps, config.method.labelled
        side = getattr(config.agent, "screen_size", 0)
        return EnvSource(
            config.env,
            self.game,
            config.envs,
            config.atari,
            self.wrappers,
            limit,
            labelled,
            side,
            config.levels,
            config.run.first_format > 1,
            self.gatherers,
            self.statistics,
        )

    def with_values(self, **changes: Any) -> "Job":
        return replace(self, config=self.config.with_values(**changes))


def plan(
    method_name: str,
    env: str | os.PathLike[str] | EnvFactory,
    flags: Mapping[str, Any],
    *,
    preset: str | None = None,
    config_file: Path | None = None,
    wrappers: Sequence[EnvWrapper] = (),
    encoder: "CustomEncoder | None" = None,
    tunes: bool = False,
) -> Job:
    """Later layers win: defaults, the env's tuned settings, the preset, the config file, the flags."""
    method = find_method(method_name)
    header, from_file, origins = read_settings(config_file) if config_file else ({}, {}, {})
    for name in migration.inherited(groups_of(method)):
        from_file.pop(name, None)
        if name in flags:
            raise UsageError(f"{name} is recorded by a run, and cannot be set.")
    origins = {name: origin for name, origin in origins.items() if name not in flags}
    given = from_file | dict(flags) | ({} if encoder is None else {"encoder": "custom"})
    check_names(method, given, origins, tunes)
    if tunes:
        searches.check_tunable(method)
    of_tuning = {name: given.pop(name) for name in TuneSettings.model_fields if name in given}
    game, name = find_game(env, method)
    wrappers = check_wrappers(wrappers)
    own = protocol_of(game)
    for key in given:
        group = next((x for x in (method.settings, *_PROTOCOLS) if key in x.model_fields), None)
        if group in _PROTOCOLS and _PROTOCOLS[group][0] not in own:
            _, kind, lack = _PROTOCOLS[group]
            raise UsageError(f"{origins.get(key, flag(key))} is for {kind} only, and {name} {lack}.")

    # Which tuned settings apply depends on what the env observes, so look at it first.
    shared = {
        key: value
        for key, value in given.items()
        if key not in method.settings.model_fields or key in AtariSettings.model_fields
    }
    draft = Config.of(method, name, own | shared, origins)
    check_env_kwargs(draft)
    spaces, identity = Job(draft, game, wrappers).source.inspect()
    name = identity if callable(env) else name
    method.check_fits(spaces.actions, name)
    tags = {"pixels" if spaces.has_images else "vectors", *(["atari"] if draft.atari else [])}
    if draft.levels and str(given.get("learner", "ppo")).strip().lower() == "ppo":
        tags.add("sampled")
    tags |= {game.id, game.id.partition("-")[0], game.namespace or ""} if isinstance(game, EnvSpec) else set()
    tags |= {f"{key}={x.strip().lower()}" for key, x in given.items() if isinstance(x, str)}
    tags |= {key for key, x in given.items() if x}
    base = (
        own | presets.tuned(method.name, tags) | (presets.named(method.name, preset, tags) if preset else {})
    )
    config = Config.of(method, name, base | given, origins)
    if not tunes:
        check_flags_act(config, flags)
    if isinstance(game, Footage):
        if recording := [name for name in ("frames", "policy") if name in flags]:
            raise UsageError(f"{flag(recording[0])} is for recording an env. Footage is used whole.")
        config = config.with_values(frames=len(game.read(Job(config, game).source.side).first), policy="")
    config = replace(config, agent=method.settled(config.agent, spaces))
    if tunes:
        written = () if "format" in header else from_file  # a run's own config has every setting
        config = replace(config, tuning=searches.settled(config, spaces, of_tuning, origins, flags, written))
        check_flags_act(config, flags)

    labels = {
        "env": "a factory" if callable(env) else "",
        "wrappers": ", ".join(map(_label, wrappers)),
        "encoder": "" if encoder is None else _label(encoder),
    }
    config = replace(config, from_python={part: label for part, label in labels.items() if label})
    return Job(config, game, wrappers, encoder)


def find_game(env: str | os.PathLike[str] | EnvFactory, method: MethodSpec) -> tuple[Game, str]:
    """The env's spec, factory or footage, and its name in the usual spelling."""
    if isinstance(env, str | os.PathLike):
        env = os.fspath(env)
        try:
            spec = registry.find(env)
        except UsageError:
            path = Path(os.path.expanduser(env))  # noqa: PTH111 (it leaves an unknown user alone)
            if not (env and os.path.exists(path)) and (method.plays or not _PATH.search(env)):  # noqa: PTH110
                raise
            if method.plays:
                raise UsageError(
                    f"{method.name} needs an env to act in, and {env} is a file or folder."
                ) from None
            return Footage(path.resolve()), str(path.resolve())
        module = env.strip().rpartition(":")[0]
        return spec, f"{module}:{spec.id}" if module else spec.id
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


def protocol_of(game: Game) -> dict[str, Any]:
    """The settings that an id brings: Atari's, or the levels that it was registered with."""
    if not isinstance(game, EnvSpec):
        return {}
    if is_atari(game):
        return {"sticky_actions": game.kwargs.get("repeat_action_probability", 0.25)}
    if not LevelSettings.model_fields.keys() <= game.kwargs.keys():
        return {}
    levels = {name: game.kwargs[name] for name in LevelSettings.model_fields}
    return levels | ({"difficulty": "easy"} if game.entry_point == PROCGEN else {})


def check_env_kwargs(config: Config) -> None:
    for name in config.envs.env_kwargs.keys() & dict(config.levels or {}).keys():
        raise UsageError(
            f"{name} is a setting of the run, and no argument of the env. Train with {flag(name)}."
        )


def check_flags_act(config: Config, flags: Mapping[str, Any]) -> None:
    """Refuse a flag that would do nothing. A config file may hold them, as every run's own does."""
    envs, space = config.envs, config.tuning.space if config.tuning else {}
    if envs.env_processes > envs.num_envs:
        raise UsageError(
            f"--env-processes {envs.env_processes} needs as many envs; --num-envs is {envs.num_envs}."
        )
    if "hang_seconds" in flags and not (envs.env_processes or config.run.workers > 1 or "RANK" in os.environ):
        raise UsageError("--hang-seconds has no effect without --env-processes or --workers.")
    if "patience" in flags and not config.run.eval_every:
        raise UsageError("--patience has no effect with --eval-every 0.")
    for name in flags:
        if reason := searches.why_idle(config, name, space) or (
            config.levels and config.levels.why_idle(name)
        ):
            raise UsageError(f"{flag(name)} has no effect {reason}.")


def _label(thing: object) -> str:
    while isinstance(thing, functools.partial):
        thing = thing.func
    return getattr(thing, "__name__", type(thing).__name__)
