"""How a Gymnasium env names its propositions, and says which of them hold."""

import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import gymnasium

from okulo.core.errors import UsageError

_STEPS_TO_TELL = 100


def propositions_of(env: gymnasium.Env[Any, Any], name: str) -> tuple[str, ...]:
    if not env.has_wrapper_attr("propositions"):
        raise UsageError(
            f"{name} names no propositions. Give it an attribute such as propositions = ('gem', 'door'), "
            "and report what holds (a name, a set or None) in info['proposition']. Or try okulo/GridWorld-v1."
        )
    names = env.get_wrapper_attr("propositions")
    is_list = isinstance(names, Sequence) and not isinstance(names, str)
    if not (is_list and names and all(isinstance(x, str) for x in names)):
        raise UsageError(f"{name}'s propositions must be a list of names; got {reprlib.repr(names)}.")
    if len({x.lower() for x in names}) < len(names):
        raise UsageError(f"Two of {name}'s propositions have the same name: {', '.join(names)}.")
    return tuple(map(str, names))


def symbol_in(info: Mapping[str, Any], propositions: tuple[str, ...]) -> int:
    """A bit for each proposition that holds."""
    if "proposition" not in info:
        raise ValueError("step's info has no 'proposition'; it must be a name, a set of names, or None")
    reported = info["proposition"]
    if isinstance(reported, Mapping):
        reported = [name for name, holds in reported.items() if holds]
    symbol = 0
    for name in reported if _is_set(reported) else [reported]:
        if name in propositions:
            symbol |= 1 << propositions.index(name)
        elif name not in (None, ""):
            raise ValueError(
                f"info['proposition'] has {reprlib.repr(name)}, not None or one of {', '.join(propositions)}"
            )
    return symbol


def reports_sets(env: gymnasium.Env[Any, Any]) -> bool:
    """Whether it gives its propositions as a collection, in a short random play."""
    env.action_space.seed(0)
    env.reset(seed=0)
    for _ in range(_STEPS_TO_TELL):
        _, _, terminated, truncated, info = env.step(env.action_space.sample())
        if _is_set(info.get("proposition")):
            return True
        if terminated or truncated:
            env.reset()
    return False


def _is_set(reported: object) -> bool:
    return isinstance(reported, Iterable) and not isinstance(reported, str)
