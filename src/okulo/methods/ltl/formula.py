"""Formulas of linear temporal logic.

A formula is simplified as it is built, and interned: equal formulas are the same object. Propositions are
numbers here, and an alphabet names them. A symbol is what one step shows: a bit for each proposition that
holds. Every table is bounded, and none affects a result.
"""

import functools
import string
import weakref
from collections.abc import Iterable, Sequence
from enum import IntEnum

from okulo.core.errors import UsageError
from okulo.methods.ltl.spelling import quoted

MAX_SIZE = 1024
"""Operators and propositions in a formula."""
LETTERS = tuple(string.ascii_lowercase)
"""What the propositions are called besides their names. There can be no more of them than this."""
NOTHING = 0
"""The symbol of a step on which no proposition holds."""

_REMEMBERED = 1 << 18


class Token(IntEnum):
    """Proposition p is token `PROPOSITION + p`, whatever the alphabet, so that encoders transfer."""

    PADDING = 0
    TRUE = 1
    FALSE = 2
    NOT = 3
    NEXT = 4
    EVENTUALLY = 5
    ALWAYS = 6
    UNTIL = 7
    AND = 8
    OR = 9
    PROPOSITION = 10


TOKENS = Token.PROPOSITION + len(LETTERS)
ARITY = (0, 0, 0, 1, 1, 1, 1, 2, 2, 2, *[0] * len(LETTERS))
# Plain names, because looking up an enum's member is slow in the functions below.
_, _TRUE, _FALSE, _NOT, _NEXT, _EVENTUALLY, _ALWAYS, _UNTIL, _AND, _OR, _PROPOSITION = map(int, Token)


class TooLarge(UsageError):
    pass


class Formula:
    """Negation stands only before propositions. `&` and `|` hold any number of operands, sorted."""

    __slots__ = ("__weakref__", "code", "is_temporal", "mentions", "operands", "token")

    token: int
    operands: tuple["Formula", ...]
    code: bytes
    """Its tokens in prefix order, with `&` and `|` nested to the right."""
    mentions: int
    """A bit for each proposition in it."""
    is_temporal: bool

    @property
    def is_constant(self) -> bool:
        return self.token <= _FALSE

    @property
    def propositions(self) -> list[int]:
        return [index for index in range(len(LETTERS)) if self.mentions >> index & 1]

    def __repr__(self) -> str:
        return show(self)


_interned: weakref.WeakValueDictionary[bytes, Formula] = weakref.WeakValueDictionary()


def _make(token: int, *operands: Formula) -> Formula:
    head = bytes((token,))
    if token in (_AND, _OR):
        code = b"".join([head + operand.code for operand in operands[:-1]]) + operands[-1].code
    else:
        code = head + b"".join([operand.code for operand in operands])
    if (formula := _interned.get(code)) is None:
        if len(code) > MAX_SIZE:
            raise TooLarge(f"The formula grows past the limit of {MAX_SIZE:,} operators and propositions.")
        formula = _interned[code] = Formula()
        formula.token = token
        formula.operands = operands
        formula.code = code
        formula.mentions = 1 << token - _PROPOSITION if token >= _PROPOSITION else 0
        formula.is_temporal = _NEXT <= token <= _UNTIL
        for operand in operands:
            formula.mentions |= operand.mentions
            formula.is_temporal |= operand.is_temporal
    return formula


TRUE = _make(_TRUE)
FALSE = _make(_FALSE)
PROPOSITIONS = tuple(_make(_PROPOSITION + index) for index in range(len(LETTERS)))


def next_(f: Formula) -> Formula:
    return f if f.is_constant else _make(_NEXT, f)


def eventually(f: Formula) -> Formula:
    return f if f.is_constant or f.token == _EVENTUALLY else _make(_EVENTUALLY, f)


def always(f: Formula) -> Formula:
    return f if f.is_constant or f.token == _ALWAYS else _make(_ALWAYS, f)


def until(f: Formula, g: Formula) -> Formula:
    if g.is_constant or f is FALSE or f is g:
        return g
    return eventually(g) if f is TRUE else _make(_UNTIL, f, g)


def all_of(operands: Iterable[Formula]) -> Formula:
    return _join(_AND, operands)


def any_of(operands: Iterable[Formula]) -> Formula:
    return _join(_OR, operands)


def _join(token: int, operands: Iterable[Formula]) -> Formula:
    neutral, decisive = (TRUE, FALSE) if token == _AND else (FALSE, TRUE)
    distinct: set[Formula] = set()
    for operand in operands:
        if operand is decisive:
            return decisive
        if operand.token == token:
            distinct.update(operand.operands)
        elif operand is not neutral:
            distinct.add(operand)
    if len(distinct) < 2:
        return distinct.pop() if distinct else neutral
    if len(distinct) > MAX_SIZE // 8:  # the search below takes the square of this
        raise TooLarge(f"The formula joins more than {MAX_SIZE // 8} operands with & or |.")
    # By structure, so that a formula's tree does not depend on what was built before it.
    kept = sorted(distinct, key=lambda f: (f.is_temporal, len(f.code), f.code))
    for f in kept[::-1]:  # one at a time, so that one of two equivalent operands stays
        for other in kept:
            if other is not f and (implies(other, f) if token == _AND else implies(f, other)):
                kept.remove(f)
                break
    return _make(token, *kept) if len(kept) > 1 else kept[0]


