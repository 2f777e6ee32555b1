"""A task: a formula that an episode can finish, or one that it can keep to for as long as it lasts."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from okulo.core.errors import UsageError, warn
from okulo.methods.ltl import cycles
from okulo.methods.ltl.automaton import Automaton, automaton_of, is_plain
from okulo.methods.ltl.cycles import Cycle
from okulo.methods.ltl.formula import FALSE, TRUE, Formula, Token, decode, one_at_a_time, progress, show
from okulo.methods.ltl.spelling import Alphabet
from okulo.methods.ltl.syntax import parse
from okulo.methods.ltl.tableau import is_satisfiable
from okulo.methods.ltl.until_form import as_until

_REMEMBERED = 1 << 15  # a run's lists, and those of an evaluation

TaskState = Formula | Cycle
"""What remains of a task. An endless one becomes a formula only when it has failed."""


@dataclass(frozen=True, slots=True)
class Task:
    formula: Formula
    decided: Mapping[Formula, Formula] = field(default_factory=dict, compare=False)
    """States that are as good as true or false, though progression leaves them open. Samplers have none."""
    is_written: bool = False
    """It came from a user, so it is known to be within the limits."""

    @property
    def is_endless(self) -> bool:
        return Token.ALWAYS in self.formula.code and cycles.never_ends(self.formula)

    @property
    def counts_steps(self) -> bool:
        """If so, a reading cannot wait a step to be confirmed."""
        return Token.NEXT in self.formula.code

    @property
    def start(self) -> TaskState:
        return cycles.opening(self.formula) if self.is_endless else self.formula

    def advance(self, state: TaskState, symbol: int) -> TaskState:
        following = progress(state.remaining if isinstance(state, Cycle) else state, symbol)
        following = self.decided.get(following, following)
        return (
            state.after(symbol, following)
            if isinstance(state, Cycle) and following is not FALSE
            else following
        )


def remaining_of(state: TaskState) -> Formula:
    return state.remaining if isinstance(state, Cycle) else state


def told_of(state: TaskState, overlap: bool) -> Formula:
    """What a policy is to do next."""
    return cycles.instruction(state.remaining, state.goal, overlap) if isinstance(state, Cycle) else state


def as_text(state: TaskState) -> str:
    """For a checkpoint."""
    if isinstance(state, Cycle):
        return f"{state.remaining.code.hex()} {state.goal.code.hex()} {state.completed}"
    return state.code.hex()


def from_text(text: str) -> TaskState:
    words = text.split()
    remaining, *goal = (decode(bytes.fromhex(word)) for word in words[:2])
    return Cycle(remaining, goal[0], int(words[2])) if goal else remaining


def as_meant(f: Formula, overlap: bool) -> Formula:
    """With each G read as lasting until the goals are met, unless the task would not end even so."""
    f = cycles.with_rules_apart(f)
    finite = as_until(f)
    is_endless = Token.ALWAYS in finite.code and cycles.never_ends(f) and not cycles.unplayable_part(f)
    f = f if is_endless else finite
    return f if overlap else one_at_a_time(f)


@functools.lru_cache(_REMEMBERED)
def read_formula(text: str, alphabet: Alphabet) -> Formula:
    return as_meant(parse(text, alphabet.names), alphabet.overlap)


@functools.lru_cache(_REMEMBERED)
def read_task(text: str, alphabet: Alphabet) -> Task:
    """The task that a person means by `text`. One that can never succeed is refused."""
    if is_plain(formula := read_formula(text, alphabet)):
        return Task(formula, is_written=True)
    automaton = automaton_of(formula, alphabet.overlap)
    if not can_hold(automaton, alphabet.overlap):
        raise never_holds(text, formula, alphabet)
    if reason := why_unplayable(automaton, alphabet):
        raise UsageError(f"The formula {_brief(text)} cannot serve as a task: {reason}.")
    if cycles.never_ends(formula):
        lost = [x for x in automaton.states if not is_satisfiable(x, alphabet.overlap)]
        return Task(formula, dict.fromkeys(lost, FALSE), is_written=True)
    for part in _parts(formula):
        if part.token == Token.ALWAYS:
            shown = show(part, alphabet.names)[:80]
            warn(f"No episode can finish {shown}, so only the task's other ways are paid.")
            break
    return task_of(automaton)


def task_of(automaton: Automaton) -> Task:
    pairs = zip(automaton.states, automaton.verdicts.tolist(), strict=True)
    decided = {state: (FALSE, TRUE)[sign > 0] for state, sign in pairs if sign and not state.is_constant}
    return Task(automaton.states[0], decided, is_written=True)


def can_hold(automaton: Automaton, overlap: bool) -> bool:
    formula = automaton.states[0]
    return bool(automaton.can_succeed[0]) or (
        Token.ALWAYS in formula.code and is_satisfiable(formula, overlap)
    )


def never_holds(text: str, formula: Formula, alphabet: Alphabet) -> UsageError:
    reason = "its parts contradict one another" + (
        "" if alphabet.overlap else ", with one proposition a step"
    )
    if not alphabet.overlap and (pair := two_at_once(formula)):
        one, other = (show(operand, alphabet.names) for operand in pair)
        reason = (
            f"{one} & {other} asks for both on the same step, and in this env only one proposition holds "
            f"at a time. For one after the other, write F({one} & F {other})"
        )
    return UsageError(f"The task {_brief(text)} can never succeed: {reason}.")


def why_unplayable(automaton: Automaton, alphabet: Alphabet) -> str | None:
    """Of a formula that can hold."""
    formula = automaton.states[0]
    part = cycles.unplayable_part(formula) if cycles.never_ends(formula) else formula
    if automaton.can_succeed[0] or part is None:
        return None
    return (
        f"{show(part, alphabet.names)[:80]} never ends, and is of no kind that can be rewarded. Join with & "
        "such parts as G !a, G F a, G(a -> F b), F G a and finite tasks"
    )


def two_at_once(f: Formula) -> list[Formula]:
    """Two propositions that it asks for on the same step, if it has any."""
    for part in _parts(f):
        now = [x for x in part.operands if x.token >= Token.PROPOSITION]
        if part.token == Token.AND and len(now) > 1:
            return now[:2]
    return []


def _brief(text: str) -> str:
    shown = " ".join(text.split())
    return shown[:80] + "..." * (len(shown) > 80)


def _parts(f: Formula) -> Iterator[Formula]:
    yield f
    for operand in f.operands:
        yield from _parts(operand)
