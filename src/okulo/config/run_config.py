"""A run's resolved settings, and `config.toml`, which holds them."""

import json
import platform
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib import metadata
from pathlib import Path
from typing import Any, Self

import tomli_w
from pydantic import TypeAdapter, ValidationError

from okulo.config import migration
from okulo.config.parts import Event, Parts
from okulo.core.errors import UsageError, suggest
from okulo.core.registry import METHODS, MethodSpec, find_method
from okulo.core.settings.agents import PolicyGradientSettings
from okulo.core.settings.base import Settings, flag
from okulo.core.settings.files import read_located
from okulo.core.settings.run import AtariSettings, EnvSettings, LevelSettings, ProcgenSettings, RunSettings
from okulo.core.settings.tuning import TuneSettings
from okulo.core.settings.values import name_of
from okulo.version import __version__

FORMAT = 2
_HEADER = ("format", "method", "env", "from_python", "parts", "history", "versions")
_RECORDS = TypeAdapter(tuple[dict[str, str], tuple[Event, ...]], config={"defer_build": True})
_MAY_DIFFER = ("steps", "device", "threads", "compile", "env_processes", "hang_seconds", "stop_after")


@dataclass(frozen=True)
class Config:
    method: MethodSpec
    env: str
    run: RunSettings
    envs: EnvSettings
    agent: Settings
    atari: AtariSettings | None = None
    levels: LevelSettings | None = None
    tuning: TuneSettings | None = None
    from_python: Mapping[str, str] = field(default_factory=dict)
    """Labels of the env factory, wrappers and encoder. They are shown and compared, never looked up."""
    parts: Parts = field(default_factory=dict)
    history: tuple[Event, ...] = ()

    @classmethod
    def of(cls, method: MethodSpec, env: str, values: Mapping[str, Any], origins: Mapping[str, str]) -> Self:
        """A group that only some envs have is there if its settings are among `values`."""
        run, envs = RunSettings.of(values, origins), EnvSettings.of(values, origins)
        atari = AtariSettings.of(values, origins) if "sticky_actions" in values else None
        of_levels = ProcgenSettings if "difficulty" in values else LevelSettings
        levels = of_levels.of(values, origins) if "num_levels" in values else None
        tuning = TuneSettings.of(values, origins) if "space" in values else None
        return cls(method, env, run, envs, method.settings.of(values, origins), atari, levels, tuning)

    @classmethod
    def read(cls, path: Path) -> Self:
        header, values, origins = read_settings(path)
        labels = header.get("from_python", {})
        if not ("format" in header and isinstance(header.get("env"), str) and isinstance(labels, dict)):
            raise UsageError(f"{path} is not a run's config: it lacks its format or env.")
        method = find_method(header.get("method", ""))
        check_names(method, values, origins, tunes=True)
        if header["format"] == 1:
            values |= migration.inherited(groups_of(method))
        config = cls.of(method, header["env"], values, origins)
        try:
            parts, history = _RECORDS.validate_python((header.get("parts", {}), header.get("history", ())))
        except ValidationError:
            raise UsageError(f"The parts or the history in {path} are not what okulo writes.") from None
        return replace(config, from_python=labels, parts=parts, history=history)

    @property
    def vision(self) -> str:
        """The run whose keypoints the agent plays from, if any."""
        return getattr(self.agent, "vision", "")

    @property
    def jobs(self) -> int:
        """How many runs it is made of."""
        return self.tuning.population if self.tuning else self.run.copies

    @property
    def eval_temperature(self) -> float:
        """Procgen's protocol samples the actions, and every env with levels follows it."""
        samples = (
            isinstance(self.agent, PolicyGradientSettings) or getattr(self.agent, "learner", "") == "ppo"
        )
        return float(self.levels is not None and samples)

    def values(self) -> dict[str, Any]:
        groups = (self.run, self.envs, self.atari, self.levels, self.agent, self.tuning)
        return {name: x for group in groups if group for name, x in group.model_dump(mode="json").items()}

    def with_values(self, **changes: Any) -> Self:
        changed = self.of(self.method, self.env, self.values() | changes, {})
        return replace(changed, from_python=self.from_python, parts=self.parts, history=self.history)

    def continuing(self, saved: "Config") -> Self:
        """With what a run keeps from the format in which it began."""
        old = saved.values()
        if saved.run.first_format == FORMAT or saved.method != self.method:
            return self
        kept = {name: old[name] for name in migration.inherited(groups_of(self.method))}
        return self.with_values(**kept | migration.kept_defaults(old, self.values()))

    def as_toml(self) -> str:
        packages = {name: metadata.version(name) for name in ("torch", "numpy", "gymnasium", "ale-py")}
        values = self.values()
        try:
            tomli_w.dumps(values["env_kwargs"])
        except TypeError:  # TOML has no None
            values["env_kwargs"] = json.dumps(values["env_kwargs"])
        header = {"format": FORMAT, "method": self.method.name, "env": self.env}
        records = {"from_python": dict(self.from_python), "parts": dict(self.parts)}
        labels = {name: x for name, x in (records | {"history": [*map(dict, self.history)]}).items() if x}
        versions = {"okulo": __version__, "python": platform.python_version(), **packages}
        return tomli_w.dumps(header | values | labels | {"versions": versions})

    def differences(self, saved: "Config") -> list[str]:
        """What would keep this from being a continuation of `saved`."""
        if (self.method, self.env) != (saved.method, saved.env):
            return [f"it is {saved.method.name} on {saved.env}, not {self.method.name} on {self.env}"]
        if bool(self.tuning) != bool(saved.tuning):
            return [f"it is a run of okulo {'tune' if saved.tuning else 'train'}"]
        old, new = saved.values(), self.values()
        changed = [name for name in new if name not in _MAY_DIFFER and new[name] != old.get(name)]
        found = [f"{flag(name)} is {_brief(old.get(name))}, not {_brief(new[name])}" for name in changed]
        for part in sorted({*self.from_python, *saved.from_python}):
            before, now = (config.from_python.get(part, "none") for config in (saved, self))
            if before != now:
                found.append(f"{part} from Python: {before}, not {now}")
        if self.run.steps < saved.run.steps:
            found.append(f"--steps is {saved.run.steps}, and can grow but not shrink to {self.run.steps}")
        return found


