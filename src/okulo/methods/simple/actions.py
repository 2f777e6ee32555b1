"""Actions as they are stored, and as the networks take them.

A discrete one is stored as its number. A continuous one is stored as a 0 and then its standard form, so that
either kind begins with `NO_ACTION` where there is none.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from okulo.core.actions import Actions

NO_ACTION = -1


def stored(space: Actions, actions: np.ndarray) -> np.ndarray:
    """Of a batch as the env takes it."""
    if space.kind == "discrete":
        return space.numbers(actions)
    _, _, centre, radius = space.ranges
    standard = (actions.reshape(len(actions), -1) - centre) / np.where(radius, radius, 1)
    return np.pad(standard.astype(np.float32), [(0, 0), (1, 0)])


def for_env(space: Actions, actions: np.ndarray) -> np.ndarray:
    """The inverse of `stored`."""
    return space.to_env(actions[:, None] if space.kind == "discrete" else actions[:, 1:])


def none(space: Actions, *shape: int) -> np.ndarray:
    if space.kind == "discrete":
        return np.full(shape, NO_ACTION, np.int32)
    return np.full((*shape, 1 + space.size), NO_ACTION, np.float32)


def is_none(actions: np.ndarray) -> np.ndarray:
    """[N] of a stored batch."""
    return (actions if actions.ndim == 1 else actions[:, 0]) == NO_ACTION


def width(space: Actions) -> int:
    return 1 + (space.counts[0] if space.kind == "discrete" else space.size)


def vectors(space: Actions, actions: Tensor) -> Tensor:
    """[..., width] of stored ones. Where there is no action, the first element is 1 and the rest are 0."""
    if space.kind == "discrete":
        return F.one_hot(actions.long() - NO_ACTION, width(space)).float()
    lacks = (actions[..., :1] == NO_ACTION).float()
    return torch.cat([lacks, actions[..., 1:] * (1 - lacks)], dim=-1)
