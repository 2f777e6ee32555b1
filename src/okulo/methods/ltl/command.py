"""`okulo ltl`: show a formula's automaton, and follow it along a trace."""

import dataclasses
import json
from collections.abc import Sequence

from okulo.core.text import table
from okulo.methods.ltl.checking import check


def run(formula: Sequence[str], trace: Sequence[str] = (), as_json: bool = False) -> str:
    result = check(" ".join(formula), ",".join(trace))
    if as_json:
        return json.dumps(dataclasses.asdict(result))
    numbers = {state: str(number) for number, state in enumerate(result.automaton)}
    numbers |= {"true": "yes", "false": "no"}
    rows = [
        (numbers[state], *map(numbers.__getitem__, row.values()), state)
        for state, row in result.automaton.items()
    ]
    lines = [
        f"Formula: {result.formula}",
        "",
        table([("state", *result.automaton[result.formula], "remaining"), *rows]),
    ]
    if result.trace:
        steps = enumerate(zip(result.trace, result.remaining, strict=False), start=1)
        rows = [(str(step), symbol, numbers[state], state) for step, (symbol, state) in steps]
        verdict = f"at step {result.step}" if result.step else f"after {len(rows)} steps"
        lines += ["", table([("step", "symbol", "state", "remaining"), *rows])]
        lines += ["", f"Verdict: {result.verdict} {verdict}"]
    return "\n".join(lines)
