"""From what the user asked of `tune` to the settings of a population."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, cast

from okulo.config.run_config import Config
from okulo.core.errors import UsageError, suggest
from okulo.core.registry import built_in_methods
from okulo.core.settings.base import flag
from okulo.core.settings.files import read_located
from okulo.core.settings.space import Choices, Range, Space, parse_space
from okulo.core.settings.tuning import TuneSettings
from okulo.core.settings.values import name_of
from okulo.core.spaces import Spaces
from okulo.core.spec import MethodSpec

MAX_ROUNDS = 10_000


def check_tunable(method: MethodSpec) -> None:
    if not method.has_policy:
        others = ", ".join(x.name for x in built_in_methods().values() if x.has_policy)
        raise UsageError(f"{method.name} trains no policy, so it has no score to tune by. Tune: {others}.")


def settled(
    config: Config,
    spaces: Spaces,
    given: Mapping[str, Any],
    origins: Mapping[str, str],
    flags: Mapping[str, Any],
    written: Collection[str],
) -> TuneSettings:
    """Every value in its space is one that the run can take, in the run's own spelling.

    The default space leaves out the settings that the user has `written` in a file, as it does flags.
    """
    if config.run.copies > 1:
        raise UsageError("A population takes no --copies. Repeat it with another --seed.")
    if config.run.changes:
        raise UsageError("A population makes its own schedule. Give the one with [[changes]] to okulo train.")
    tables = given.get("space")
    where = origins.get("space", "--space")
    places: dict[str, str] = {}
    if isinstance(tables, str | Path):
        where = str(tables)
        tables, places = read_located(Path(tables).expanduser())
    is_default = tables is None
    settings = TuneSettings.of({**given, "space": {}}, origins)
    try:
        for key, place in places.items():  # one by one first, for the sake of the line
            culprit = place
            parse_space({key: cast(dict[str, Any], tables)[key]})
        culprit = where
        space = parse_space(dict(config.method.presets.space) if is_default else tables)
    except ValueError as error:
        raise UsageError(f"{culprit} {error}.") from None
    places = {name_of(key): place for key, place in places.items()}
    if settings.search == "pb2" and settings.categories == "fixed":
        space = {name: x for name, x in space.items() if isinstance(x, Range)}

    fitted: Space = {}
    for name, dimension in space.items():
        try:
            if name in flags or (is_default and name in written):
                raise UsageError(f"{flag(name)} would have no effect. Leave out one of the two.")
            fitted[name] = _fitted(config, spaces, name, dimension, is_default)
            if reason := why_idle(config, name, space):
                del fitted[name]
                raise UsageError(f"it has no effect {reason}.")
        except UsageError as error:
            if not is_default:
                raise UsageError(f"[{name}] in {places.get(name, where)}: {error}") from None
    if not fitted:
        raise UsageError("There is nothing to tune. Give a --space with a table for each setting.")
    for name in flags:
        if reason := settings.why_idle(name):
            raise UsageError(f"{flag(name)} has no effect {reason}.")
    if (
        "categories" in flags
        and settings.categories != "fixed"
        and all(type(x) is Range for x in fitted.values())
    ):
        raise UsageError("--categories has no effect on a space without choices.")
    if config.run.steps > MAX_ROUNDS * settings.ready_steps(config.run.steps) > 0:
        raise UsageError(f"--ready {settings.ready} would make more than {MAX_ROUNDS:,} rounds. Raise it.")
    if settings.search != "random" and settings.ready_steps(config.run.steps) >= config.run.steps:
        raise UsageError(
            f"--ready {settings.ready} leaves a single round in {config.run.steps:,} steps, so nothing "
            "would be tuned. Lower it; a time is written in seconds, such as 300s."
        )
    if settings.search != "random" and 0 < settings.max_seconds <= settings.ready_seconds:
        raise UsageError(f"--ready {settings.ready} leaves a single round in --max-seconds. Lower it.")
    return settings.model_copy(update={"space": fitted})


def check_live(config: Config, name: str) -> None:
    agent = config.agent
    live = agent.having("live")
    if name not in live:
        hint = f"These can: {', '.join(live)}." if live else "Define it with setting(..., live=True)."
        if name in config.values() | dict(agent):
            raise UsageError(f"{name} cannot change during a run. {hint}")
        raise UsageError(f"{config.method.name} has no such setting. {suggest(name, live, hint)}")


def _fitted(
    config: Config, spaces: Spaces, name: str, dimension: Range | Choices, lenient: bool
) -> Range | Choices:
    agent = config.agent
    check_live(config, name)

    def taken(value: Any) -> Any:
        changed = agent.of({**dict(agent), name: value}, {name: name})
        return config.method.settled(changed, spaces).model_dump(mode="json")[name]

    if isinstance(dimension, Range):
        kind = int if type(getattr(agent, name)) is int else float
        for end in (dimension.low, dimension.high):
            if isinstance(taken(end), bool):
                raise UsageError("it is a switch. Write choices = [true, false].")
        return Range(kind(dimension.low), kind(dimension.high), dimension.log)
    choices: list[Any] = []
    for value in dimension.choices:
        try:
            choice = taken(value)
        except UsageError:
            if lenient:
                continue
            raise
        if choice in choices:
            raise UsageError(f"it lists {choice} twice.")
        choices.append(choice)
    return Choices(tuple(choices))


def why_idle(config: Config, name: str, space: Space) -> str | None:
    """It is not idle if some choice of another tuned setting lets it act."""
    reason = config.agent.why_idle(name)
    for other, dimension in space.items() if reason else ():
        for choice in dimension.choices if isinstance(dimension, Choices) else ():
            if not config.agent.of({**dict(config.agent), other: choice}).why_idle(name):
                return None
    return reason
