"""Runs that differ only in their seed, and what tells such groups apart."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from okulo.config import parts
from okulo.config.describing import digest
from okulo.config.run_config import Config
from okulo.core.errors import warn
from okulo.core.settings.run import ProcgenSettings
from okulo.core.settings.schedule import Schedule
from okulo.reporting.published import standard_for
from okulo.reporting.records import Record

# These change how a run is carried out or watched, and not what it learns.
_INCIDENTAL = {"seed", "device", "threads", "compile", "env_processes", "hang_seconds"}
_INCIDENTAL |= {"log_every", "checkpoint_every", "eval_every", "video_every", "name", "first_format"}
_INCIDENTAL |= {"log_info", "logger", "keep_checkpoints", "eval_share"}
# With any of these, a score is not the env's usual one. So they are shown even if all groups agree on them.
_ALWAYS_SHOWN = ["wrapper", "from_pixels", "pixel_size", "action_repeat", "action_mask"]
_ALWAYS_SHOWN += ["eval_env", "eval_env_kwargs", "init_from", "target_score"]
# Where these differ, two methods have not had the same task.
_TERMS = ["steps", "env_kwargs", "bars", "eval_max_steps", "wrappers from Python"]
_TERMS += ["sticky_actions", "frame_skip", "noop_max", *ProcgenSettings.model_fields, *_ALWAYS_SHOWN]
_EVENTS = ("extended_from", "changed_midway")
_LONGEST_LABEL = 60


@dataclass(frozen=True)
class Group:
    env: str
    label: str
    """The same on every env where the method and its telling settings are."""
    settings: dict[str, Any]
    """Those in which groups of its method differ, on any env of its suite; and any other terms."""
    terms: dict[str, Any]
    """What a caption must tell: how its task differs, and what a label that is a number stands for."""
    records: list[Record]


def grouped(records: list[Record]) -> list[Group]:
    alike: dict[str, dict[int, Record]] = {}
    settings = _with_parts(records)
    for record in sorted(records, key=lambda record: -record.steps):
        seeds = alike.setdefault(_key([record.config.env, *_names(record), settings[record.path]]), {})
        if (first := seeds.setdefault(record.config.run.seed, record)) is not record:
            warn(f"The report leaves out {record.path}, which repeats the settings and seed of {first.path}.")
    order = {record.path: index for index, record in enumerate(records)}
    seed_groups = sorted(
        ([x[seed] for seed in sorted(x)] for x in alike.values()), key=lambda x: order[x[0].path]
    )
    examples = [(x[0].config.env, _names(x[0])[0], settings[x[0].path]) for x in seed_groups]

    telling: dict[tuple[str, str], dict[str, None]] = {}
    for runs, (env, method, _) in zip(seed_groups, examples, strict=True):
        rivals = [x[2] for x in examples if x[:2] == (env, method)]
        telling.setdefault((_suite(runs[0]), method), {}).update(dict.fromkeys(_telling(rivals)))

    groups = []
    labels = dict[str, str]()
    for runs, (env, method, values) in zip(seed_groups, examples, strict=True):
        own = {name: values.get(name) for name in telling[_suite(runs[0]), method]}
        label = labels.setdefault(_key([method, own]), _label(method, own, labels.values()))
        others = [x[2] for x in examples if x[0] == env]
        of_task = [*_TERMS, *(name for record in records for name in record.config.method.task_settings)]
        terms = [x for x in _telling(others) if x in of_task or x.startswith(("env ", "wrapper ", "footage"))]
        unusual = _unusual(runs[0].config)
        hidden = _telling(others) if runs[0].config.run.name else []  # a name hides what differs
        listed = own | {name: values.get(name) for name in (*hidden, *terms, *unusual)}
        told = [*own] * label.startswith(f"{method} #") + [x for x in terms if x not in _ALWAYS_SHOWN]
        said = {name: listed[name] for name in (*told, *unusual) if listed[name] is not None}
        groups.append(Group(env, label, listed, said, runs))
    return groups


def _unusual(config: Config) -> list[str]:
    """The settings that are always shown, where they do not have their default."""
    fields = type(config.run).model_fields | type(config.envs).model_fields
    values = config.values()
    known = [name for name in _ALWAYS_SHOWN if name in fields]
    return [name for name in known if values[name] != json.loads(_key(fields[name].default))]


def _suite(record: Record) -> str:
    return standard.suite if (standard := standard_for(record.config)) else ""


def shown(value: Any) -> str:
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)


def _names(record: Record) -> tuple[str, str]:
    """What its label begins with, and its method."""
    config = record.config
    words = [config.method.name, *(add_on.label for add_on in config.add_ons), "tuned" * bool(config.tuning)]
    method = " ".join(filter(None, words))
    return config.run.name or method, method


def _with_parts(records: list[Record]) -> dict[Path, dict[str, Any]]:
    """Each run's settings, and its parts as the first run that agrees with it has them.

    A run of format 1 has no record of its parts. It joins newer runs only if all of those agree, and if it
    has nothing from Python.
    """
    variants: dict[str, list[dict[str, str]]] = {}
    used: dict[str, dict[int, dict[str, str]]] = {}
    chosen: dict[Path, dict[str, str]] = {}
    for record in sorted(records, key=lambda record: not record.config.parts):
        config = record.config
        known = variants.setdefault(_key([config.env, config.from_python]), [])
        peers = used.setdefault(_key([config.env, _settings(record)]), {})
        if not config.parts:
            candidates = [*peers.values()] or known
            chosen[record.path] = candidates[0] if len(candidates) == 1 and not config.from_python else {}
            continue
        own = next((x for x in known if not parts.differing(x, config.parts)), None)
        if own is None:
            known.append(own := dict(config.parts))
        own.update({name: x for name, x in config.parts.items() if own.get(name) == parts.UNKNOWN})
        chosen[record.path] = peers[id(own)] = own
    return {record.path: _settings(record) | _shown_parts(chosen[record.path]) for record in records}


def _shown_parts(own: dict[str, str]) -> dict[str, str]:
    checksums = {name: text.partition(" ")[0] for name, text in own.items() if name.endswith(" code")}
    behaviour = {name: digest(text) for name, text in own.items() if name == parts.BEHAVIOUR}
    return {name: parts.bare(text) for name, text in own.items()} | checksums | behaviour


def _settings(record: Record) -> dict[str, Any]:
    config = record.config
    values = {name: x for name, x in config.values().items() if name not in _INCIDENTAL}
    values |= {f"tuning {name}" if name in values else name: x for name, x in config.tuning_values().items()}
    values |= {f"{part} from Python": label for part, label in config.from_python.items()}
    values["method"] = _names(record)[1]
    extensions = [f"{x.before} at step {x.step}" for x in config.history if x.kind == "extended"]
    if _depends_on_length(config) and (extensions or record.rate_rose_again):
        values["extended_from"] = ", ".join(extensions) or "fewer steps"
    if changes := [x.before for x in config.history if x.kind == "changed"]:
        values["changed_midway"] = "; ".join(changes)
    return values | {"evaluated": config.run.eval_every > 0}


def _depends_on_length(config: Config) -> bool:
    """Whether its first steps would have been others under a larger --steps."""

    def is_share(value: object) -> bool:
        if isinstance(value, Schedule):
            return value.kind != "constant" and value.span_is_percent
        return isinstance(value, str) and value.endswith("%")

    agent = config.agent
    return (
        bool(config.tuning)
        or config.method.plans_by_steps
        or any(is_share(x) and not agent.why_idle(name) for name, x in agent)
    )


def _key(value: Any) -> str:
    return json.dumps(value, sort_keys=True, default=str)


def _telling(examples: list[dict[str, Any]]) -> list[str]:
    """What differs, without the env's attributes and the checksums where the rest tells the groups apart."""
    names = _differing(examples)

    def count(chosen: list[str]) -> int:
        return len({_key([settings.get(name) for name in chosen]) for settings in examples})

    for checksum in [x for x in names if parts.is_observed(x)] + [x for x in names if x.endswith(" code")]:
        if count(others := [x for x in names if x != checksum]) == count(names):
            names = others
    return names


def _differing(examples: list[dict[str, Any]]) -> list[str]:
    names = dict.fromkeys(name for settings in examples for name in settings)
    return [name for name in names if len({_key(settings.get(name)) for settings in examples}) > 1]


def _label(method: str, settings: dict[str, Any], taken: Iterable[str]) -> str:
    """One that would be too long for a legend is a number."""
    words = [f"{name}={shown(x)}" for name, x in settings.items() if x is not None or name not in _EVENTS]
    label = " ".join([method, *words])
    taken = list(taken)
    if len(label) <= _LONGEST_LABEL and label not in taken:
        return label
    return f"{method} #{1 + sum(other.startswith(f'{method} #') for other in taken)}"
