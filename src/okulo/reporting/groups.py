"""Runs that differ only in their seed, and what tells such groups apart."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from okulo.errors import warn
from okulo.reporting.published import standard_for
from okulo.reporting.records import Record

# These change how a run is carried out or watched, and not what it learns.
_INCIDENTAL = {"seed", "device", "threads", "compile", "env_processes", "hang_seconds"}
_INCIDENTAL |= {"log_every", "checkpoint_every", "eval_every", "video_every"}
_LONGEST_LABEL = 60


@dataclass(frozen=True)
class Group:
    env: str
    label: str
    """The same on every env where the method and the settings below are."""
    settings: dict[str, Any]
    """Those in which groups of its method differ, on any one env of its suite."""
    records: list[Record]


def grouped(records: list[Record]) -> list[Group]:
    alike: dict[tuple[str, str, str], dict[str, dict[int, Record]]] = {}
    for record in records:
        standard = standard_for(record.config)
        variants = alike.setdefault(
            (record.config.env, standard.suite if standard else "", _method(record)), {}
        )
        seeds = variants.setdefault(_key(_settings(record)), {})
        if (first := seeds.setdefault(record.config.run.seed, record)) is not record:
            warn(f"The report leaves out {record.path}, which repeats the settings and seed of {first.path}.")

    telling: dict[tuple[str, str], dict[str, None]] = {}
    for (_, suite, method), variants in alike.items():
        examples = [_settings(next(iter(seeds.values()))) for seeds in variants.values()]
        telling.setdefault((suite, method), {}).update(dict.fromkeys(_differing(examples)))

    groups, labels = [], dict[str, str]()
    for (env, suite, method), variants in alike.items():
        for seeds in variants.values():
            own = [seeds[seed] for seed in sorted(seeds)]
            settings = {name: _settings(own[0]).get(name) for name in telling[suite, method]}
            label = labels.setdefault(_key([method, settings]), _label(method, settings, labels.values()))
            groups.append(Group(env, label, settings, own))
    return groups


def shown(value: Any) -> str:
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)


def _method(record: Record) -> str:
    return record.config.method.name + " tuned" * bool(record.config.tuning)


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
