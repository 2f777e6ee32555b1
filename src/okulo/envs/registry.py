"""Find an env by its id."""

import importlib
import sys
from pathlib import Path

import gymnasium
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from okulo.core.errors import UsageError, suggest
from okulo.core.usercode import explain, with_traceback


def find(env_id: str) -> EnvSpec:
    """The registered env of that id, or of Gymnasium's `module:Id` form, in any letter case."""
    module, _, name = env_id.strip().rpartition(":")
    if "/" in module:
        raise UsageError(f"Unknown env {env_id!r}. Write your own as module:Id, with dots between folders.")
    if module:
        search_working_directory()
        try:
            importlib.import_module(module)
        except Exception as error:
            refusal = UsageError(f"Cannot import {module!r} for the env {env_id}: {explain(error)}.")
            is_missing = isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}.")
            raise (refusal if is_missing else with_traceback(refusal, error)) from error
    if name in gymnasium.registry:
        return gymnasium.registry[name]
    known = all_envs()
    for candidate, spec in known.items():
        if candidate.lower() == name.lower():
            return spec
    try:
        namespace, base, version = parse_env_id(name)
    except gymnasium.error.Error:
        pass
    else:
        if version is None and (newest := find_highest_version(namespace, base)) is not None:
            return known[get_env_id(namespace, base, newest)]
    hint = suggest(name, known, "`okulo list envs` shows them; write your own as module:Id.")
    raise UsageError(f"Unknown env {name!r}. {hint}")


def search_working_directory() -> None:
    """Let `module:Id` mean a file beside the user, as it does under `python script.py`."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def all_envs() -> dict[str, EnvSpec]:
    importlib.import_module("ale_py")  # registers the Atari games
    return gymnasium.registry
