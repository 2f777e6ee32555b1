"""Read a trace as people write it."""

import re
from collections.abc import Iterable, Mapping

from okulo.core.errors import UsageError
from okulo.methods.ltl.spelling import NAME, QUOTED

TraceStep = str | Iterable[str] | None
Trace = Iterable[TraceStep] | str
_STEP = re.compile(rf"(?:{QUOTED}|\{{[^}}]*\}}|\s*[+&]\s*|[^\s,;])+|(?<=[,;])(?=\s*(?:[,;]|$))|^(?=[,;])")


def steps_of(trace: Trace, formula: str) -> list[frozenset[str]]:
    """The names that hold on each step, in lower case. An unusual one needs quotes, here or in `formula`."""
    if isinstance(trace, str):
        trace = _STEP.findall(_with_quotes(trace, formula).strip())
    if not isinstance(trace, Iterable) or isinstance(trace, set | frozenset):
        raise UsageError(f'A trace is a list such as ["a", "_", {{"a", "b"}}]; got {type(trace).__name__}.')
    steps = []
    for number, step in enumerate(trace, start=1):
        words = words_of(step)
        if not all(isinstance(x, str) and _is_name(x, formula) for x in words):
            raise UsageError(
                f"Step {number} of the trace must be a proposition, several such as a+b, or _ for none; "
                f"got {step!r:.40}."
            )
        steps.append(frozenset(word.strip('"').lower() for word in words))
    return steps


def words_of(step: TraceStep) -> list[str]:
    """Of one step: none, a name, names joined by +, a collection of names, or a dict of their truths."""
    if isinstance(step, str):
        step = re.findall(rf'{QUOTED}|[^"+&,{{}}]+', step)
    if isinstance(step, Mapping):
        step = [name for name, holds in step.items() if holds]
    words = [*step] if isinstance(step, Iterable) else [step]
    words = [x.strip() if isinstance(x, str) else x for x in words]
    return [x for x in words if x not in (None, "", "_", "-")]


def _with_quotes(trace: str, formula: str) -> str:
    """A name with a space is one step, if the formula has it."""
    names = sorted((x[1:-1] for x in re.findall(QUOTED, str(formula)) if " " in x), key=len, reverse=True)
    known = "|".join([QUOTED, *(rf"(?<!\w){re.escape(name)}(?!\w)" for name in names)])
    return re.sub(known, lambda match: '"{}"'.format(match[0].strip('"')), trace, flags=re.IGNORECASE)


def _is_name(word: str, formula: str) -> bool:
    return bool(re.fullmatch(f"{NAME}|{QUOTED}", word)) or f'"{word.lower()}"' in str(formula).lower()
