"""A run's record of the parts that its settings only name, and of what was changed while it trained."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from okulo.envs import probing

Parts = Mapping[str, str]
"""Such as `{"env length": "8", "env code": "#1f2e3d4c python3.11", "footage": "#77aa01bc"}`."""

UNKNOWN = probing.UNKNOWN
BEHAVIOUR = "env behaviour"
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
    return [
        name for name in dict.fromkeys([*one, *other]) if not _agree(name, one.get(name), other.get(name))
    ]


def differences(saved: Parts, wanted: Parts) -> list[str]:
    """In words."""
    names = differing(saved, wanted)
    texts = [_difference(name, saved.get(name, "none"), wanted.get(name, "none")) for name in names]
    return texts[:_MOST_NAMED] + [f"and {len(texts) - _MOST_NAMED} more"] * (len(texts) > _MOST_NAMED)


def _difference(name: str, before: str, now: str) -> str:
    if name == BEHAVIOUR:
        return "the env, behind its wrappers, plays the same seed and actions differently"
    return f"{name} has changed" if before.startswith("#") else f"{name} was {before}, and is now {now}"


def _agree(name: str, one: str | None, other: str | None) -> bool:
    if one is None or other is None or UNKNOWN in (one, other):
        return UNKNOWN in (one, other) or one == other
    if name == BEHAVIOUR:
        return probing.agree(one, other)
    is_other_python = name.endswith(" code") and one.partition(" ")[2] != other.partition(" ")[2]
    return one == other or is_other_python
