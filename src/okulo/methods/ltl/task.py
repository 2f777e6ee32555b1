"""A task: a formula that an episode can finish."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from okulo.core.errors import UsageError, warn
from okulo.methods.ltl import formula as ltl
from okulo.methods.ltl.automaton import Automaton, automaton_of, is_plain
from okulo.methods.ltl.formula import FALSE, TRUE, Formula, Token, progress, show
from okulo.methods.ltl.syntax import parse

_REMEMBERED = 1 << 15  # a run's lists, and those of an evaluation


@dataclass(frozen=True, slots=True)
class Task:
    formula: Formula
    decided: Mapping[Formula, Formula] = field(default_factory=dict, compare=False)
    """States that are as good as true or false, though progression leaves them open. Samplers have none."""
    is_written: bool = False
    """It came from a user, so its automaton is known to be within the limit."""

    def advance(self, state: Formula, symbol: int) -> Formula:
        following = progress(state, symbol)
        return self.decided.get(following, following)


@functools.lru_cache(_REMEMBERED)
def read_formula(text: str, names: tuple[str, ...]) -> Formula:
    return as_until(parse(text, names))


@functools.lru_cache(_REMEMBERED)
def read_task(text: str, names: tuple[str, ...]) -> Task:
    """The task that a person means by `text`. One that can never succeed is refused."""
    if is_plain(formula := read_formula(text, names)):
        return Task(formula, is_written=True)
    automaton = automaton_of(formula)
    if reason := why_never(automaton, names):
        raise never_succeeds(text, reason)
    for part in _parts(automaton.states[0]):
        if part.token == Token.ALWAYS:
            warn(f"No episode can finish {show(part, names)[:80]}, so only the task's other ways are paid.")
            break
    return task_of(automaton)


def task_of(automaton: Automaton) -> Task:
    pairs = zip(automaton.states, automaton.verdicts.tolist(), strict=True)
    decided = {state: (FALSE, TRUE)[sign > 0] for state, sign in pairs if sign and not state.is_constant}
    return Task(automaton.states[0], decided, is_written=True)


def never_succeeds(text: str, reason: str) -> UsageError:
    shown = " ".join(text.split())
    return UsageError(f"The task {shown[:80]}{'...' * (len(shown) > 80)} can never succeed: {reason}.")


def why_never(automaton: Automaton, names: Sequence[str]) -> str | None:
    if automaton.can_succeed[0]:
        return None
    for part in _parts(automaton.states[0]):
        if part.token == Token.AND:
            now = [operand for operand in part.operands if operand.token >= Token.PROPOSITION]
            if len(now) > 1:
                one, other = (show(operand, names) for operand in now[:2])
                return (
                    f"{one} & {other} asks for both on the same step, and only one proposition holds at a "
                    f"time. For one after the other, write F({one} & F {other})"
                )
    for part in _parts(automaton.states[0]):
        if part.token == Token.ALWAYS:
            return (
                f"{show(part, names)[:80]} would have to hold for ever. Say until when, with U. A G is "
                "read that way only if it has no X, F, G or U inside and is joined by & to all the goals, "
                "as in F b & G !a"
            )
    return "its parts contradict one another, with one proposition a step"


def as_until(f: Formula) -> Formula:
    """Read `F b & G !a` as `!a U b`: what is always to hold must hold until the goals beside it are met.

    This applies where those goals finish the task, and to a G without temporal operators inside it.
    """
    operands = list(f.operands)
    if f.token == Token.AND:
        rules = [x for x in operands if x.token == Token.ALWAYS and not x.operands[0].is_temporal]
        goals = [x for x in operands if x not in rules]
        waiting = sum(goal.is_temporal for goal in goals)
        if waiting == 1:
            goals = [as_until(goal) for goal in goals]
        if not (rules and waiting):
            return ltl.all_of(goals + rules)
        return _keeping(ltl.all_of(rule.operands[0] for rule in rules), ltl.all_of(goals))
    if f.token == Token.OR:
        return ltl.any_of(map(as_until, operands))
    if f.token == Token.UNTIL and not (meanwhile := _while_it_lasts(operands[0])).is_temporal:
        operands[0] = meanwhile
    if f.token in (Token.NEXT, Token.EVENTUALLY, Token.UNTIL):
        return ltl.rebuild(f.token, [*operands[:-1], as_until(operands[-1])])
    return f


def _while_it_lasts(f: Formula) -> Formula:
    """The left side of "always p until q", without its G."""
    if f.token == Token.AND:
        return ltl.all_of(map(_while_it_lasts, f.operands))
    return f.operands[0] if f.token == Token.ALWAYS else f


def _keeping(rule: Formula, f: Formula) -> Formula:
    """`f`, with `rule` holding on every step that it takes."""
    if not f.is_temporal or f.token == Token.ALWAYS:
        return ltl.all_of([rule, f])
    operands = [_keeping(rule, operand) for operand in f.operands]
    if f.token == Token.EVENTUALLY:
        return ltl.until(rule, operands[0])
    if f.token == Token.NEXT:
        return ltl.all_of([rule, ltl.next_(operands[0])])
    return ltl.rebuild(f.token, operands)


def _parts(f: Formula) -> Iterator[Formula]:
    yield f
    for operand in f.operands:
        yield from _parts(operand)
