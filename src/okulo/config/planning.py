"""From what the user asked for to a job: settings resolved, and the env known to fit."""

import contextlib
import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from okulo.config import changes, defaults, migration, searches, trust
from okulo.config.config_file import SettingsFile, read_settings
from okulo.config.job import Job, check_env_kwargs, check_wrappers, find_game, suite_of
from okulo.config.run_config import SUITES, Config, check_names, groups_of
from okulo.config.wrappers import with_named
from okulo.core.errors import UsageError
from okulo.core.registry import built_in_methods, check_actions, find_method
from okulo.core.settings.base import flag
from okulo.core.settings.run import EnvSettings, RunSettings
from okulo.core.settings.tuning import TuneSettings
from okulo.core.spec import MethodSpec, resolve
from okulo.envs.layers import EnvFactory, EnvWrapper

if TYPE_CHECKING:
    from okulo.core.trainer import CustomEncoder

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
    changes.check_method(method, file)
    given, of_tuning = _given(method, file, flags, tunes)
    if encoder is not None:
        if not method.encoder_setting:
            raise UsageError(f"{method.name} takes no encoder from Python.")
        given[method.encoder_setting] = "custom"
    eval_env = given.pop("eval_env", "")
    check_names(method, given, origins)
    if init_from := RunSettings.of(given, origins).init_from:
        given = defaults.network_of(init_from, method) | given
    game, name = find_game(env, method)
    from_python = check_wrappers(wrappers)
    named = EnvSettings.of(given, origins).wrapper
    if "wrapper" not in flags and "format" in file.header:  # it may be a stranger's run
        trust.check_wrappers(named)
    wrappers = with_named(named, from_python)
    eval_game = None
    if eval_env:
        if "eval_env" not in flags and "format" in file.header:
            trust.check(eval_env, "eval-env")
        eval_game, given["eval_env"] = find_game(eval_env, method)
    suite, of_suite = suite_of(game)
    _check_suite(method, name, suite, given, origins)

    # Which tuned settings apply depends on what the env observes, so look at it first.
    of_method = method.all_settings
    shared = {k: x for k, x in given.items() if k not in of_method.model_fields or of_method.traits(k).of_env}
    required = {k: x for k, x in given.items() if k not in shared and of_method.model_fields[k].is_required()}
    draft = Config.of(method, name, of_suite | shared | required, origins, suite)
    check_env_kwargs(draft)
    _check_abilities(draft)
    spaces, identity, num_envs = Job(draft, game, wrappers).source.inspect()
    name = identity if callable(game) else name
    check_actions(method, spaces.actions, name)
    given = ({"num_envs": num_envs} if num_envs else {}) | given
    names = defaults.env_names(draft, game)
    tags = defaults.tags_of(method, names, spaces, given | {"preset": preset})

    def configured(by_kind: bool, own: Mapping[str, Any]) -> Config:
        own_tags = defaults.tags_of(method, names, spaces, own)
        values = {**of_suite, **defaults.defaults_for(method, own_tags, preset, by_kind), **own}
        return Config.of(method, name, values, origins, suite)

    config = configured(defaults.goes_by_kind(method, names, tags), method.presets.choices_for(tags) | given)
    job = Job(config, game, wrappers, encoder, eval_game=eval_game, given=frozenset({*given, *of_tuning}))
    with contextlib.suppress(UsageError):  # then no run of format 1 can have come of this command
        job = replace(job, format_1_config=configured(by_kind=False, own=given))
    _check_eval_env(job)
    if not tunes:
        check_flags_act(job.config, flags)
    if method.prepare_job:
        job = resolve(method.prepare_job)(job, flags)
    config = replace(job.config, agent=method.settled(job.config.agent, spaces))
    if config.run.changes and not tunes:
        where = origins.get("changes", "changes")
        config = config.with_values(changes=changes.settled(config, spaces, flags, where))
    if tunes:
        written = () if "format" in file.header else file.values  # a run's own config has every setting
        config = replace(config, tuning=searches.settled(config, spaces, of_tuning, origins, flags, written))
        check_flags_act(config, flags)

    labels = {
        "env": "a factory" if callable(game) else "",
        "eval_env": "a factory" if callable(eval_game) else "",
        "wrappers": ", ".join(map(_label, from_python)),
        "encoder": "" if encoder is None else _label(encoder),
    }
    return replace(job, config=replace(config, from_python={part: x for part, x in labels.items() if x}))


def _check_abilities(config: Config) -> None:
    method = config.method
    if config.envs.action_mask and not method.takes_action_masks:
        able = [
            x.name for x in built_in_methods().values() if x.takes_action_masks and "discrete" in x.actions
        ]
        raise UsageError(f"{method.name} cannot keep to an action mask. Use one of: {', '.join(able)}.")
    if config.run.init_from and not method.takes_init_from:
        raise UsageError(f"{method.name} cannot start from another run, so it takes no --init-from.")


def _check_eval_env(job: Job) -> None:
    if job.eval_game or job.config.run.eval_env_kwargs:
        other = job.for_validation()
        if (theirs := other.source.spaces()) != (ours := job.source.spaces()):
            raise UsageError(f"Training has {ours}, but the env of the periodic evaluation has {theirs}.")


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
    if config.tuning and config.run.target_score is not None:
        raise UsageError("--target-score ends a single run, and a population's members must keep in step.")
    for name in flags:
        groups = [config.run, config.envs, *([config.levels] if config.levels else [])]
        for reason in filter(
            None, [searches.why_idle(config, name, space), *(x.why_idle(name) for x in groups)]
        ):
            raise UsageError(f"{flag(name)} has no effect {reason}.")


def _label(thing: object) -> str:
    while isinstance(thing, functools.partial):
        thing = thing.func
    return getattr(thing, "__name__", type(thing).__name__)
