"""A task as what to reach and what to avoid in its next few steps.

DeepLTL (Jackermeier and Abate, 2025) follows one path through the automaton of the whole formula. Here each
conjunct follows a shortest path through its own, and their steps are added up. So no product is built, and
the policy chooses which conjunct to serve.
"""

import functools
import math
import operator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from okulo.methods.ltl.formula import FALSE, NOTHING, Formula, Token, conjuncts, decode, progress
from okulo.methods.ltl.guards import guards_of
from okulo.methods.ltl.spelling import Alphabet
from okulo.methods.ltl.task_observation import codes_in

_REMEMBERED = 1 << 18
_DEPTH = 4
_DISCOUNT = 0.9


class Stage(NamedTuple):
    """One step of a path. Each field is a symbol."""

    reach: int = NOTHING
    """Any one of these brings the formula nearer to its end."""
    avoid: int = NOTHING
    """Any one of these fails it, or sets it back."""
    reach_together: int = NOTHING
    """If no single proposition helps: some that do together."""
    avoid_together: int = NOTHING
    """All that belong to some set which fails it, though none does alone."""
    spoil: int = NOTHING
    """These must not hold on the step that reaches."""
    keep: int = NOTHING
    """If a step without propositions fails it: those that do not."""


def size(propositions: int) -> int:
    """Of `features`: the first two stages in full, what the later ones reach, and three numbers."""
    return (2 * len(Stage._fields) + _DEPTH - 1) * propositions + 3


def features(tokens: Tensor, cycles: Tensor, alphabet: Alphabet, foresight: bool) -> Tensor:
    rows = np.stack([_features(code, alphabet, foresight) for code in codes_in(tokens.cpu().numpy())])
    return torch.cat([torch.from_numpy(rows).to(cycles.device).float(), (cycles > 0).float()], dim=1)


@functools.lru_cache(_REMEMBERED)
def _features(code: bytes, alphabet: Alphabet, foresight: bool) -> np.ndarray:
    parts = conjuncts(decode(code))
    paths = np.stack([_path(part, alphabet) for part in parts])
    steps = np.array([min(steps_left(part), 100) for part in parts])
    paths[:, 0, 0] *= 1 - paths[:, 0, 1].max(0)  # what one conjunct wants, another may still forbid
    paths[:, 1:] *= foresight
    counts = paths.sum(0)
    levels = np.where(
        counts > 0, 2 - 0.5 ** (counts - 1), 0
    )  # bounded, since a longer task has more conjuncts
    urgency = (paths[:, 0, 0] * steps[:, None]).max(0) / max(1, steps.max())
    lengths = _DISCOUNT ** np.array([steps.sum(), steps.max()])
    return np.concatenate([levels[:2].ravel(), levels[2:, 0].ravel(), urgency, lengths], dtype=np.float16)


@functools.lru_cache(_REMEMBERED // 8)
def _path(f: Formula, alphabet: Alphabet) -> np.ndarray:
    """[stage, field, proposition]"""
    stages = []
    for _ in range(_DEPTH):
        stage, f = first_stage(f, alphabet.overlap)
        stages.append(stage)
    return (np.array(stages)[..., None] >> np.arange(len(alphabet.names)) & 1).astype(np.float32)


@functools.lru_cache(_REMEMBERED // 8)
def first_stage(f: Formula, overlap: bool) -> tuple[Stage, Formula]:
    """With what remains after it."""

    def gain(symbol: int) -> float:
        return steps_left(f) - steps_left(progress(f, symbol))

    if f.is_constant:
        return Stage(), f
    singles = [1 << index for index in f.propositions]
    several = [x.required for x in guards_of([f], overlap) if x.required.bit_count() > 1]
    several.sort(key=int.bit_count)
    chosen = next((x for x in (NOTHING, *singles, *several) if gain(x) > 0), NOTHING)
    is_idling_safe = progress(f, NOTHING) is not FALSE
    avoid = sum(x for x in singles if gain(x) < min(0, gain(NOTHING))) if is_idling_safe else NOTHING
    fatal = [x for x in several if progress(f, x) is FALSE and not x & avoid]
    smallest = [x for x in fatal if not any(other != x and other & x == other for other in fatal)]
    may_join = overlap or not chosen
    stage = Stage(
        reach=sum(x for x in singles if gain(x) > 0) if chosen.bit_count() == 1 else NOTHING,
        avoid=avoid,
        reach_together=chosen if chosen.bit_count() > 1 else NOTHING,
        avoid_together=functools.reduce(operator.or_, smallest, NOTHING),
        spoil=sum(x for x in singles if may_join and gain(chosen | x) <= 0 < gain(chosen)),
        keep=NOTHING if is_idling_safe else sum(x for x in singles if progress(f, x) is not FALSE),
    )
    return stage, progress(f, chosen)


@functools.lru_cache(_REMEMBERED // 8)
def steps_left(f: Formula) -> float:
    """How many steps with the right propositions it takes, if no step serves two goals."""
    if f.is_constant:
        return math.inf if f is FALSE else 0
    if not f.is_temporal:
        return 1
    if f.token == Token.AND:
        return sum(steps_left(x) for x in f.operands if x.is_temporal) + (not f.operands[0].is_temporal)
    if f.token == Token.OR:
        return min(map(steps_left, f.operands))
    return 0 if f.token == Token.ALWAYS else steps_left(f.operands[-1]) + (f.token == Token.NEXT)
