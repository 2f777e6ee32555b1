"""The differentiable reward machine (Umili et al., 2024): a task's automaton, run on uncertain symbols."""

import functools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from okulo.methods.ltl.automaton import automaton_of
from okulo.methods.ltl.formula import Formula

_SHARPNESS = 10
_LEAST_PROBABILITY = 1e-6


def reward_probabilities(formulas: Sequence[Formula], symbols: Tensor) -> Tensor:
    """The chance that each task stands at reward -1, 0 and +1 after each step, [T, B, 3].

    `symbols` [T, B, S] is the chance of each symbol at each step. With q a distribution over a task's
    states, q[t](j) is the sum of q[t - 1](i) symbols[t](s) over the edges (i, s) that lead to j. The
    automata lie side by side as one list of edges, where dense matrices would be nearly all zeros.
    """
    moves, verdicts = zip(*(_machine(formula, symbols.shape[2] - 1) for formula in formulas), strict=True)
    sizes = [len(table) for table in moves]
    starts = np.cumsum([0, *sizes[:-1]])
    owners = np.repeat(np.arange(len(sizes)), sizes)
    arrays = (
        starts,
        owners,
        np.concatenate(moves) + starts[owners, None],
        3 * owners + np.concatenate(verdicts) + 1,
    )
    start, owner, target, output = (torch.from_numpy(x.ravel()).to(symbols.device) for x in arrays)

    nowhere = symbols.new_zeros(len(owner))
    states = [nowhere.index_fill(0, start, 1)]
    for chances in symbols.index_select(1, owner):
        states.append(nowhere.index_add(0, target, (states[-1][:, None] * chances).view(-1)))
    masses = symbols.new_zeros(len(symbols), 3 * len(sizes)).index_add(1, output, torch.stack(states[1:]))
    return masses.view(len(symbols), -1, 3)


def reward_loss(probabilities: Tensor, rewards: Tensor, kind: str) -> Tensor:
    """The mean of -log m[r], or of the paper's -log softmax(10 m)[r], for m [T, B, 3] and r [T, B]."""
    assert probabilities.shape[:2] == rewards.shape
    if kind == "log":
        logs = (probabilities + _LEAST_PROBABILITY).log()
    else:
        logs = (_SHARPNESS * probabilities).log_softmax(-1)
    return -logs.gather(2, rewards[..., None] + 1).mean()


@functools.lru_cache(4096)
def _machine(formula: Formula, propositions: int) -> tuple[np.ndarray, np.ndarray]:
    automaton = automaton_of(formula)
    return automaton.moves_over(propositions), automaton.verdicts
