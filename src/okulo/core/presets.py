"""A method's tuned settings, named presets and tuning space.

A table of settings may hold further tables. One applies if the run fits every name on its path: `pixels` or
`vectors`, `atari`, `levels`, an env's id, its namespace or that id up to its first hyphen, or a setting that
the user gave, such as `lstm` or `learner=a2c`. Later tables override earlier ones.

The kinds of env are names too. By what it observes, an env is one of `categories`, `features`, `grid` and
`frames`; and by its actions, `discrete` or `continuous`. Frames of 64x64 or more are also `screens`.
"""

import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

Table = Mapping[str, Any]
_NOT_SETTINGS = ("about", "by_kind", "protocol")


@dataclass(frozen=True, kw_only=True)
class Presets:
    tuned: Table = field(default_factory=dict)
    """Defaults, for the settings of the run and the env too."""
    kinds: Table = field(default_factory=dict)
    """Further defaults, for an env that `tuned` has no table for."""
    choices: Table = field(default_factory=dict)
    """Defaults that pick other tables, as if the user had given them. Here `preset=NAME` is a name too."""
    presets: Mapping[str, Table] = field(default_factory=dict)
    """What `--preset` offers. Each has an `about`, and takes the place of `kinds` unless it has `by_kind`.

    Its `protocol` names a benchmark, whose settings apply first. An add-on's preset of the same name
    applies last.
    """
    space: Mapping[str, Table] = field(default_factory=dict)
    """What `okulo tune` searches without `--space`."""
    base: "Presets | None" = None
    """Tuned settings that apply first."""

    @classmethod
    def beside(cls, module_file: str, name: str = "presets.toml", base: "Presets | None" = None) -> Self:
        return cls(**tomllib.loads(Path(module_file).with_name(name).read_text("utf-8")), base=base)

    def tuned_for(self, tags: Collection[str]) -> dict[str, Any]:
        return (self.base.tuned_for(tags) if self.base else {}) | _applying(self.tuned, tags)

    def kinds_for(self, tags: Collection[str]) -> dict[str, Any]:
        return (self.base.kinds_for(tags) if self.base else {}) | _applying(self.kinds, tags)

    def choices_for(self, tags: Collection[str]) -> dict[str, Any]:
        return _applying(self.choices, tags)

    def has_table_for(self, names: Collection[str]) -> bool:
        return bool(_table_names(self.tuned) & {*names}) or bool(self.base and self.base.has_table_for(names))

    def preset_for(self, name: str, tags: Collection[str]) -> dict[str, Any]:
        return {key: x for key, x in _applying(self.presets[name], tags).items() if key not in _NOT_SETTINGS}

    def names(self) -> list[str]:
        """Of every setting in any of its own tables."""
        return [
            name
            for table in (self.tuned, self.kinds, self.choices, *self.presets.values())
            for name in _names(table)
            if name not in _NOT_SETTINGS
        ]


def _names(table: Table) -> list[str]:
    return [
        x for name, value in table.items() for x in (_names(value) if isinstance(value, Mapping) else [name])
    ]


def _table_names(table: Table) -> set[str]:
    inner = {name: value for name, value in table.items() if isinstance(value, Mapping)}
    return set(inner).union(*map(_table_names, inner.values()))


def _applying(table: Table, tags: Collection[str]) -> dict[str, Any]:
    values = {name: value for name, value in table.items() if not isinstance(value, Mapping)}
    for tag, inner in table.items():
        if tag in tags and isinstance(inner, Mapping):
            values |= _applying(inner, tags)
    return values