@functools.lru_cache(_REMEMBERED)
def negation(f: Formula) -> Formula:
    if f.is_constant:
        return FALSE if f is TRUE else TRUE
    if f.token >= _PROPOSITION:
        return _make(_NOT, f)
    if f.token == _NOT:
        return f.operands[0]
    negated = [negation(operand) for operand in f.operands]
    if f.token == _UNTIL:
        return any_of([until(negated[1], all_of(negated)), always(negated[1])])
    if f.token in (_AND, _OR):
        return _join(_OR if f.token == _AND else _AND, negated)
    return {_NEXT: next_, _EVENTUALLY: always, _ALWAYS: eventually}[f.token](negated[0])


@functools.lru_cache(_REMEMBERED)
def implies(f: Formula, g: Formula) -> bool:
    """Sound but not complete: False means only that no rule shows it."""
    if f is g or f is FALSE or g is TRUE:
        return True
    if g.token == _AND:
        return all(implies(f, part) for part in g.operands)
    if f.token == _OR:
        return all(implies(part, g) for part in f.operands)
    if f.token == _AND and any(implies(part, g) for part in f.operands):
        return True
    if g.token == _OR:
        return any(implies(f, part) for part in g.operands)
    if g.token in (_EVENTUALLY, _UNTIL):
        # f => g gives f => h U g. And f => h U g gives k U f => h U g, if k => h. F is true U.
        may_wait = f.token in (_EVENTUALLY, _UNTIL) and implies(_meanwhile(f), _meanwhile(g))
        return implies(f, g.operands[-1]) or (may_wait and implies(f.operands[-1], g))
    return f.token == g.token and f.token in (_NEXT, _ALWAYS) and implies(f.operands[0], g.operands[0])


def _meanwhile(f: Formula) -> Formula:
    return f.operands[0] if f.token == _UNTIL else TRUE


def progress(f: Formula, symbol: int) -> Formula:
    """What must hold from the next step on, for `f` to hold from a step that shows `symbol`."""
    return _progress(f, symbol & f.mentions)


@functools.lru_cache(_REMEMBERED)
def _progress(f: Formula, symbol: int) -> Formula:
    token = f.token
    if f.is_constant:
        return f
    if token >= _PROPOSITION:
        return FALSE if symbol == NOTHING else TRUE
    if token == _NEXT:
        return f.operands[0]
    if token in (_EVENTUALLY, _ALWAYS) and f.operands[0].token in (_EVENTUALLY, _ALWAYS):
        return f  # no beginning of a trace matters to G F or to F G
    now = [progress(operand, symbol) for operand in f.operands]
    if token == _NOT:
        return negation(now[0])
    if token == _EVENTUALLY:
        return any_of([now[0], f])
    if token == _ALWAYS:
        return _shallow(all_of([now[0], f]))
    if token == _UNTIL:
        return any_of([now[1], _shallow(all_of([now[0], f]))])
    return _shallow(_join(token, now))


@functools.lru_cache(_REMEMBERED)
def _shallow(f: Formula) -> Formula:
    """Multiply out an & over an | that holds an &.

    Progression would otherwise nest the two for ever, as on (F a) U (F b), and the automaton have no end.
    """
    if f.token == _AND:
        for choice in f.operands:
            if choice.token == _OR and any(option.token == _AND for option in choice.operands):
                rest = [operand for operand in f.operands if operand is not choice]
                return any_of(_shallow(all_of([option, *rest])) for option in choice.operands)
    return f


def rebuild(token: int, operands: Sequence[Formula]) -> Formula:
    """The formula with that operator and those operands."""
    if token in (_AND, _OR):
        return _join(token, operands)
    if token == _UNTIL:
        return until(*operands)
    if not operands:
        return _make(token)
    if token == _NOT:
        return negation(operands[0])
    return {_NEXT: next_, _EVENTUALLY: eventually, _ALWAYS: always}[token](operands[0])


@functools.lru_cache(_REMEMBERED)
def one_at_a_time(f: Formula) -> Formula:
    """Simplified for a world in which no two propositions hold together. There `b & !a` is `b`."""
    operands = [one_at_a_time(operand) for operand in f.operands]
    for negated in [x for x in operands if x.token == _NOT and f.token in (_AND, _OR)]:
        others = [x for x in operands if x is not negated and not x.is_temporal]
        if f.token == _OR:
            operands = [x for x in operands if x.token < _PROPOSITION or x is negated.operands[0]]
        elif any(progress(x, negated.mentions) is FALSE for x in others):
            operands.remove(negated)
    return rebuild(f.token, operands)


def conjuncts(f: Formula) -> tuple[Formula, ...]:
    return f.operands if f.token == _AND else (f,)


def decode(code: bytes) -> Formula:
    """The formula with that `code`, exactly as it was."""
    stack: list[Formula] = []
    for token in reversed(code):
        operands = [stack.pop() for _ in range(ARITY[token])]
        if token in (_AND, _OR) and operands[1].token == token:
            operands[1:] = operands[1].operands
        stack.append(_make(token, *operands))
    return stack.pop()


def show(f: Formula, names: Sequence[str] = LETTERS) -> str:
    """The text that parses back to `f`."""
    if not f.operands:
        return {TRUE: "true", FALSE: "false"}.get(f) or quoted(names[f.token - _PROPOSITION])
    parts = [f"({show(x, names)})" if len(x.operands) > 1 else show(x, names) for x in f.operands]
    if len(parts) > 1:
        return {_UNTIL: " U ", _AND: " & ", _OR: " | "}[f.token].join(parts)
    operator = {_NOT: "!", _NEXT: "X", _EVENTUALLY: "F", _ALWAYS: "G"}[f.token]
    return operator + ("" if f.token == _NOT or parts[0].startswith("(") else " ") + parts[0]