def _brief(value: Any) -> str:
    return textwrap.shorten(str(value), 100, placeholder=" ...") or "none"


def read_settings(path: Path) -> tuple[dict[str, Any], dict[str, Any], dict[str, str]]:
    """A config file's header, its settings, and where each came from."""
    values: dict[str, Any] = {}
    (written, places), origins = read_located(path), {}
    for key, value in written.items():
        name = name_of(key)
        if name in values:
            raise UsageError(f"{places[key]} sets {name} twice.")
        values[name], origins[name] = value, f"{name} in {places[key]}"
    header = {name: values.pop(name) for name in _HEADER if name in values}
    version = header.get("format", FORMAT)
    if type(version) is not int or version < 1:
        raise UsageError(f"{path} has no valid format number.")
    if version > FORMAT:
        raise UsageError(
            f"{path} has format {version}, newer than the format {FORMAT} that okulo {__version__} reads. "
            "Upgrade okulo."
        )
    if version == 1:
        values = migration.from_format_1(values)
    return header, values, {name: origins[name] for name in values}


def groups_of(method: MethodSpec | None, tunes: bool = False) -> list[type[Settings]]:
    groups: list[type[Settings]] = [TuneSettings] if tunes else []
    groups += [RunSettings, EnvSettings]
    return [*groups, method.settings, AtariSettings, LevelSettings, ProcgenSettings] if method else groups


def owners_of(name: str) -> list[str]:
    methods = [method.name for method in METHODS.values() if name in method.settings.model_fields]
    return methods + ["okulo tune"] * (name in TuneSettings.model_fields)


def check_names(
    method: MethodSpec, values: Mapping[str, Any], origins: Mapping[str, str], tunes: bool = False
) -> None:
    known = [name for group in groups_of(method, tunes) for name in group.model_fields]
    for name in values:
        if name not in known:
            owners = owners_of(name)
            spell = str if name in origins else flag
            hint = suggest(spell(name), map(spell, known), f"`okulo train {method.name} --help` lists them.")
            hint = f"It belongs to {', '.join(owners)}." if owners else hint
            raise UsageError(f"{method.name} has no setting {origins.get(name, flag(name))}. {hint}")
