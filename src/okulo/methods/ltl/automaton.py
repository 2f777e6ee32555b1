"""A formula's automaton: all that progression can make of it."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from okulo.methods.ltl.formula import FALSE, MAX_SIZE, NOTHING, TRUE, Formula, Token, TooLarge, progress

MAX_STATES = 2000


@dataclass(frozen=True)
class Automaton:
    states: tuple[Formula, ...]
    """The first is the formula itself."""
    symbols: tuple[int, ...]
    """The propositions that it mentions, and last NOTHING, which stands for every other symbol."""
    moves: np.ndarray
    """[state, column of `symbols`]: the next state."""

    @cached_property
    def can_succeed(self) -> np.ndarray:
        """[state]: some trace leads to true."""
        return self._leads_to_true(np.any)

    @cached_property
    def verdicts(self) -> np.ndarray:
        """[state]: +1 if every trace satisfies it, -1 if none does, else 0.

        This is sooner than progression, which does not notice that F(a & b) is impossible.
        """
        may_last = np.array([Token.ALWAYS in state.code for state in self.states])  # G holds without ending
        return self._leads_to_true(np.all).astype(np.int8) - (~self.can_succeed & ~may_last)

    def moves_over(self, propositions: int) -> np.ndarray:
        """`moves` with a column for every proposition of an alphabet, and a last one for none."""
        columns = {symbol: column for column, symbol in enumerate(self.symbols)}
        return self.moves[:, [columns.get(symbol, -1) for symbol in range(propositions + 1)]]

    def _leads_to_true(self, quantifier: Callable[..., np.ndarray]) -> np.ndarray:
        known = np.array([state is TRUE for state in self.states])
        while (more := known | quantifier(known[self.moves], axis=1)).sum() > known.sum():
            known = more
        return known


def automaton_of(formula: Formula) -> Automaton:
    symbols = (*formula.propositions, NOTHING)
    states = [formula]
    numbers = {formula: 0}
    moves = []
    for state in states:  # it grows as we go
        for symbol in symbols:
            following = progress(state, symbol)
            if following not in numbers:
                if len(states) == MAX_STATES:
                    raise TooLarge(f"The formula's automaton has more than {MAX_STATES:,} states, the limit.")
                numbers[following] = len(states)
                states.append(following)
            moves.append(numbers[following])
    return Automaton(tuple(states), symbols, np.array(moves, np.int16).reshape(len(states), -1))


def is_surely_small(formula: Formula) -> bool:
    """Whether the automaton is within the limit, judged from its operands' without building it."""
    operands = formula.operands if formula.token in (Token.AND, Token.OR) else [formula]
    try:
        return math.prod(len(automaton_of(operand).states) for operand in operands) <= MAX_STATES
    except TooLarge:
        return False


def is_plain(formula: Formula) -> bool:
    """Whether its shape shows that it can succeed, is within the limits, and leaves progression never late.

    That is so for an & of chains `A U (q1 & (A U q2 ...))`, where A is true or forbids the same propositions
    throughout, and each q is one or an | of the others. What remains of such a chain is always a tail of it.
    """
    states = 1
    rules = set[Formula]()
    goals = 0
    for chain in formula.operands if formula.token == Token.AND else [formula]:
        depth = 0
        rest = [chain]
        while rest:
            if len(rest) > 1 or rest[0].token not in (Token.EVENTUALLY, Token.UNTIL):
                return False
            *rule, body = rest[0].operands
            goal, *rest = body.operands if body.token == Token.AND else [body]
            if any(x.operands for x in (goal.operands if goal.token == Token.OR else [goal])):
                return False
            rules.add(rule[0] if rule else TRUE)
            depth = depth + 1
            goals = goals | goal.mentions
        states *= depth + 1
    meanwhile = rules.pop()
    forbidden = meanwhile.operands if meanwhile.token == Token.AND else [meanwhile]
    only_forbids = meanwhile is TRUE or all(x.token == Token.NOT for x in forbidden)
    # On the way to a tail, progression holds the chain beside that tail, so it needs room to spare.
    has_room = states < MAX_STATES and len(formula.code) <= MAX_SIZE // 4
    return has_room and only_forbids and not rules and not meanwhile.mentions & goals


def tells_apart(formulas: Iterable[Formula], one: int, other: int) -> bool:
    """Whether swapping two symbols in some trace changes a reward of one of the formulas."""
    swap = {one: other, other: one}
    for formula in formulas:
        if not formula.mentions & (1 << one | 1 << other):
            continue
        symbols = {*formula.propositions, one, other, NOTHING}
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
