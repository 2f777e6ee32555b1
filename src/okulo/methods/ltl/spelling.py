"""The words of formulas, and how propositions are named among them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

NAME = r"[^\W\d]\w*"
QUOTED = r'"[^"\n]*"'
_SPELLINGS = {
    "!": "! ~ ¬ not",
    "X": "x ○ ◯ next",
    "F": "f <> ◇ ◊ ⋄ ♢ eventually finally",
    "G": "g [] □ ◻ always globally",
    "U": "u until",
    "W": "w",
    "R": "r v",
    "M": "m",
    "&": "& && /\\ ∧ and",
    "|": "| || \\/ \u2228 or",
    "xor": "xor ^ ⊕",
    "->": "-> => → ⇒ implies",
    "<->": "<-> <=> ↔ ⇔ iff",
    "(": "(",
    ")": ")",
}
OPERATORS = {spelling: operator for operator, all_ in _SPELLINGS.items() for spelling in all_.split()}
KEYWORDS = frozenset(x for x in (*OPERATORS, "true", "false") if x.isalpha() and len(x) > 1)


class Alphabet(NamedTuple):
    """An env's propositions."""

    names: tuple[str, ...]
    overlap: bool = False
    """Whether several can hold on one step."""


def quoted(name: str) -> str:
    """As a formula has it."""
    return name if re.fullmatch(NAME, name) and name.lower() not in KEYWORDS else f'"{name}"'


def spelled(symbol: int, names: Sequence[str]) -> str:
    """The propositions of one step, such as `key+door`. It is empty if none holds."""
    return "+".join(name for index, name in enumerate(names) if symbol >> index & 1)
