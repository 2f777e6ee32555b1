"""Tuned settings and named presets, read from the TOML files beside this one.

`all.toml` is for every method, and each method has its own file. A table applies if the env fits every name
on its path: `pixels` or `vectors`, `atari`, an env's id, its namespace or that id up to its first hyphen, or
a setting that the user gave, such as `vision` or `learner=a2c`. `sampled` fits PPO on an env with levels.
Later tables override earlier ones. A file may start from the tuned settings of the one that it names as
`like`.
"""

import tomllib
from collections.abc import Collection
from importlib import resources
from typing import Any

from okulo.core.errors import UsageError, suggest


def tuned(method: str, tags: Collection[str]) -> dict[str, Any]:
    shared, own = _read("all"), _read(method)
    tables = shared["tuned"], _read(own.get("like", method))["tuned"], own["tuned"], shared["overriding"]
    return {name: value for table in tables for name, value in _applying(table, tags).items()}


def named(method: str, name: str, tags: Collection[str]) -> dict[str, Any]:
    known = descriptions(method)
    if (key := str(name).strip().lower()) not in known:
        hint = suggest(key, known, f"Choose from: {', '.join(known)}.")
        raise UsageError(f"{method} has no preset {name!r}. {hint}")
    values = _applying(_read(method)["presets"][key], tags)
    del values["about"]
    return values


def space(method: str) -> dict[str, Any]:
    """What `tune` searches by default. A method that trains no policy has none."""
    return _read("spaces").get(method, {})


def descriptions(method: str) -> dict[str, str]:
    return {name: table["about"] for name, table in _read(method).get("presets", {}).items()}


def _read(name: str) -> dict[str, Any]:
    return tomllib.loads(resources.files(__name__).joinpath(f"{name}.toml").read_text("utf-8"))


def _applying(table: dict[str, Any], tags: Collection[str]) -> dict[str, Any]:
    values = {name: value for name, value in table.items() if not isinstance(value, dict)}
    for tag, inner in table.items():
        if tag in tags and isinstance(inner, dict):
            values |= _applying(inner, tags)
    return values
