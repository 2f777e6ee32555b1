"""Which modules a run's config may cause to be imported.

An env `module:Id` or a method `module:NAME` imports a module, which runs code. So that a stranger's run is
safe to open, a config's module is imported only if this user has named that same file before, or imported it.
"""

import contextlib
import hashlib
import importlib.machinery
import importlib.util
import os
import shlex
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import gymnasium
from pydantic import create_model

from okulo.core import registry
from okulo.core.errors import UsageError
from okulo.core.settings.base import Settings
from okulo.core.settings.wrappers import GYMNASIUMS, WrapperName
from okulo.core.spec import AddOn, MethodSpec
from okulo.core.usercode import search_working_directory


def remember(name: str) -> None:
    """Note that the user named that env or method themselves."""
    if module := _module(name):
        with contextlib.suppress(OSError, RuntimeError):  # without a home, they name it again each time
            _write(_mark(module), module)


def check(env_id: str, kind: str = "env") -> None:
    if not _is_trusted(env_id):
        raise UsageError(_refusal(kind, env_id))


def remember_wrapper(text: str) -> None:
    module, name, _ = WrapperName.parse(text)
    with contextlib.suppress(OSError, RuntimeError):
        _write(_mark(module, name), f"{module}:{name}")


def check_wrappers(texts: Sequence[str]) -> None:
    """Each is a call with arguments, so it is not enough that its module is known: `os` is, too."""
    for text in texts:
        module, name, _ = WrapperName.parse(text)
        if module == GYMNASIUMS and name in gymnasium.wrappers.__all__ and not name.startswith("Record"):
            continue  # those that record write files
        with contextlib.suppress(OSError, RuntimeError, ValueError):
            if _mark(module, name).exists():
                continue
        raise UsageError(
            f"This run has the wrapper {module}:{name}, which is either out of reach from here or one that "
            "you have not named before. To import and call it, which runs its code, add "
            f"{' '.join(f'--wrapper {shlex.quote(x)}' for x in texts)}"
        )


def recorded_method(name: str, source: str, settings: Sequence[str]) -> MethodSpec:
    """The method that a run names.

    If it is a user's, and its code is out of reach, this gives a spec that holds the values of those settings
    and refuses to build anything. The run can then still be compared and reported on.
    """
    if not source:
        if ":" in name:
            raise UsageError(f"Unknown method {name!r}.")
        return registry.find_method(name)
    try:
        method = registry.given(source, name) or _users_method(name, source)
    except UsageError as error:
        return _unavailable(name, source, settings, str(error))
    if gone := [x for x in settings if x not in method.all_settings.model_fields]:
        # The method has lost them since. They still tell its earlier runs apart.
        return replace(method, add_ons=(*method.add_ons, AddOn(settings=_holding(name, gone))))
    return method


def name_method(method: str | MethodSpec, recorded: MethodSpec) -> None:
    """The user says where the method of a run is."""
    spec = method if isinstance(method, MethodSpec) and method.source else registry.find_method(method)
    if spec.name != recorded.name:
        raise UsageError(f"This is a run of {recorded.name}, not of {spec.name}.")
    remember(spec.source)
    registry.give(spec, recorded.source)


def _users_method(name: str, source: str) -> MethodSpec:
    if not _module(source):
        raise UsageError(
            f"This run's method, {name}, came from Python. Give it as method (--method module:NAME)."
        )
    if not _is_trusted(source):
        raise UsageError(_refusal("method", source))
    if (method := registry.find_method(source)).name != name:
        raise UsageError(f"This is a run of {name}, and {source} is now {method.name}.")
    return method


def _unavailable(name: str, source: str, settings: Sequence[str], reason: str) -> MethodSpec:
    def refuse(*_: Any) -> NoReturn:
        raise UsageError(reason)

    held = _holding(name, settings)
    return MethodSpec(name=name, source=source, settings=held, trainer=refuse, policy=refuse, problem=reason)


def _holding(method: str, settings: Sequence[str]) -> type[Settings]:
    """Settings of those names, which take any value."""
    if odd := [x for x in settings if not x.isidentifier() or x.startswith("_") or hasattr(Settings, x)]:
        raise UsageError(f"{method} has no setting {odd[0]!r}.")
    fields: dict[str, Any] = dict.fromkeys(settings, (Any, None))
    return create_model("RecordedSettings", __base__=Settings, **fields)


def _is_trusted(name: str) -> bool:
    module = _module(name)
    if not module or module in sys.modules:
        return True
    with contextlib.suppress(OSError, RuntimeError, ValueError):
        if _mark(module).exists():
            search_working_directory()
            return True
    return False


def _refusal(kind: str, name: str) -> str:
    return (
        f"This run's {kind} needs the module {_module(name)!r}, which is either out of reach from here or "
        f"one that you have not named before. To import it, which runs its code, add --{kind} with the "
        f"{'name' if kind == 'method' else 'id'} {name!r}."
    )


def _module(name: str) -> str:
    module = name.strip().rpartition(":")[0]
    return "" if "/" in module else module  # a path of footage, which imports nothing


def _write(mark: Path, name: str) -> None:
    mark.parent.mkdir(parents=True, exist_ok=True)
    mark.write_text(f"{name}\n", "utf-8")


def _mark(module: str, *names: str) -> Path:
    package = module.partition(".")[0]  # found without running anything
    spec = importlib.util.find_spec(package) or importlib.machinery.PathFinder.find_spec(
        package, [str(Path.cwd())]
    )
    places = [] if spec is None else spec.submodule_search_locations or [spec.origin or ""]
    key = "\n".join([module, *names, *sorted({str(Path(place).resolve()) for place in places})])
    home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return home / "okulo" / "trusted" / hashlib.sha256(os.fsencode(key)).hexdigest()[:32]
