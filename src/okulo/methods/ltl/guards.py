"""The kinds of step that a formula tells apart, found without listing all sets of propositions."""

from collections.abc import Sequence
from typing import NamedTuple

from okulo.methods.ltl.formula import FALSE, NOTHING, TRUE, Formula, Token, TooLarge
from okulo.methods.ltl.spelling import quoted

MAX_GUARDS = 1024


class Guard(NamedTuple):
    """A step fits it if all of one symbol's propositions hold, and none of the other's."""

    required: int
    forbidden: int

    def show(self, names: Sequence[str]) -> str:
        words = [
            "!" * (self.forbidden >> index & 1) + quoted(name)
            for index, name in enumerate(names)
            if (self.required | self.forbidden) >> index & 1
        ]
        return " & ".join(words) or "true"


def guards_of(formulas: Sequence[Formula], overlap: bool) -> list[Guard]:
    """Each step fits exactly one, and progresses the formulas as its `required` alone would."""
    if not overlap:
        mentioned = sorted({1 << index for f in formulas for index in f.propositions})
        return [*(Guard(symbol, NOTHING) for symbol in mentioned), Guard(NOTHING, sum(mentioned))]
    guards = []
    waiting = [Guard(NOTHING, NOTHING)]
    while waiting:
        required, forbidden = guard = waiting.pop()
        if bit := next(filter(None, (_outcome(f, guard)[1] for f in formulas)), 0):
            waiting += [Guard(required, forbidden | bit), Guard(required | bit, forbidden)]
        else:
            guards.append(guard)
        if len(guards) > MAX_GUARDS:
            raise TooLarge(
                f"A state of the formula tells more than {MAX_GUARDS:,} kinds of step apart, the limit."
            )
    return guards


def _outcome(f: Formula, guard: Guard) -> tuple[Formula | None, int]:
    """The constant that such a step makes of `f`, if any; and a proposition that is still to be asked for."""
    if f.is_constant:
        return f, 0
    if f.token == Token.NEXT:
        return None, 0
    if not f.is_temporal and len(f.operands) < 2:
        if not f.mentions & (guard.required | guard.forbidden):
            return None, f.mentions
        return (TRUE if bool(f.mentions & guard.required) != bool(f.operands) else FALSE), 0
    decisive = FALSE if f.token in (Token.AND, Token.ALWAYS) else TRUE
    outcomes = [_outcome(operand, guard) for operand in f.operands]
    values = [value for value, _ in outcomes]
    if decisive in (values[-1:] if f.token == Token.UNTIL else values):
        return decisive, 0
    is_unanimous = len(values) > 1 and values[0] is not None and len(set(values)) == 1
    return (values[0] if is_unanimous else None), next(filter(None, (bit for _, bit in outcomes)), 0)
