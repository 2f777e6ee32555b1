"""Which modules a run's config may cause to be imported.

An env id of the form `module:Id` imports a module, which runs code. So that a stranger's run is safe to
open, a config's module is imported only if this user has named that same file before, or imported it.
"""

import contextlib
import hashlib
import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path

from okulo.core.errors import UsageError
from okulo.envs.registry import search_working_directory


def remember(env_id: str) -> None:
    """Note that the user named `env_id` themselves."""
    if module := _module(env_id):
        with contextlib.suppress(OSError, RuntimeError):  # without a home, they name it again with --env
            mark = _mark(module)
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.write_text(f"{module}\n", "utf-8")


def check(env_id: str) -> None:
    module = _module(env_id)
    if not module or module in sys.modules:
        return
    with contextlib.suppress(OSError, RuntimeError, ValueError):
        if _mark(module).exists():
            search_working_directory()
            return
    raise UsageError(
        f"This run's env needs the module {module!r}, which is either out of reach from here or one that you "
        f"have not named before. To import it, which runs its code, add --env with the id {env_id!r}."
    )


def _module(env_id: str) -> str:
    module = env_id.strip().rpartition(":")[0]
    return "" if "/" in module else module  # a path of footage, which imports nothing


def _mark(module: str) -> Path:
    package = module.partition(".")[0]  # found without running anything
    spec = importlib.util.find_spec(package) or importlib.machinery.PathFinder.find_spec(
        package, [str(Path.cwd())]
    )
    places = [] if spec is None else spec.submodule_search_locations or [spec.origin or ""]
    key = "\n".join([module, *sorted({str(Path(place).resolve()) for place in places})])
    home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return home / "okulo" / "trusted" / hashlib.sha256(os.fsencode(key)).hexdigest()[:32]
