"""From what the user asked for to a job: settings resolved, and the env known to fit."""

import functools
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gymnasium.envs.registration import EnvSpec

from okulo.config import migration, searches
from okulo.config.config_file import SettingsFile, read_settings
from okulo.config.job import Job, check_env_kwargs, check_wrappers, find_game, suite_of
from okulo.config.run_config import SUITES, Config, check_names, groups_of
from okulo.core.errors import UsageError, suggest
from okulo.core.presets import Presets
from okulo.core.registry import check_actions, find_method
from okulo.core.settings.base import flag
from okulo.core.settings.tuning import TuneSettings
from okulo.core.spaces import Spaces
from okulo.core.spec import MethodSpec, resolve
from okulo.envs.layers import EnvFactory, EnvWrapper
from okulo.envs.source import Game

if TYPE_CHECKING:
    from okulo.core.trainer import CustomEncoder

_ENV_PRESETS = Presets.beside(__file__, "envs.toml")
# For each suite: what its settings are for, and what other envs lack.
_LACKS = {
    "atari": ("Atari", "is not Atari"),
    "levels": ("envs with levels", "has none"),
    "procgen": ("Procgen", "is not Procgen"),
}


def plan(
    method: str | MethodSpec,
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
    method = find_method(method)
    file = read_settings(config_file) if config_file else SettingsFile({}, {}, {})
    origins = {name: origin for name, origin in file.origins.items() if name not in flags}
    given, of_tuning = _given(method, file, flags, tunes)
    if encoder is not None:
        if not method.encoder_setting:
            raise UsageError(f"{method.name} takes no encoder from Python.")
        given[method.encoder_setting] = "custom"
    check_names(method, given, origins)
    game, name = find_game(env, method)
    wrappers = check_wrappers(wrappers)
    suite, of_suite = suite_of(game)
    _check_suite(method, name, suite, given, origins)

    # Which tuned settings apply depends on what the env observes, so look at it first.
    of_method = method.all_settings
    shared = {k: x for k, x in given.items() if k not in of_method.model_fields or of_method.traits(k).of_env}
    required = {k: x for k, x in given.items() if k not in shared and of_method.model_fields[k].is_required()}
    draft = Config.of(method, name, of_suite | shared | required, origins, suite)
    check_env_kwargs(draft)
    spaces, identity = Job(draft, game, wrappers).source.inspect()
    name = identity if callable(env) else name
    check_actions(method, spaces.actions, name)
    defaults = defaults_for(method, _tags(draft, game, spaces, given), preset)
    job = Job(Config.of(method, name, of_suite | defaults | given, origins, suite), game, wrappers, encoder)
    if not tunes:
        check_flags_act(job.config, flags)
    if method.prepare_job:
        job = resolve(method.prepare_job)(job, flags)
    config = replace(job.config, agent=method.settled(job.config.agent, spaces))
    if tunes:
        written = () if "format" in file.header else file.values  # a run's own config has every setting
        config = replace(config, tuning=searches.settled(config, spaces, of_tuning, origins, flags, written))
        check_flags_act(config, flags)

    labels = {
        "env": "a factory" if callable(env) else "",
        "wrappers": ", ".join(map(_label, wrappers)),
        "encoder": "" if encoder is None else _label(encoder),
    }
    return replace(job, config=replace(config, from_python={part: x for part, x in labels.items() if x}))


def defaults_for(method: MethodSpec, tags: Collection[str], preset: str | None = None) -> dict[str, Any]:
    """The tuned settings that those tags call for, and then the preset's."""
    layers = (_ENV_PRESETS, method.presets, *(add_on.presets for add_on in method.add_ons))
    values = {name: x for layer in layers for name, x in layer.tuned_for(tags).items()}
    if not preset:
        return values
    known = method.presets.presets
    if (key := str(preset).strip().lower()) not in known:
        hint = suggest(key, known, f"Choose from: {', '.join(known)}." if known else "It has none.")
        raise UsageError(f"{method.name} has no preset {preset!r}. {hint}")
    return values | method.presets.preset_for(key, tags)


def _given(
    method: MethodSpec, file: SettingsFile, flags: Mapping[str, Any], tunes: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings of a single run, and those of a population.

    If the method has a setting with the name of one of the latter, a flag is the population's, and a line of
    the file is the method's.
    """
    recorded = migration.inherited(groups_of(method))
    for name in recorded.keys() & flags.keys():
        raise UsageError(f"{name} is recorded by a run, and cannot be set.")
    from_file = {name: x for name, x in file.values.items() if name not in recorded}
    of_tuning = dict(file.header.get("tuning", {}))
    if not tunes:
        for name in of_tuning:
            raise UsageError(f"{method.name} has no setting {file.origins[name]}. It belongs to okulo tune.")
        return from_file | dict(flags), {}
    searches.check_tunable(method)
    for name in TuneSettings.model_fields:
        if name in from_file and name not in method.all_settings.model_fields:
            of_tuning[name] = from_file.pop(name)
    of_tuning |= {name: x for name, x in flags.items() if name in TuneSettings.model_fields}
    return from_file | {k: x for k, x in flags.items() if k not in TuneSettings.model_fields}, of_tuning


def _check_suite(
    method: MethodSpec, env: str, suite: str, given: Mapping[str, Any], origins: Mapping[str, str]
) -> None:
    known = [*method.all_settings.model_fields, *(SUITES[suite].model_fields if suite else ())]
    for name in given:
        for other, group in SUITES.items():
            if name in group.model_fields and name not in known:
                kind, lack = _LACKS[other]
                raise UsageError(f"{origins.get(name, flag(name))} is for {kind} only, and {env} {lack}.")


def _tags(draft: Config, game: Game, spaces: Spaces, given: Mapping[str, Any]) -> set[str]:
    """The names of the tables of presets that apply."""
    tags = {"pixels" if spaces.has_images else "vectors"}
    tags |= {tag for tag, settings in (("atari", draft.atari), ("levels", draft.levels)) if settings}
    if isinstance(game, EnvSpec):
        tags |= {game.id, game.id.partition("-")[0], game.namespace or ""}
    tags |= {f"{name}={x.strip().lower()}" for name, x in given.items() if isinstance(x, str)}
    return tags | {
        name for name, x in given.items() if x and name not in ("pixels", "vectors", "atari", "levels")
    }


def check_flags_act(config: Config, flags: Mapping[str, Any]) -> None:
    """Refuse a flag that would do nothing. A config file may hold them, as every run's own does."""
    envs = config.envs
    space = config.tuning.space if config.tuning else {}
    if envs.env_processes > envs.num_envs:
        raise UsageError(
            f"--env-processes {envs.env_processes} needs as many envs; --num-envs is {envs.num_envs}."
        )
    if "hang_seconds" in flags and not (envs.env_processes or config.run.workers > 1 or "RANK" in os.environ):
        raise UsageError("--hang-seconds has no effect without --env-processes or --workers.")
    if config.run.workers > 1 and not config.method.takes_workers:
        raise UsageError(f"{config.method.name} does not share gradients between --workers. Use --copies.")
    for name in flags:
        if reason := searches.why_idle(config, name, space) or (
            config.levels and config.levels.why_idle(name)
        ):
            raise UsageError(f"{flag(name)} has no effect {reason}.")


def _label(thing: object) -> str:
    while isinstance(thing, functools.partial):
        thing = thing.func
    return getattr(thing, "__name__", type(thing).__name__)
