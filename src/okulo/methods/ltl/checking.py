"""Follow a formula along a trace, apart from any env."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from okulo.core.errors import UsageError, warn
from okulo.methods.ltl.automaton import automaton_of
from okulo.methods.ltl.formula import FALSE, NOTHING, TRUE, Formula, show
from okulo.methods.ltl.syntax import NAME, names_in, parse
from okulo.methods.ltl.task import as_until, never_succeeds, task_of, why_never

Verdict = Literal["satisfied", "violated", "pending"]


@dataclass(frozen=True)
class Check:
    """What a trace made of a formula."""

    verdict: Verdict
    step: int | None
    """The step, from 1, that settled it. None while it is pending."""
    formula: str
    """The formula as it was understood."""
    trace: tuple[str, ...]
    remaining: tuple[str, ...]
    """What was left to do after each step, up to the one that settled it."""
    automaton: dict[str, dict[str, str]] = field(repr=False)
    """From each state that is still open, and each proposition or `_` for any other step, to the next."""


def verdict_of(state: Formula) -> Verdict:
    return "satisfied" if state is TRUE else "violated" if state is FALSE else "pending"


def check(formula: str, trace: Iterable[str | None] | str = ()) -> Check:
    """Whether a trace satisfies a formula, violates it, or leaves it pending.

    Args:
        formula: Such as `F(gem & F door)`. Any word that is no operator is a proposition. One such as
            `Flag`, which may also be `F lag`, needs the trace to name either.
        trace: The one proposition that holds at each step, or `_` or None: `["a", "_", "b"]` or `"a,_,b"`.

    Raises:
        UsageError: The formula has a syntax error, is too large, or contradicts itself.
    """
    words = _words(trace)
    names = names_in(formula, set(words) - {"_"})
    for name in set(names) - set(words):
        if name[0] in "fgx" and name[1:] in words:
            warn(f"{name} is read as one proposition. For an operator, write {name[0].upper()} {name[1:]}.")
    automaton = automaton_of(as_until(parse(formula, names)))
    if reason := why_never(automaton, names):
        if automaton.verdicts[0] < 0:
            raise never_succeeds(formula, reason)
        warn(f"This formula cannot serve as a task: {reason}.")
    task = task_of(automaton)

    state = task.formula
    remaining = []
    for word in words:
        state = task.advance(state, names.index(word) if word in names else NOTHING)
        remaining.append(show(state, names))
        if state.is_constant:
            break
    verdict = verdict_of(state) if remaining else "pending"

    table: dict[str, dict[str, str]] = {}
    texts = {task.formula: show(task.formula, names)}
    queue = [task.formula]
    for source in queue:
        row = table[texts[source]] = {}
        for symbol in automaton.symbols:
            if (target := task.advance(source, symbol)) not in texts:
                texts[target] = show(target, names)
                queue += [] if target.is_constant else [target]
            row["_" if symbol == NOTHING else names[symbol]] = texts[target]
    step = None if verdict == "pending" else len(remaining)
    return Check(verdict, step, texts[task.formula], words, tuple(remaining), table)


def _words(trace: Iterable[str | None] | str) -> tuple[str, ...]:
    if isinstance(trace, str):
        trace = re.split(r"\s*[,;]\s*|\s+", trace.strip()) if trace.strip() else []
    if not isinstance(trace, Iterable):
        raise UsageError(f'A trace is a list such as ["a", "_", "b"]; got {type(trace).__name__}.')
    words = []
    for number, word in enumerate(trace, start=1):
        word = "_" if word is None or (isinstance(word, str) and word.strip() in ("", "-")) else word
        if not (isinstance(word, str) and re.fullmatch(NAME, word.strip())):
            raise UsageError(
                f"Step {number} of the trace must be one proposition, or _ for none; got {word!r:.40}."
            )
        words.append(word.strip().lower())
    return tuple(words)
