"""A run's record of the parts that its settings only name, and of what was changed while it trained."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from okulo.envs import probing

Parts = Mapping[str, str]
"""Such as `{"env length": "8", "env code": "#1f2e3d4c python3.11", "footage": "#77aa01bc"}`."""

UNKNOWN = probing.UNKNOWN
BEHAVIOUR = "env behaviour"
ATTRIBUTE = "env attribute "
"""How the names of the numbers begin that a new env holds."""
THE_RUNS = " (the run's)"
"""Follows a number that equals the run's own seed or length."""
_MOST_NAMED = 6


class Event(BaseModel):
    """Something that makes a run differ from one that was trained straight through."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    kind: Literal["extended", "changed"]
    step: Annotated[int, Field(ge=0)]
    """Of the checkpoint from which it went on."""
    before: str
    """The earlier --steps, or the parts that the user changed on purpose."""


def differing(one: Parts, other: Parts) -> list[str]:
    """The names of the parts that differ. A run of format 1 has no record, and agrees with any."""
    if not (one and other):
        return []
    names = [
        name for name in dict.fromkeys([*one, *other]) if not _agree(name, one.get(name), other.get(name))
    ]
    # An env that is given each run's seed may be built from it.
    has_other_seed = any(
        "seed" in name.lower() and text.endswith(THE_RUNS) and other.get(name, text) != text
        for name, text in one.items()
    )
    return [name for name in names if not (has_other_seed and is_observed(name))]


def is_observed(name: str) -> bool:
    """Whether a part was found by making the env, and so follows from the others unless something hides."""
    return name == BEHAVIOUR or name.startswith(ATTRIBUTE)


def bare(text: str) -> str:
    return text.removesuffix(THE_RUNS)


def differences(saved: Parts, wanted: Parts) -> list[str]:
    """In words."""
    names = differing(saved, wanted)
    names = [name for name in names if not name.startswith(ATTRIBUTE)] or names
    texts = [_difference(name, saved.get(name, "none"), wanted.get(name, "none")) for name in names]
    return texts[:_MOST_NAMED] + [f"and {len(texts) - _MOST_NAMED} more"] * (len(texts) > _MOST_NAMED)


def _difference(name: str, before: str, now: str) -> str:
    if name == BEHAVIOUR:
        return "the env, behind its wrappers, plays the same seed and actions differently"
    return (
        f"{name} has changed"
        if before.startswith("#")
        else f"{name} was {bare(before)}, and is now {bare(now)}"
    )


def _agree(name: str, one: str | None, other: str | None) -> bool:
    if one is None or other is None or UNKNOWN in (one, other):
        return UNKNOWN in (one, other) or name.startswith(ATTRIBUTE)
    if one.endswith(THE_RUNS) and other.endswith(THE_RUNS):
        return True
    if name == BEHAVIOUR:
        return probing.agree(one, other)
    is_other_python = name.endswith(" code") and one.partition(" ")[2] != other.partition(" ")[2]
    return bare(one) == bare(other) or is_other_python
