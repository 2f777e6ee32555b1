"""Find a method: a built-in one by its name, or a user's by its `module:NAME` or its spec.

Each folder in `okulo.methods` offers, in its `spec.py`, any of `METHODS`, `AGENT_ADD_ONS` and `COMMANDS`.
"""

import copyreg
import functools
import importlib
import importlib.util
import pkgutil
import re
import sys
from dataclasses import fields, replace
from typing import Any

from okulo.core.actions import Actions
from okulo.core.errors import UsageError, suggest
from okulo.core.settings.base import Settings
from okulo.core.settings.run import AtariSettings, EnvSettings, ProcgenSettings, RunSettings
from okulo.core.settings.tuning import ClusterSettings
from okulo.core.spec import ANY_ACTIONS, AddOn, Command, MethodSpec, resolve
from okulo.core.usercode import explain, import_users_module, is_users

FROM_PYTHON = "python"
"""The source of a method that no module holds, such as one in a notebook or in the running script."""

_PACKAGE = "okulo.methods"
_NAME = re.compile(r"[a-z0-9][a-z0-9_+-]{0,39}")
# Arguments of `okulo.train`, and keys of a run's config.
_RESERVED = (
    *("method", "env", "out", "preset", "config", "wrappers", "video", "render", "progress", "help"),
    *("callback", "callbacks", "callback_metric", "accept_changes"),
    *("format", "method_source", "suite", "unset", "tuning", "from_python", "parts", "history", "versions"),
)
# The users' methods that this process was given, by the source and the name that a run records.
_given: dict[tuple[str, str], MethodSpec] = {}


def _offered(kind: str) -> list[Any]:
    folders = pkgutil.iter_modules(importlib.import_module(_PACKAGE).__path__)
    modules = (f"{_PACKAGE}.{folder.name}.spec" for folder in folders if folder.ispkg)
    specs = (importlib.import_module(name) for name in modules if importlib.util.find_spec(name))
    return [offer for module in specs for offer in getattr(module, kind, ())]


@functools.cache
def built_in_methods() -> dict[str, MethodSpec]:
    return {spec.name: _completed(spec) for spec in sorted(_offered("METHODS"), key=lambda x: x.name)}


def further_commands() -> list[Command]:
    return _offered("COMMANDS")


def _completed(spec: MethodSpec, source: str = "") -> MethodSpec:
    shared = _offered("AGENT_ADD_ONS") if spec.takes_agent_add_ons else []
    missing = [x for x in shared if x not in spec.add_ons]
    return replace(spec, add_ons=(*spec.add_ons, *missing), source=source)


def find_method(method: str | MethodSpec) -> MethodSpec:
    """The spec of a built-in method, such as `ppo`, or of a user's `module:NAME`."""
    built_in = built_in_methods()
    if isinstance(method, MethodSpec):
        is_known = method in built_in.values() or method in _given.values()
        return method if is_known else _users(method, _source_of(method))
    if not isinstance(method, str):
        raise UsageError(f"The method must be a name or a MethodSpec; got {type(method).__name__}.")
    if ":" in method:
        return _users(_imported(method.strip()), method.strip())
    if spec := built_in.get(method.strip().lower()):
        return spec
    hint = f"Choose from: {', '.join(built_in)}. Write your own as module:NAME."
    raise UsageError(f"Unknown method {method!r}. {suggest(method, built_in, hint)}")


def given(source: str, name: str) -> MethodSpec | None:
    return _given.get((source, name))


def give(spec: MethodSpec, source: str) -> None:
    """Let `spec` stand for the method of its name in the runs that record that source."""
    _given[source, spec.name] = spec


def _pickled(spec: MethodSpec) -> tuple[Any, ...]:
    """Another process finds a built-in method by its name, and comes to know a user's."""
    if spec in built_in_methods().values():
        return find_method, (spec.name,)
    return _unpickled, ({x.name: getattr(spec, x.name) for x in fields(spec)},)


def _unpickled(values: dict[str, Any]) -> MethodSpec:
    spec = MethodSpec(**values)
    if spec.source:
        give(spec, spec.source)
    return spec


copyreg.pickle(MethodSpec, _pickled)


