"""Tasks without an end. Such a task is played as one finite goal after another, each of which is a cycle.

A cycle's goal is all that is owed when it begins (the breakpoints of Miyano and Hayashi, 1984). So a trace
satisfies the task exactly if it is never violated and its count of cycles grows without bound.
"""

import functools
from typing import NamedTuple

from okulo.methods.ltl import formula as ltl
from okulo.methods.ltl.formula import FALSE, TRUE, Formula, Token, conjuncts, progress
from okulo.methods.ltl.until_form import keeping

_REMEMBERED = 1 << 15


class Cycle(NamedTuple):
    """Where an endless task stands."""

    remaining: Formula
    goal: Formula
    """What this cycle still needs."""
    completed: int = 0

    @property
    def is_constant(self) -> bool:
        return False

    @property
    def formulas(self) -> list[Formula]:
        """All that a step acts on."""
        return [self.remaining, self.goal, persistent(self.remaining)]

    def after(self, symbol: int, remaining: Formula) -> "Cycle":
        """Where what is to persist does not hold, the cycles so far no longer count."""
        if progress(persistent(remaining), symbol) is FALSE:
            return opening(remaining)
        goal = progress(self.goal, symbol)
        return (
            opening(remaining, self.completed + 1) if goal is TRUE else Cycle(remaining, goal, self.completed)
        )


def opening(remaining: Formula, completed: int = 0) -> Cycle:
    return Cycle(remaining, _owed(remaining, anew=True), completed)


def never_ends(f: Formula) -> bool:
    return any(x.token == Token.ALWAYS or _is_persistence(x) for x in conjuncts(f))


def unplayable_part(f: Formula) -> Formula | None:
    """A conjunct that is none of: a finite task, G of one, F G of a condition, and a rule without F or U."""
    for part in conjuncts(f):
        inner = part.operands[0] if part.token == Token.ALWAYS else part
        if Token.ALWAYS in inner.code and _has_goals(inner) and not _is_persistence(part):
            return part
    return None


@functools.lru_cache(_REMEMBERED)
def persistent(f: Formula) -> Formula:
    """The condition p of its conjuncts F G p."""
    if f.token == Token.OR:  # progression has multiplied them out, so every operand has them
        return persistent(f.operands[0])
    return ltl.all_of(x.operands[0].operands[0] for x in conjuncts(f) if _is_persistence(x))


@functools.lru_cache(_REMEMBERED)
def instruction(remaining: Formula, goal: Formula, overlap: bool) -> Formula:
    """The finite task that a policy is told: `!c U a` for `G F a & G !c`. Without a goal, the rules."""
    goal = ltl.all_of([goal, _owed(remaining, anew=False)])
    if (condition := persistent(remaining)) is not TRUE:
        goal = ltl.eventually(keeping(condition, goal))
    if goal is TRUE:
        return remaining
    rules = [x.operands[0] for x in conjuncts(remaining) if x.token == Token.ALWAYS]
    told = keeping(ltl.all_of(x for x in rules if not x.is_temporal), goal)
    told = told if overlap else ltl.one_at_a_time(told)
    return remaining if told.is_constant else told


@functools.lru_cache(_REMEMBERED)
def _owed(f: Formula, anew: bool) -> Formula:
    """Its finite part. If `anew`, each G asks for its goals once more."""
    if f.token in (Token.AND, Token.OR):
        return ltl.rebuild(f.token, [_owed(operand, anew) for operand in f.operands])
    if f.token == Token.ALWAYS and anew and _has_goals(f):
        return f.operands[0]
    return TRUE if Token.ALWAYS in f.code else f


def _has_goals(f: Formula) -> bool:
    return Token.EVENTUALLY in f.code or Token.UNTIL in f.code


def _is_persistence(f: Formula) -> bool:
    return (
        f.code.startswith(bytes((Token.EVENTUALLY, Token.ALWAYS)))
        and not f.operands[0].operands[0].is_temporal
    )
