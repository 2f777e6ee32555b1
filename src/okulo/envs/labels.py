"""How a Gymnasium env names its propositions, and says which one holds."""

import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import gymnasium

from okulo.core.errors import UsageError


def propositions_of(env: gymnasium.Env[Any, Any], name: str) -> tuple[str, ...]:
    if not env.has_wrapper_attr("propositions"):
        raise UsageError(
            f"{name} names no propositions. Give it an attribute such as propositions = ('gem', 'door'), "
            "and report the one that holds, or None, in info['proposition']. Or try okulo/GridWorld-v1."
        )
    names = env.get_wrapper_attr("propositions")
    is_list = isinstance(names, Sequence) and not isinstance(names, str)
    if not (is_list and names and all(isinstance(x, str) for x in names)):
        raise UsageError(f"{name}'s propositions must be a list of names; got {reprlib.repr(names)}.")
    if len({x.lower() for x in names}) < len(names):
        raise UsageError(f"Two of {name}'s propositions have the same name: {', '.join(names)}.")
    return tuple(map(str, names))


def symbol_in(info: Mapping[str, Any], propositions: tuple[str, ...]) -> int:
    """The number of the proposition that holds, or the number after the last if none does."""
    if "proposition" not in info:
        raise ValueError("step's info has no 'proposition'; it must be a proposition's name, or None")
    reported = info["proposition"]
    held = [*reported] if isinstance(reported, Iterable) and not isinstance(reported, str) else [reported]
    held = [name for name in held if name not in (None, "")]
    if len(held) > 1:
        raise ValueError(f"info['proposition'] is {reprlib.repr(reported)}, but only one may hold at a time")
    if held and held[0] not in propositions:
        raise ValueError(
            f"info['proposition'] is {reprlib.repr(reported)}, not None or one of {', '.join(propositions)}"
        )
    return propositions.index(held[0]) if held else len(propositions)
