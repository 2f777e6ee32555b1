"""Whether an endless trace can satisfy a formula, by its generalised Büchi automaton (Couvreur, 1999).

A state is a set of formulas that must hold from the next step on. A run is accepted if it does not postpone
any F or U for ever.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from okulo.methods.ltl.automaton import MAX_EDGES
from okulo.methods.ltl.formula import FALSE, TRUE, Formula, Token, TooLarge

N = TypeVar("N", bound=Hashable)
Formulas = frozenset[Formula]


class _Way(NamedTuple):
    """One way to make a formula hold: by what this step shows, and by what is left for later."""

    required: int = 0
    forbidden: int = 0
    later: Formulas = frozenset()
    postponed: Formulas = frozenset()


@functools.lru_cache(4096)
def is_satisfiable(f: Formula, overlap: bool) -> bool:
    return _accepts(frozenset([f]), lambda state: ((x.later, x.postponed) for x in _ways_on(state, overlap)))


def holds_on_lasso(f: Formula, prefix: Sequence[int], loop: Sequence[int]) -> bool:
    """On the symbols of `prefix`, and then those of `loop` for ever."""
    symbols = [*prefix, *loop]

    def edges(node: tuple[Formulas, int]) -> Iterable[tuple[tuple[Formulas, int], Formulas]]:
        state, time = node
        following = time + 1 if time + 1 < len(symbols) else len(prefix)
        for way in _ways_on(state, overlap=True):
            if not (way.required & ~symbols[time] or way.forbidden & symbols[time]):
                yield (way.later, following), way.postponed

    return _accepts((frozenset([f]), 0), edges)


def _accepts(start: N, edges_of: Callable[[N], Iterable[tuple[N, Formulas]]]) -> bool:
    """Keep only the nodes from which every promise can be kept again and again (Emerson and Lei, 1986)."""
    nodes = [start]
    alive = {start}
    edges = []
    for node in nodes:  # it grows as we go
        for target, postponed in set(edges_of(node)):
            edges.append((node, target, postponed))
            if target not in alive:
                alive.add(target)
                nodes.append(target)
        _check_size(len(edges))
    promises = {TRUE}.union(*(postponed for _, _, postponed in edges))  # every edge keeps the first
    while True:
        before = len(alive)
        for promise in promises:
            edges = [edge for edge in edges if edge[0] in alive and edge[1] in alive]
            sources = defaultdict(list)
            for source, target, _ in edges:
                sources[target].append(source)
            alive = {source for source, _, postponed in edges if promise not in postponed}
            queue = list(alive)
            for node in queue:
                queue += (new := set(sources[node]) - alive)
                alive |= new
        if len(alive) == before:
            return start in alive


@functools.lru_cache(4096)
def _ways_on(state: Formulas, overlap: bool) -> frozenset[_Way]:
    ways = _together((_ways(f, overlap) for f in state), overlap)
    # G F a brings F a back on every step, so a state need not hold both.
    return frozenset(
        way._replace(later=way.later - {f.operands[0] for f in way.later if f.token == Token.ALWAYS})
        for way in ways
    )


@functools.lru_cache(4096)
def _ways(f: Formula, overlap: bool) -> frozenset[_Way]:
    if f.is_constant:
        return frozenset([] if f is FALSE else [_Way()])
    if not f.operands or f.token == Token.NOT:
        return frozenset([_Way(forbidden=f.mentions) if f.operands else _Way(required=f.mentions)])
    if f.token == Token.NEXT:
        return frozenset([_Way(later=frozenset(f.operands))])
    own = frozenset([f])
    parts = [_ways(operand, overlap) for operand in f.operands]
    if f.token == Token.AND:
        return _together(parts, overlap)
    if f.token == Token.OR:
        return frozenset().union(*parts)
    if f.token == Token.ALWAYS:
        return _together([parts[0], [_Way(later=own)]], overlap)
    return parts[-1] | _together([*parts[:-1], [_Way(later=own, postponed=own)]], overlap)


def _together(choices: Iterable[Iterable[_Way]], overlap: bool) -> frozenset[_Way]:
    ways = [_Way()]
    for options in map(list, choices):
        _check_size(len(ways) * len(options))
        joined = {
            _Way(
                x.required | y.required,
                x.forbidden | y.forbidden,
                x.later | y.later,
                x.postponed | y.postponed,
            )
            for x in ways
            for y in options
        }
        ways = [x for x in joined if not x.required & x.forbidden and (overlap or x.required.bit_count() < 2)]
    return frozenset(ways)


def _check_size(edges: int) -> None:
    if edges > MAX_EDGES:
        raise TooLarge(f"The formula's Büchi automaton has more than {MAX_EDGES:,} edges, the limit.")
