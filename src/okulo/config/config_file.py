"""`config.toml`, which holds a run's config, and the files that users give as `--config`."""

import json
import platform
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w
from pydantic import BaseModel, ValidationError

from okulo.config import migration, trust
from okulo.config.parts import Event
from okulo.config.run_config import FORMAT, SUITES, Config, check_names, groups_of
from okulo.core.errors import UsageError
from okulo.core.settings.files import read_located
from okulo.core.settings.tuning import TuneSettings
from okulo.core.settings.values import name_of
from okulo.version import __version__


class _Header(BaseModel, defer_build=True):
    """All in a run's config that is no setting of a single run."""

    format: int
    method: str
    method_source: str = ""
    env: str
    suite: str = ""
    unset: list[str] = []
    """The settings that are None, which TOML lacks."""
    tuning: dict[str, Any] | None = None
    from_python: dict[str, str] = {}
    parts: dict[str, str] = {}
    history: tuple[Event, ...] = ()
    versions: Any = None


class SettingsFile(NamedTuple):
    header: dict[str, Any]
    values: dict[str, Any]
    origins: dict[str, str]
    """Where each value stands, for messages."""


def read_settings(path: Path) -> SettingsFile:
    written, places = read_located(path)
    values: dict[str, Any] = {}
    origins = {}
    for key, value in written.items():
        name = name_of(key)
        if name in values:
            raise UsageError(f"{places[key]} sets {name} twice.")
        values[name] = value
        origins[name] = f"{name} in {places[key]}"
    header = {name: values.pop(name) for name in _Header.model_fields if name in values}
    version = header.get("format", FORMAT)
    if type(version) is not int or version < 1:
        raise UsageError(f"{path} has no valid format number.")
    if version > FORMAT:
        raise UsageError(
            f"{path} has format {version}, newer than the format {FORMAT} that okulo {__version__} reads. "
            "Upgrade okulo."
        )
    if version == 1:
        header, values = migration.from_format_1(header, values)
    if not isinstance(tuning := header.get("tuning", {}), dict):
        raise UsageError(f"{origins['tuning']} must be a table of the settings of okulo tune.")
    if unknown := [name for name in tuning if name not in TuneSettings.model_fields]:
        raise UsageError(f"okulo tune has no setting {unknown[0]}, which {path} has under [tuning].")
    unset = header.get("unset", [])
    if not (isinstance(unset, list) and all(isinstance(name, str) for name in unset)):
        raise UsageError(f"{origins['unset']} must be a list of names.")
    origins = {name: f"{name} in {path}" for name in (*tuning, *unset)} | origins
    return SettingsFile(header, dict.fromkeys(unset) | values, origins)


def read(path: Path) -> Config:
    """It imports no module that the user has not trusted."""
    written, values, origins = read_settings(path)
    if not ("format" in written and isinstance(written.get("env"), str)):
        raise UsageError(f"{path} is not a run's config: it lacks its format or env.")
    try:
        header = _Header.model_validate({"method": ""} | written)
    except ValidationError as error:
        raise UsageError(f"The {error.errors()[0]['loc'][0]} in {path} is not what okulo writes.") from None
    if header.suite not in ("", *SUITES):
        raise UsageError(f"The suite in {path} is not what okulo writes.")
    of_others = [*groups_of(None), *([SUITES[header.suite]] if header.suite else [])]
    own = [name for name in values if not any(name in group.model_fields for group in of_others)]
    method = trust.recorded_method(header.method, header.method_source, own)
    check_names(method, values, origins)
    if header.format == 1:
        values |= migration.inherited(groups_of(method))
    return replace(
        Config.of(method, header.env, values, origins, header.suite),
        tuning=None if header.tuning is None else TuneSettings.of(header.tuning, origins),
        from_python=header.from_python,
        parts=header.parts,
        history=header.history,
    )


def as_toml(config: Config) -> str:
    values = config.values()
    try:
        tomli_w.dumps(values["env_kwargs"])
    except TypeError:  # TOML has no None
        values["env_kwargs"] = json.dumps(values["env_kwargs"])
    header = {
        "format": FORMAT,
        "method": config.method.name,
        "method_source": config.method.source,
        "env": config.env,
        "suite": config.suite_name,
        "unset": [name for name, x in values.items() if x is None],
    }
    packages = {name: metadata.version(name) for name in ("torch", "numpy", "gymnasium", "ale-py")}
    tables = {
        "tuning": config.tuning_values(),
        "from_python": dict(config.from_python),
        "parts": dict(config.parts),
        "history": [dict(event) for event in config.history],
        "versions": {"okulo": __version__, "python": platform.python_version(), **packages},
    }
    values = {name: x for name, x in values.items() if x is not None}
    return tomli_w.dumps(_filled(header) | values | _filled(tables))


def _filled(table: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in table.items() if value}
