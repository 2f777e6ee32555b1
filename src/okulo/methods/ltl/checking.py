"""Follow a formula along a trace, apart from any env."""

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from okulo.core.errors import UsageError, warn
from okulo.methods.ltl import cycles
from okulo.methods.ltl.automaton import Automaton, automaton_of
from okulo.methods.ltl.formula import (
    FALSE,
    TRUE,
    Formula,
    Token,
    TooLarge,
    negation,
    one_at_a_time,
    progress,
    show,
)
from okulo.methods.ltl.spelling import Alphabet, spelled
from okulo.methods.ltl.syntax import names_in, parse
from okulo.methods.ltl.tableau import holds_on_lasso, is_satisfiable
from okulo.methods.ltl.task import (
    Task,
    TaskState,
    as_meant,
    can_hold,
    never_holds,
    remaining_of,
    task_of,
    two_at_once,
    why_unplayable,
)
from okulo.methods.ltl.traces import Trace, steps_of

Verdict = Literal["satisfied", "violated", "pending"]


@dataclass(frozen=True)
class Check:
    """What a trace made of a formula."""

    verdict: Verdict
    step: int | None
    """The step, from 1, that settled it. None while it is pending, or if only the endless loop settles it."""
    formula: str
    """The formula as it was understood."""
    trace: tuple[str, ...]
    remaining: tuple[str, ...]
    """What was left to do after each step, up to the one that settled it."""
    automaton: dict[str, dict[str, str]] = field(repr=False)
    """From each state that is still open, and each kind of step, to the next."""
    overlap: bool = False
    """If so, a kind of step is a condition such as `a & !b`, and if not, a proposition or `_`."""
    cycles: int | None = None
    """Of a task without an end: how many the trace has completed."""


def verdict_of(state: TaskState) -> Verdict:
    return "satisfied" if state is TRUE else "violated" if state is FALSE else "pending"


def check(formula: str, trace: Trace = (), loop: Trace | None = None) -> Check:
    """Whether a trace satisfies a formula, violates it, or leaves it pending.

    Args:
        formula: Such as `F(gem & F door)`. Any word that is no operator is a proposition. One such as
            `Flag`, which may also be `F lag`, needs the trace to name either.
        trace: What holds at each step: a proposition, a set of them, or `_` or None for none. For example
            `["a", "_", {"a", "b"}]`, or the text `"a,_,a+b"`.
        loop: Steps that follow the trace and repeat for ever. The verdict is then never pending, and every
            G lasts for ever.

    Raises:
        UsageError: The formula has a syntax error, is too large, or contradicts itself.
    """
    steps = steps_of(trace, formula)
    repeated = [] if loop is None else steps_of(loop, formula)
    if loop is not None and not repeated:
        raise UsageError("The loop needs a step. For one on which nothing holds, write _.")
    steps += repeated
    words = set[str]().union(*steps)
    names = names_in(formula, words)
    for name in set(names) - words:
        if name[0] in "fgx" and name[1:] in words:
            warn(f"{name} is read as one proposition. For an operator, write {name[0].upper()} {name[1:]}.")
    symbols = [sum(1 << index for index, name in enumerate(names) if name in step) for step in steps]
    written = parse(formula, names)
    meant = written if repeated else as_meant(written, overlap=True)

    # The automaton over single propositions is the shorter to read, and serves if it gives the same verdict.
    overlap = any(len(step) > 1 for step in steps) or bool(two_at_once(meant))
    overlap |= one_at_a_time(written) is not written
    if not overlap:
        automaton = automaton_of(one_at_a_time(meant))
        states = _follow(task := _deciding(automaton, overlap), symbols)
        overlap = not (can_hold(automaton, overlap) and _is_so_with_overlap(meant, symbols, states))
    if overlap:
        automaton = automaton_of(meant, overlap)
        states = _follow(task := _deciding(automaton, overlap), symbols)
    alphabet = Alphabet(names, overlap)
    if not (repeated or can_hold(automaton, overlap)):
        raise never_holds(formula, meant, alphabet)
    if (reason := why_unplayable(automaton, alphabet)) and not repeated:
        warn(f"This formula cannot serve as a task: {reason}.")

    verdict = verdict_of(states[-1]) if states else "pending"
    step = None if verdict == "pending" else len(states)
    if repeated:
        cut = len(symbols) - len(repeated)
        verdict = "satisfied" if holds_on_lasso(meant, symbols[:cut], symbols[cut:]) else "violated"
    return Check(
        verdict,
        step,
        show(task.formula, names),
        tuple("+".join(sorted(step)) or "_" for step in steps),
        tuple(show(state, names) for state in states),
        _table(automaton, task, alphabet),
        overlap,
        _cycles(task, symbols, states) if task.is_endless and not reason else None,
    )


def _deciding(automaton: Automaton, overlap: bool) -> Task:
    """A task that knows every state which no later steps can change, those with a G too."""
    decided = dict(task_of(automaton).decided)
    for state in (x for x in automaton.states if Token.ALWAYS in x.code):
        if not is_satisfiable(state, overlap):
            decided[state] = FALSE
        with contextlib.suppress(TooLarge):  # a negation can be far longer; the verdict is then only late
            if not is_satisfiable(negation(state), overlap):
                decided[state] = TRUE
    return Task(automaton.states[0], decided)


def _follow(task: Task, symbols: Sequence[int]) -> list[Formula]:
    states = [task.formula]
    for symbol in symbols:
        states.append(remaining_of(task.advance(states[-1], symbol)))
        if states[-1].is_constant:
            break
    return states[1:]


def _is_so_with_overlap(formula: Formula, symbols: Sequence[int], states: Sequence[Formula]) -> bool:
    """More possible steps can only leave a verdict open for longer."""
    if not (states and states[-1].is_constant):
        return True
    *_, last = itertools.accumulate(symbols[: len(states)], progress, initial=formula)
    return _deciding(automaton_of(last, overlap=True), overlap=True).decided.get(last, last) is states[-1]


def _cycles(task: Task, symbols: Sequence[int], states: Sequence[Formula]) -> int:
    cycle = cycles.opening(task.formula)
    for symbol, state in zip(symbols, states, strict=False):
        cycle = cycle if state is FALSE else cycle.after(symbol, state)
    return cycle.completed


def _table(automaton: Automaton, task: Task, alphabet: Alphabet) -> dict[str, dict[str, str]]:
    names = alphabet.names
    guards = dict(zip(automaton.states, automaton.guards, strict=True))
    table: dict[str, dict[str, str]] = {}
    texts = {task.formula: show(task.formula, names)}
    queue = [task.formula]
    for source in queue:
        row = table[texts[source]] = {}
        for guard in guards[source]:
            target = remaining_of(task.advance(source, guard.required))
            if target not in texts:
                texts[target] = show(target, names)
                queue += [] if target.is_constant else [target]
            row[guard.show(names) if alphabet.overlap else spelled(guard.required, names) or "_"] = texts[
                target
            ]
    return table