def check_actions(method: MethodSpec, actions: Actions, env: str) -> None:
    kind = actions.kind if actions.bounded else f"unbounded {actions.kind}"
    if kind not in method.actions:
        others = [x for x in built_in_methods().values() if x.acts and not x.needs_propositions]
        raise UsageError(
            f"{method.name} needs {' or '.join(method.actions)} actions, but {env} has {kind} ones. "
            f"Use one of: {', '.join(x.name for x in others if kind in x.actions)}."
        )


def _imported(source: str) -> MethodSpec:
    module_name, _, name = source.rpartition(":")
    if "/" in module_name or module_name.endswith(".py") or not module_name:
        raise UsageError(f"Unknown method {source!r}. Write your own as module:NAME, without .py or slashes.")
    module = import_users_module(module_name, f"the method {source}")
    if not hasattr(module, name):
        specs = [key for key, value in vars(module).items() if isinstance(value, MethodSpec)]
        hint = f"It has: {', '.join(specs)}." if specs else "It defines no MethodSpec."
        raise UsageError(f"The module {module_name} has no {name!r}. {hint}")
    if not isinstance(spec := getattr(module, name), MethodSpec):
        raise UsageError(f"{source} must be an okulo.core.MethodSpec; it is a {type(spec).__name__}.")
    return spec


def _source_of(spec: MethodSpec) -> str:
    """The running script does not count, since importing it would run it again."""
    homes = [getattr(part, "__module__", "") for part in (spec.trainer, spec.settings)]
    for home in [*homes, *filter(is_users, list(sys.modules))]:
        if home in sys.modules and not home.startswith("__"):
            for name, value in list(getattr(sys.modules[home], "__dict__", {}).items()):
                if value is spec:
                    return f"{home}:{name}"
    return FROM_PYTHON


def _users(spec: MethodSpec, source: str) -> MethodSpec:
    if spec in built_in_methods().values():
        return spec
    if problem := _problem_with(spec):
        raise UsageError(f"The method {spec.name if source == FROM_PYTHON else source} {problem}.")
    give(completed := _completed(spec, source), source)
    return completed


def _problem_with(spec: MethodSpec) -> str | None:
    if not (isinstance(spec.name, str) and _NAME.fullmatch(spec.name)):
        return f"needs a name of at most 40 small letters, digits and hyphens; got {spec.name!r}"
    if spec.name in built_in_methods():
        return f"has the name of the built-in {spec.name}. Give it one of its own"
    if not all(isinstance(add_on, AddOn) for add_on in spec.add_ons):
        return "has an add-on that is no okulo.core.AddOn"
    groups = [spec.settings, *(add_on.settings for add_on in spec.add_ons)]
    if not all(isinstance(group, type) and issubclass(group, Settings) for group in groups):
        return "needs settings that are a subclass of okulo.core.Settings"
    names = [name for group in groups for name in group.model_fields]
    if twice := [name for name in names if names.count(name) > 1]:
        return f"has the setting {twice[0]} twice, through an add-on"
    taken = (*_RESERVED, *RunSettings.model_fields, *EnvSettings.model_fields, *ClusterSettings.model_fields)
    if reserved := [name for name in names if name in taken or name != name.lower()]:
        return (
            f"has a setting {reserved[0]}, which is a name of okulo's own or has capitals. Rename it, or "
            "give okulo's setting another default with presets=Presets(tuned=...)"
        )
    known = (
        *_completed(spec).all_settings.model_fields,
        *taken,
        *AtariSettings.model_fields,
        *ProcgenSettings.model_fields,
    )
    for presets in (spec.presets, *(add_on.presets for add_on in spec.add_ons)):
        if unknown := [name for name in presets.names() if name not in known]:
            return f"has a value for {unknown[0]} in its presets, which is no setting"
    for part in ("trainer", "policy"):
        if not (callable(getattr(spec, part)) or isinstance(getattr(spec, part), str)):
            return f"needs a class or a function as its {part}"
        try:
            resolve(getattr(spec, part))
        except (ImportError, AttributeError, ValueError) as error:
            return f"has no {part}. Cannot import {getattr(spec, part)}: {explain(error)}"
    if isinstance(spec.actions, str) or not set(spec.actions) <= set(ANY_ACTIONS):
        return f"needs as its actions a tuple of any of {', '.join(ANY_ACTIONS)}; got {spec.actions!r}"
    if any(add_on.loss_term for add_on in spec.add_ons) and not spec.takes_loss_terms:
        return "has an add-on with a loss term, and a trainer that takes none. Add it to ppo"
    return None
