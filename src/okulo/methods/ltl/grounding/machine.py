"""The differentiable reward machine (Umili et al., 2024): a task's automaton, run on uncertain symbols."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from okulo.core.policy import to_device
from okulo.methods.ltl.automaton import automaton_of
from okulo.methods.ltl.formula import Formula

_SHARPNESS = 10
_LEAST_PROBABILITY = 1e-6
_LEAST_OF_AN_EPISODE = 1e-30


class _Machine(NamedTuple):
    """An automaton's edges, and its states' verdicts."""

    sources: np.ndarray
    targets: np.ndarray
    guards: np.ndarray
    """Of each edge: the number of its class, or with overlap its required and forbidden symbols."""
    verdicts: np.ndarray


def reward_probabilities(
    formulas: Sequence[Formula], logits: Tensor, overlap: bool = False, stays_decided: bool = True
) -> Tensor:
    """The chance that each task stands at reward -1, 0 and +1 after each step, [T, B, 3].

    `logits` [T, B, S] are the grounder's at each step. With q a distribution over a task's states, q[t](j) is
    the sum of q[t - 1](i) times the chance of the edge's guard, over the edges from i to j. The automata lie
    side by side as one list of edges, where dense matrices would be nearly all zeros.

    Unless a task `stays_decided`, the chances of -1 and +1 are those of its being decided on that very step.
    """
    machines = [_machine(formula, logits.shape[2], overlap) for formula in formulas]
    sizes = [len(x.verdicts) for x in machines]
    starts = np.cumsum([0, *sizes[:-1]])
    owners = np.repeat(np.arange(len(sizes)), [len(x.sources) for x in machines])
    sources, targets, guards, verdicts = map(np.concatenate, zip(*machines, strict=True))
    sources, targets = sources + starts[owners], targets + starts[owners]
    if not stays_decided:
        is_open = verdicts[sources] == 0
        sources, targets, guards, owners = (x[is_open] for x in (sources, targets, guards, owners))
    outputs = 3 * np.repeat(np.arange(len(sizes)), sizes) + verdicts + 1
    start, source, target, output = (to_device(x, logits.device) for x in (starts, sources, targets, outputs))

    nowhere = logits.new_zeros(len(verdicts))
    states = [nowhere.index_fill(0, start, 1)]
    for chances in (_of_sets if overlap else _of_classes)(logits, owners, guards):
        states.append(nowhere.index_add(0, target, states[-1].index_select(0, source) * chances))
    masses = logits.new_zeros(len(logits), 3 * len(sizes)).index_add(1, output, torch.stack(states[1:]))
    return masses.view(len(logits), -1, 3)


def _of_classes(logits: Tensor, owners: np.ndarray, classes: np.ndarray) -> Tensor:
    """The chance of each edge, [T, edges]."""
    return (
        logits.softmax(2)
        .flatten(1)
        .index_select(1, to_device(owners * logits.shape[2] + classes, logits.device))
    )


def _of_sets(logits: Tensor, owners: np.ndarray, guards: np.ndarray) -> Tensor:
    """The propositions are independent, so a guard's chance is a product over those that it names."""
    kinds, index = np.unique(np.column_stack([owners, guards]), axis=0, return_inverse=True)
    named = (kinds[:, 1:, None] >> np.arange(logits.shape[2]) & 1).reshape(-1, 2 * logits.shape[2])
    logs = F.logsigmoid(torch.cat([logits, -logits], dim=2)).index_select(
        1, to_device(kinds[:, 0], logits.device)
    )
    chances = (logs * to_device(named.astype(np.float32), logits.device)).sum(2).exp()
    return chances.index_select(1, to_device(index.ravel(), logits.device))


def reward_loss(probabilities: Tensor, rewards: Tensor, kind: str) -> Tensor:
    """The mean of -log m[r], or of the paper's -log softmax(10 m)[r], for m [T, B, 3] and r [T, B]."""
    assert probabilities.shape[:2] == rewards.shape
    if kind == "softmax":
        logs = (_SHARPNESS * probabilities).log_softmax(-1)
    else:
        logs = (probabilities + (_LEAST_PROBABILITY if kind == "log" else _LEAST_OF_AN_EPISODE)).log()
    return -logs.gather(2, rewards[..., None] + 1).mean()


@functools.lru_cache(4096)
def _machine(formula: Formula, outputs: int, overlap: bool) -> _Machine:
    automaton = automaton_of(formula, overlap)
    if not overlap:
        moves = automaton.moves_over(outputs - 1)
        sources, classes = np.indices(moves.shape).reshape(2, -1)
        return _Machine(sources, moves.ravel(), classes, automaton.verdicts)
    counts = np.array([len(guards) for guards in automaton.guards])
    exists = np.arange(automaton.moves.shape[1]) < counts[:, None]
    return _Machine(
        exists.nonzero()[0], automaton.moves[exists], np.concatenate(automaton.guards), automaton.verdicts
    )
