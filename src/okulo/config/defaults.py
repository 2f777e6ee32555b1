"""Which defaults a run gets: those tuned for its env or its kind of env, and those of its preset."""

import contextlib
from collections.abc import Collection, Mapping
from typing import Any

from gymnasium.envs.registration import EnvSpec

from okulo.config import config_file
from okulo.config.run_config import Config
from okulo.core.errors import UsageError, suggest
from okulo.core.presets import Presets
from okulo.core.settings.run import EnvSettings, RunSettings
from okulo.core.settings.values import checkpoint_named_by
from okulo.core.spaces import SMALLEST_SCREEN, Spaces
from okulo.core.spec import MethodSpec
from okulo.envs.source import Game

_ENV_PRESETS = Presets.beside(__file__, "envs.toml")
_LARGEST_GRID = 24
_KINDS = (
    "pixels",
    "vectors",
    "atari",
    "levels",
    "categories",
    "features",
    "grid",
    "frames",
    "screens",
    "discrete",
    "continuous",
)


def env_names(draft: Config, game: Game) -> set[str]:
    """The names under which a table of tuned settings can stand for this very env."""
    names = {tag for tag, settings in (("atari", draft.atari), ("levels", draft.levels)) if settings}
    if isinstance(game, EnvSpec):
        names |= {game.id, game.id.partition("-")[0], game.namespace or ""}
    return names


def tags_of(method: MethodSpec, names: Collection[str], spaces: Spaces, given: Mapping[str, Any]) -> set[str]:
    """The names of the tables of presets that apply."""
    actions = "continuous" if spaces.actions.kind == "continuous" else "discrete"
    tags = {*names, "pixels" if spaces.has_images else "vectors", *_observed(spaces), actions}
    tags |= {f"{name}={x.strip().lower()}" for name, x in given.items() if isinstance(x, str)}
    for group in (RunSettings, EnvSettings, method.all_settings):
        own = given.keys() & group.model_fields.keys() - set(_KINDS)
        tags |= {name for name in own if group.is_on(name, given[name])}
    return tags


def _observed(spaces: Spaces) -> list[str]:
    if sides := [side for x in spaces.parts.values() if x.kind == "image" for side in x.plane_shape[:2]]:
        kind = "grid" if max(sides) <= _LARGEST_GRID else "frames"
        return [kind, "screens"] if min(sides) >= SMALLEST_SCREEN else [kind]
    return ["features" if any(x.kind == "vector" for x in spaces.parts.values()) else "categories"]


def defaults_for(
    method: MethodSpec, tags: Collection[str], preset: str | None = None, by_kind: bool = False
) -> dict[str, Any]:
    """The tuned settings that those tags call for, and then the preset's."""
    known = method.presets.presets
    key = str(preset).strip().lower() if preset else ""
    if preset and key not in known:
        hint = suggest(key, known, f"Choose from: {', '.join(known)}." if known else "It has none.")
        raise UsageError(f"{method.name} has no preset {preset!r}. {hint}")
    values = _ENV_PRESETS.tuned_for(tags) | method.presets.tuned_for(tags)
    if by_kind:
        values |= _ENV_PRESETS.kinds_for(tags)
    if by_kind and (not key or known[key].get("by_kind")):
        values |= method.presets.kinds_for(tags)
    for add_on in method.add_ons:
        values |= add_on.presets.tuned_for(tags)
    if not key:
        return values
    if protocol := known[key].get("protocol"):
        values |= protocol_of(protocol, tags)
    for presets in (method.presets, *(add_on.presets for add_on in method.add_ons)):
        values |= presets.preset_for(key, tags) if key in presets.presets else {}
    return values


def protocol_of(benchmark: str, tags: Collection[str]) -> dict[str, Any]:
    return _ENV_PRESETS.preset_for(benchmark, tags)


def goes_by_kind(method: MethodSpec, names: Collection[str], tags: Collection[str]) -> bool:
    """Not if the method has settings for this very env, unless it now sees or replays it in another way."""
    return "from_pixels" in tags or "her" in tags or not method.presets.has_table_for(names)


def network_of(run: str, method: MethodSpec) -> dict[str, Any]:
    """The settings that shape that run's network. If it cannot be read, training will say so."""
    with contextlib.suppress(UsageError):
        values = config_file.read(checkpoint_named_by(run)[0] / "config.toml").values()
        names = [*EnvSettings.having("of_network"), *method.all_settings.having("of_network")]
        return {name: values[name] for name in names if name in values}
    return {}
