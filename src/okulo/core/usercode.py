"""The user's own code: import it, tell it from that of libraries, and point at its errors."""

import functools
import importlib
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from okulo.core.errors import UsageError

E = TypeVar("E", bound=BaseException)

_PACKAGE = Path(__file__).parents[1]


@functools.cache
def is_users(module: str | None) -> bool:
    """Whether a module is a script, a notebook or a file that was not installed as a library."""
    if module is None or module == "__main__":
        return True
    if module.partition(".")[0] in (*sys.stdlib_module_names, "okulo"):
        return False
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return not {"site-packages", "dist-packages"} & set(Path(file).parts)


def import_users_module(module: str, purpose: str) -> ModuleType:
    search_working_directory()
    try:
        return importlib.import_module(module)
    except (Exception, SystemExit) as error:
        refusal = UsageError(f"Cannot import {module!r} for {purpose}: {explain(error)}.")
        is_missing = isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}.")
        raise (refusal if is_missing else with_traceback(refusal, error)) from error


def search_working_directory() -> None:
    """Let a module be a file beside the user, as it may under `python script.py`."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def explain(error: BaseException) -> str:
    """An exception and the line that raised it, for the first line of a message."""
    where = traceback.extract_tb(error.__traceback__)[-1]
    place = "" if _is_ours(where) else f" ({Path(where.filename).name}, line {where.lineno})"
    return f"{type(error).__name__}: {' '.join(str(error).split())}{place}"


def with_traceback(error: E, cause: BaseException) -> E:
    """`error`, with the calls outside okulo that led to `cause` as a note. A note survives pickling."""
    frames = traceback.extract_tb(cause.__traceback__)
    theirs = [x for x in frames if not (_is_ours(x) or x.filename.startswith("<frozen importlib"))]
    if any("gymnasium" not in Path(x.filename).parts for x in theirs) and not _is_ours(frames[-1]):
        lines = [*traceback.format_list(theirs), *traceback.format_exception_only(cause)]
        error.add_note(f"Traceback (most recent call last):\n{''.join(lines).rstrip()}")
    return error


def notes_of(error: BaseException | None) -> list[str]:
    """The notes of an error, or of the nearest of its causes that has any."""
    while error is not None and not hasattr(error, "__notes__"):
        error = error.__cause__
    return list(getattr(error, "__notes__", ()))


def _is_ours(frame: traceback.FrameSummary) -> bool:
    return Path(frame.filename).is_relative_to(_PACKAGE)
