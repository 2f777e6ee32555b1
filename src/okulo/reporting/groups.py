"""Runs that differ only in their seed, and what tells such groups apart."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from okulo.errors import warn
from okulo.reporting.published import standard_for
from okulo.reporting.records import Record
from okulo.settings.run import ProcgenSettings

# These change how a run is carried out or watched, and not what it learns.
_INCIDENTAL = {"seed", "device", "threads", "compile", "env_processes", "hang_seconds"}
_INCIDENTAL |= {"log_every", "checkpoint_every", "eval_every", "video_every"}
# Where these differ, two methods have not had the same task.
_TERMS = ["steps", "env_kwargs", "bars", "eval_max_steps", "wrappers from Python", "tasks"]
_TERMS += ["sticky_actions", "frame_skip", "noop_max", *ProcgenSettings.model_fields]
_LONGEST_LABEL = 60


@dataclass(frozen=True)
class Group:
    env: str
    label: str
    """The same on every env where the method and its telling settings are."""
    settings: dict[str, Any]
    """Those in which groups of its method differ, on any env of its suite; and any other terms."""
    records: list[Record]


def grouped(records: list[Record]) -> list[Group]:
    alike: dict[str, dict[int, Record]] = {}
    for record in sorted(records, key=lambda record: -record.steps):
        seeds = alike.setdefault(_key([record.config.env, _method(record), _settings(record)]), {})
        if (first := seeds.setdefault(record.config.run.seed, record)) is not record:
            warn(f"The report leaves out {record.path}, which repeats the settings and seed of {first.path}.")
    order = {record.path: index for index, record in enumerate(records)}
    teams = sorted(([x[seed] for seed in sorted(x)] for x in alike.values()), key=lambda x: order[x[0].path])
    examples = [(team[0].config.env, _method(team[0]), _settings(team[0])) for team in teams]

    telling: dict[tuple[str, str], dict[str, None]] = {}
    for team, (env, method, _) in zip(teams, examples, strict=True):
        rivals = [x[2] for x in examples if x[:2] == (env, method)]
        telling.setdefault((_suite(team[0]), method), {}).update(dict.fromkeys(_differing(rivals)))

    groups, labels = [], dict[str, str]()
    for team, (env, method, values) in zip(teams, examples, strict=True):
        own = {name: values.get(name) for name in telling[_suite(team[0]), method]}
        label = labels.setdefault(_key([method, own]), _label(method, own, labels.values()))
        terms = _differing([{name: x[2].get(name) for name in _TERMS} for x in examples if x[0] == env])
        groups.append(Group(env, label, own | {name: values.get(name) for name in terms}, team))
    return groups


def _suite(record: Record) -> str:
    return standard.suite if (standard := standard_for(record.config)) else ""


def shown(value: Any) -> str:
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)


def _method(record: Record) -> str:
    config = record.config
    return config.method.name + " on keypoints" * bool(config.vision) + " tuned" * bool(config.tuning)


def _settings(record: Record) -> dict[str, Any]:
    config = record.config
    values = {name: x for name, x in config.values().items() if name not in _INCIDENTAL}
    values |= {f"{part} from Python": label for part, label in config.from_python.items()}
    return values | {"evaluated": config.run.eval_every > 0}


def _key(value: Any) -> str:
    return json.dumps(value, sort_keys=True, default=str)


def _differing(examples: list[dict[str, Any]]) -> list[str]:
    names = dict.fromkeys(name for settings in examples for name in settings)
    return [name for name in names if len({_key(settings.get(name)) for settings in examples}) > 1]


def _label(method: str, settings: dict[str, Any], taken: Iterable[str]) -> str:
    """One that would be too long for a legend is a number."""
    label, taken = " ".join([method, *(f"{name}={shown(x)}" for name, x in settings.items())]), list(taken)
    if len(label) <= _LONGEST_LABEL and label not in taken:
        return label
    return f"{method} #{1 + sum(other.startswith(f'{method} #') for other in taken)}"
