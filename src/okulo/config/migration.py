"""Read the settings of runs that an earlier release saved."""

from collections.abc import Iterable, Mapping
from typing import Any

from okulo.core.settings.base import Settings

_OLD_EVAL_MAX_STEPS = 30_000
# Defaults of `simple` that format 2 changed: the old value and the new.
_CHANGED_DEFAULTS = {"noop_max": (8, 32), "eval_temperatures": ([0.0], [1.0])}


def inherited(groups: Iterable[type[Settings]]) -> dict[str, Any]:
    """The settings that only a run's first format decides, with their values for format 1."""
    traits = ((name, group.traits(name)) for group in groups for name in group.model_fields)
    return {name: own.format_1 for name, own in traits if own.format_1 is not None}


def from_format_1(values: Mapping[str, Any]) -> dict[str, Any]:
    """Its default limit cut even the episodes of an env that has its own."""
    has_old_limit = values.get("eval_max_steps") == _OLD_EVAL_MAX_STEPS
    return {**values, "eval_max_steps": 0} if has_old_limit else dict(values)


def kept_defaults(saved: Mapping[str, Any], wanted: Mapping[str, Any]) -> dict[str, Any]:
    """What a run of format 1 keeps, so that repeating its command still finds the same settings."""
    return {
        name: old
        for name, (old, new) in _CHANGED_DEFAULTS.items()
        if (saved.get(name), wanted.get(name)) == (old, new)
    }
