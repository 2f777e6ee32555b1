"""`okulo ltl`: show a formula's automaton, and follow it along a trace."""

import dataclasses
import json
from collections.abc import Sequence

from okulo.core.text import table
from okulo.methods.ltl.checking import Check, check


def run(
    formula: Sequence[str], trace: Sequence[str] = (), loop: Sequence[str] = (), as_json: bool = False
) -> str:
    result = check(" ".join(formula), _text(trace), _text(loop) if loop else None)
    if as_json:
        return json.dumps(dataclasses.asdict(result))
    numbers = {state: str(number) for number, state in enumerate(result.automaton)}
    numbers |= {"true": "yes", "false": "no"}
    lines = [f"Formula: {result.formula}", "", table(_automaton(result, numbers))]
    if result.trace:
        steps = enumerate(zip(result.trace, result.remaining, strict=False), start=1)
        rows = [(str(step), symbol, numbers[state], state) for step, (symbol, state) in steps]
        count = f"{len(rows)} step" + "s" * (len(rows) > 1)
        when = f"at step {result.step}" if result.step else "by its loop" if loop else f"after {count}"
        lines += ["", table([("step", "symbol", "state", "remaining"), *rows])]
        lines += ["", f"Verdict: {result.verdict} {when}"]
        lines += [] if result.cycles is None or loop else [f"Cycles: {result.cycles}"]
    return "\n".join(lines)


def _text(arguments: Sequence[str]) -> str:
    """The shell has cut `a + b` and `a, b` at their spaces."""
    return " ".join(x or "_" for x in arguments)


def _automaton(result: Check, numbers: dict[str, str]) -> Sequence[tuple[str, ...]]:
    """A row for each state. With overlap, each state has its own kinds of step, and a row for each."""
    if not result.overlap:
        rows = [
            (numbers[x], *map(numbers.__getitem__, row.values()), x) for x, row in result.automaton.items()
        ]
        return [("state", *result.automaton[result.formula], "remaining"), *rows]
    return [("state", "on a step with", "next", "remaining")] + [
        ("" if index else numbers[state], guard, numbers[target], "" if index else state)
        for state, row in result.automaton.items()
        for index, (guard, target) in enumerate(row.items())
    ]
