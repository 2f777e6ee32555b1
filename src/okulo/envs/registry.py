"""Find an env by its id."""

import importlib

import gymnasium
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from okulo.core.errors import UsageError, suggest
from okulo.core.usercode import import_users_module
from okulo.envs import suites


def find(env_id: str) -> EnvSpec:
    """The registered env of that id, or of Gymnasium's `module:Id` form, in any letter case."""
    module, _, name = env_id.strip().rpartition(":")
    if "/" in module:
        raise UsageError(f"Unknown env {env_id!r}. Write your own as module:Id, with dots between folders.")
    if module:
        import_users_module(module, f"the env {env_id}")
    known_here = gymnasium.registry.get(name)
    suite = suites.suite_named_by(name)
    if suite and not module and (known_here is None or suites.is_gymnasiums(known_here)):
        suites.load(suite, name)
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


def all_envs() -> dict[str, EnvSpec]:
    importlib.import_module("ale_py")  # registers the Atari games
    return gymnasium.registry
