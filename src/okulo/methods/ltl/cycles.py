"""Tasks without an end. Such a task is played as one finite goal after another, each of which is a cycle.

A cycle's goal is all that is owed when it begins (the breakpoints of Miyano and Hayashi, 1984). So a trace
satisfies the task exactly if it is never violated and its count of cycles grows without bound.
"""

import functools
from typing import NamedTuple

from okulo.methods.ltl import formula as ltl
from okulo.methods.ltl.formula import FALSE, TRUE, Formula, Token, conjuncts, progress
from okulo.methods.ltl.until_form import is_rule, keeping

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


def with_rules_apart(f: Formula) -> Formula:
    """`G(F a & !b)` as `G F a & G !b`, so that a policy is told the same for both."""
    parts: list[Formula] = []
    for x in conjuncts(f):
        splits = x.token == Token.ALWAYS and x.operands[0].is_temporal
        parts += map(ltl.always, conjuncts(x.operands[0])) if splits else [x]
    return ltl.all_of(parts)


def unplayable_part(f: Formula) -> Formula | None:
    """A conjunct that is none of: finite tasks and rules, G of those, and F G of a condition."""
    for part in conjuncts(f):
        inner = _without_rules(part.operands[0] if part.token == Token.ALWAYS else part)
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
    told = keeping(_rule(remaining), goal)
    told = told if overlap else ltl.one_at_a_time(told)
    return remaining if told.is_constant else told


@functools.lru_cache(_REMEMBERED)
def _owed(f: Formula, anew: bool) -> Formula:
    """Its finite part. If `anew`, each G asks for its goals once more."""
    if f.token in (Token.AND, Token.OR):
        return ltl.rebuild(f.token, [_owed(operand, anew) for operand in f.operands])
    if f.token == Token.ALWAYS and anew and _has_goals(f):
        return _owed(f.operands[0], anew=False)
    return TRUE if Token.ALWAYS in f.code else f


def _rule(f: Formula) -> Formula:
    """The condition that its G and W put on every step."""
    if f.token == Token.ALWAYS or (f.token == Token.OR and any(map(is_rule, f.operands))):
        return _now(f)
    return ltl.rebuild(f.token, [_rule(x) for x in f.operands]) if f.token in (Token.AND, Token.OR) else TRUE


def _now(f: Formula) -> Formula:
    """What the first step must show, or `f` fails at once."""
    if f.token in (Token.NEXT, Token.EVENTUALLY):
        return TRUE
    if not f.is_temporal:
        return f
    return (ltl.all_of if f.token == Token.AND else ltl.any_of)(map(_now, f.operands))


def _without_rules(f: Formula) -> Formula:
    """With each `G p` as a mere p, unless it waits under an F, U or X."""
    if f.token in (Token.AND, Token.OR):
        return ltl.rebuild(f.token, [_without_rules(x) for x in f.operands])
    return f.operands[0] if is_rule(f) else f


def _has_goals(f: Formula) -> bool:
    return Token.EVENTUALLY in f.code or Token.UNTIL in f.code


def _is_persistence(f: Formula) -> bool:
    return (
        f.code.startswith(bytes((Token.EVENTUALLY, Token.ALWAYS)))
        and not f.operands[0].operands[0].is_temporal
    )
