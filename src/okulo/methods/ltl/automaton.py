"""A formula's automaton: all that progression can make of it."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from okulo.methods.ltl.formula import (
    FALSE,
    MAX_SIZE,
    NOTHING,
    TRUE,
    Formula,
    Token,
    TooLarge,
    conjuncts,
    progress,
)
from okulo.methods.ltl.guards import MAX_GUARDS, Guard, guards_of

MAX_STATES = 2000
MAX_EDGES = 60_000


@dataclass(frozen=True)
class Automaton:
    states: tuple[Formula, ...]
    """The first is the formula itself."""
    guards: tuple[list[Guard], ...]
    """Of each state's edges. Without overlap, all have the same: each proposition, and last none."""
    moves: np.ndarray
    """[state, edge]: the next state. A state with fewer edges repeats its last."""

    @cached_property
    def can_succeed(self) -> np.ndarray:
        """[state]: some trace leads to true."""
        return self._leads_to_true(np.any)

    @cached_property
    def verdicts(self) -> np.ndarray:
        """[state]: +1 if every trace satisfies it, -1 if none does, else 0.

        This is sooner than progression, which does not notice that F(a & !a) is impossible.
        """
        may_last = np.array([Token.ALWAYS in state.code for state in self.states])  # G holds without ending
        return self._leads_to_true(np.all).astype(np.int8) - (~self.can_succeed & ~may_last)

    def moves_over(self, propositions: int) -> np.ndarray:
        """Without overlap: `moves` with a column for every proposition of an alphabet, and one for none."""
        columns = {guard.required: column for column, guard in enumerate(self.guards[0])}
        return self.moves[:, [columns.get(1 << index, -1) for index in range(propositions + 1)]]

    def _leads_to_true(self, quantifier: Callable[..., np.ndarray]) -> np.ndarray:
        known = np.array([state is TRUE for state in self.states])
        while (more := known | quantifier(known[self.moves], axis=1)).sum() > known.sum():
            known = more
        return known


def automaton_of(formula: Formula, overlap: bool = False) -> Automaton:
    letters = guards_of([formula], overlap=False)
    states = [formula]
    numbers = {formula: 0}
    guards = []
    moves = []
    edges = 0
    for state in states:  # it grows as we go
        guards.append(guards_of([state], overlap) if overlap else letters)
        if (edges := edges + len(guards[-1])) > MAX_EDGES:
            raise TooLarge(f"The formula's automaton has more than {MAX_EDGES:,} edges, the limit.")
        row = []
        for guard in guards[-1]:
            following = progress(state, guard.required)
            if following not in numbers:
                if len(states) == MAX_STATES:
                    raise TooLarge(f"The formula's automaton has more than {MAX_STATES:,} states, the limit.")
                numbers[following] = len(states)
                states.append(following)
            row.append(numbers[following])
        moves.append(row)
    width = max(map(len, moves))
    padded = [row + row[-1:] * (width - len(row)) for row in moves]
    return Automaton(tuple(states), tuple(guards), np.array(padded, np.int16))


def is_surely_small(formula: Formula, overlap: bool = False) -> bool:
    """Whether the automaton is within the limits, judged from its operands' without building it."""
    operands = formula.operands if formula.token in (Token.AND, Token.OR) else [formula]
    try:
        automata = [automaton_of(operand, overlap) for operand in operands]
    except TooLarge:
        return False
    states = math.prod(len(x.states) for x in automata)
    guards = min(math.prod(x.moves.shape[1] for x in automata), 1 << len(formula.propositions))
    return states <= MAX_STATES and not (overlap and (guards > MAX_GUARDS or states * guards > MAX_EDGES))


def is_plain(formula: Formula) -> bool:
    """Whether its shape shows that it can succeed, is within the limits, and leaves progression never late.

    That is so for an & of chains `A U (q1 & (A U q2 ...))`, where A is true or forbids the same propositions
    throughout, and each q is one or an | of the others. What remains of such a chain is always a tail of it.
    """
    states = 1
    rules = set[Formula]()
    goals = 0
    for chain in conjuncts(formula):
        depth = 0
        rest = [chain]
        while rest:
            if len(rest) > 1 or rest[0].token not in (Token.EVENTUALLY, Token.UNTIL):
                return False
            *rule, body = rest[0].operands
            goal, *rest = conjuncts(body)
            if any(x.operands for x in (goal.operands if goal.token == Token.OR else [goal])):
                return False
            rules.add(rule[0] if rule else TRUE)
            depth = depth + 1
            goals = goals | goal.mentions
        states *= depth + 1
    meanwhile = rules.pop()
    only_forbids = meanwhile is TRUE or all(x.token == Token.NOT for x in conjuncts(meanwhile))
    # On the way to a tail, progression holds the chain beside that tail, so it needs room to spare.
    has_room = states < MAX_STATES and len(formula.code) <= MAX_SIZE // 4
    return has_room and only_forbids and not rules and not meanwhile.mentions & goals


def tells_apart(formulas: Iterable[Formula], one: int, other: int) -> bool:
    """Whether swapping two symbols in some trace of single propositions changes a formula's reward."""
    swap = {one: other, other: one}
    for formula in formulas:
        if not formula.mentions & (one | other):
            continue
        symbols = {*(1 << index for index in formula.propositions), one, other, NOTHING}
        pairs = [(formula, formula)]
        seen = {(formula, formula)}
        for real, swapped in pairs:
            if real is not swapped and {real, swapped} & {TRUE, FALSE}:
                return True
            for symbol in symbols:
                pair = progress(real, symbol), progress(swapped, swap.get(symbol, symbol))
                if pair not in seen:
                    seen.add(pair)
                    pairs.append(pair)
    return False
