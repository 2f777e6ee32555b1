"""A run's resolved settings."""

import textwrap
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from okulo.config import foreign_names, migration
from okulo.config.parts import Event, Parts
from okulo.core.errors import UsageError, suggest
from okulo.core.registry import built_in_methods
from okulo.core.settings.base import Settings, flag
from okulo.core.settings.run import AtariSettings, EnvSettings, LevelSettings, ProcgenSettings, RunSettings
from okulo.core.settings.tuning import TuneSettings
from okulo.core.spec import AddOn, MethodSpec

FORMAT = 2
SUITES: dict[str, type[Settings]] = {
    "atari": AtariSettings,
    "levels": LevelSettings,
    "procgen": ProcgenSettings,
}
"""The kinds of env that have settings of their own."""

MAY_DIFFER: tuple[str, ...] = ("steps", "device", "threads", "compile", "env_processes", "hang_seconds")
MAY_DIFFER += ("logger", "log_info", "keep_checkpoints", "target_score")


@dataclass(frozen=True)
class Config:
    method: MethodSpec
    env: str
    run: RunSettings
    envs: EnvSettings
    agent: Settings
    suite: Settings | None = None
    tuning: TuneSettings | None = None
    from_python: Mapping[str, str] = field(default_factory=dict)
    """Labels of the env factory, wrappers and encoder. They are shown and compared, never looked up."""
    parts: Parts = field(default_factory=dict)
    history: tuple[Event, ...] = ()

    @classmethod
    def of(
        cls,
        method: MethodSpec,
        env: str,
        values: Mapping[str, Any],
        origins: Mapping[str, str] | None = None,
        suite: str = "",
    ) -> Self:
        own = method.all_settings
        for name in SUITES[suite].model_fields if suite else ():
            if name in own.model_fields and not own.traits(name).of_env:
                raise UsageError(
                    f"{method.name} has a setting {name}, and so has {env}. Rename the method's."
                )
        run = RunSettings.of(values, origins)
        envs = EnvSettings.of(values, origins)
        of_suite = SUITES[suite].of(values, origins) if suite else None
        return cls(method, env, run, envs, own.of(values, origins), of_suite)

    @property
    def suite_name(self) -> str:
        return next((name for name, group in SUITES.items() if type(self.suite) is group), "")

    @property
    def atari(self) -> AtariSettings | None:
        return self.suite if isinstance(self.suite, AtariSettings) else None

    @property
    def levels(self) -> LevelSettings | None:
        return self.suite if isinstance(self.suite, LevelSettings) else None

    @property
    def add_ons(self) -> list[AddOn]:
        """Those that are on."""
        return self.method.active_add_ons(self.agent)

    @property
    def stops(self) -> dict[str, int]:
        """The settings that end the run early, where they are set."""
        return {name: value for name in self.agent.having("stops") if (value := getattr(self.agent, name))}

    @property
    def pretrained(self) -> dict[str, str]:
        """The runs from which it takes a part, each under the setting that names it."""
        runs = {name: getattr(x, name) for x in (self.run, self.agent) for name in x.having("pretrained")}
        return {name: run for name, run in runs.items() if run}

    @property
    def jobs(self) -> int:
        """How many runs it is made of."""
        return self.tuning.population if self.tuning else self.run.copies

    @property
    def eval_temperature(self) -> float:
        """Procgen's protocol samples the actions, and every env with levels follows it."""
        return float(self.levels is not None and self.method.samples_actions(self.agent))

    def values(self) -> dict[str, Any]:
        """All but those of tuning, and of add-ons that are off. So a run needs only what it uses."""
        off = {name for x in self.method.add_ons if x not in self.add_ons for name in x.settings.model_fields}
        groups = [group for group in (self.run, self.envs, self.suite, self.agent) if group]
        values = {name: x for group in groups for name, x in group.model_dump(mode="json").items()}
        return {name: x for name, x in values.items() if name not in off}

    def tuning_values(self) -> dict[str, Any]:
        return self.tuning.model_dump(mode="json") if self.tuning else {}

    def with_values(self, **changes: Any) -> Self:
        new = self.of(self.method, self.env, self.values() | changes, suite=self.suite_name)
        return replace(self, run=new.run, envs=new.envs, agent=new.agent, suite=new.suite)

    def after_changes(self, count: int) -> Self:
        """With the agent's settings as they are after so many of the run's `changes`."""
        live = self.agent.having("live")
        values = {
            name: x for change in self.run.changes[:count] for name, x in change.items() if name in live
        }
        return replace(self, agent=self.agent.of(dict(self.agent) | values)) if values else self

    def continuing(
        self, saved: "Config", earlier: "Config | None" = None, given: Collection[str] = ()
    ) -> Self:
        """With what a run keeps from the format in which it began, when the same command gave `earlier`.

        A setting that is `given` has no default to keep.
        """
        if saved.run.first_format == FORMAT or saved.method.name != self.method.name:
            return self
        old = saved.values()
        kept = {name: old[name] for name in migration.inherited(groups_of(self.method))}
        defaulted = {name: x for name, x in self.values().items() if name not in given}
        kept |= migration.kept_defaults(old, defaulted, (earlier or self).values())
        tuning = self.tuning
        if tuning and saved.tuning:
            tuning = migration.kept_tuning(saved.tuning, tuning, given)
        return replace(self.with_values(**kept), tuning=tuning)

    def differences(self, saved: "Config") -> list[str]:
        """What would keep this from being a continuation of `saved`."""
        if (self.method.name, self.env) != (saved.method.name, saved.env):
            return [f"it is {saved.method.name} on {saved.env}, not {self.method.name} on {self.env}"]
        if bool(self.tuning) != bool(saved.tuning):
            return [f"it is a run of okulo {'tune' if saved.tuning else 'train'}"]
        may_differ = (*MAY_DIFFER, "max_seconds", *self.agent.having("stops"))
        found = [
            f"{flag(name)} is {_brief(old.get(name))}, not {_brief(new.get(name))}"
            for old, new in ((saved.values(), self.values()), (saved.tuning_values(), self.tuning_values()))
            for name in new | old
            if name not in may_differ and new.get(name) != old.get(name)
        ]
        for part in sorted({*self.from_python, *saved.from_python}):
            before, now = (config.from_python.get(part, "none") for config in (saved, self))
            if before != now:
                found.append(f"{part} from Python: {before}, not {now}")
        if self.run.steps < saved.run.steps:
            found.append(f"--steps is {saved.run.steps}, and can grow but not shrink to {self.run.steps}")
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        """The class of `agent` may have been made at run time, so another process makes its own."""
        return _unpickled, ({**vars(self), "agent": dict(self.agent)},)


