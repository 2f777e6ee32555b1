"""A formula's automaton: all that progression can make of it."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from okulo.ltl.formula import FALSE, NOTHING, TRUE, Formula, Token, TooLarge, progress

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
    states, numbers, moves = [formula], {formula: 0}, []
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


def tells_apart(formulas: Iterable[Formula], one: int, other: int) -> bool:
    """Whether swapping two symbols in some trace changes a reward of one of the formulas."""
    swap = {one: other, other: one}
    for formula in formulas:
        symbols = {*formula.propositions, one, other, NOTHING}
        pairs, seen = [(formula, formula)], {(formula, formula)}
        for real, swapped in pairs:
            if real is not swapped and {real, swapped} & {TRUE, FALSE}:
                return True
            for symbol in symbols:
                pair = progress(real, symbol), progress(swapped, swap.get(symbol, symbol))
                if pair not in seen:
                    seen.add(pair)
                    pairs.append(pair)
    return False