def _unpickled(fields: dict[str, Any]) -> Config:
    return Config(**fields | {"agent": fields["method"].all_settings.model_construct(**fields["agent"])})


def _brief(value: Any) -> str:
    return textwrap.shorten("" if value is None else str(value), 100, placeholder=" ...") or "none"


def groups_of(method: MethodSpec | None) -> list[type[Settings]]:
    groups: list[type[Settings]] = [RunSettings, EnvSettings]
    return [*groups, method.all_settings, *SUITES.values()] if method else groups


def owners_of(name: str) -> list[str]:
    methods = [x.name for x in built_in_methods().values() if name in x.all_settings.model_fields]
    return methods + ["okulo tune"] * (name in TuneSettings.model_fields)


def check_names(method: MethodSpec, values: Mapping[str, Any], origins: Mapping[str, str]) -> None:
    known = [name for group in groups_of(method) for name in group.model_fields]
    for name in values:
        if name not in known:
            owners = owners_of(name)
            spell = str if name in origins else flag
            command = f"okulo train {method.source if ':' in method.source else method.name} --help"
            hint = suggest(spell(name), map(spell, known), f"`{command}` lists them.")
            hint = f"It belongs to {', '.join(owners)}." if owners else hint
            hint = foreign_names.pointer(name, known, spell) or hint
            raise UsageError(f"{method.name} has no setting {origins.get(name, flag(name))}. {hint}")
