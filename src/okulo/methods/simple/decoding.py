"""From a network's logits to one frame of cells."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from okulo.nn.distributions import gumbel

_RADIUS = 6  # cells within which an object is looked for
_LEAST_CHANCE = 0.05  # of a cell, for it to be a place where an object may have gone
_LEAST_TOTAL = 0.5  # of all those chances; with less, the model says that the object vanishes


def likeliest(logits: Tensor) -> Tensor:
    """argmax over dimension 1, as bytes."""
    return logits.max(1).indices.to(torch.uint8)


def keeping_objects(logits: Tensor, last: Tensor, rng: np.random.Generator) -> Tensor:
    """The likeliest cells [N, H, W] of logits [N, colours, H, W], with the objects that they would lose.

    A ball that may go to three places is unlikely in each, so the likeliest cells have no ball. Where a
    colour of the `last` frame leaves a cell and arrives in none nearby, one of its places is sampled.
    """
    chances = logits.softmax(1)
    cells = chances.max(1).indices
    chances = chances.scatter(1, cells[:, None], 0.0)
    rivals = chances.max(1)
    frame, row, column = (rivals.values > _LEAST_CHANCE).nonzero(as_tuple=True)
    colour = rivals.indices[frame, row, column][:, None, None]

    offsets = torch.arange(-_RADIUS, _RADIUS + 1, device=cells.device)
    rows = row[:, None, None] + offsets[:, None]
    columns = column[:, None, None] + offsets
    around = frame[:, None, None], rows.clamp(0, cells.shape[1] - 1), columns.clamp(0, cells.shape[2] - 1)
    is_inside = (rows == around[1]) & (columns == around[2])
    was_there = last[around] == colour
    is_there = cells[around] == colour
    stayed = was_there & is_there
    # A paddle of the ball's colour overlaps its own old place. Its moves must not count as the ball's.
    of_large = _grown(stayed, within=was_there | is_there)
    has_gone = _has_gone(was_there, is_there, ignored=stayed) | _has_gone(was_there, is_there, of_large)
    total = (chances[around[0], colour, *around[1:]] * is_inside).sum((1, 2))
    is_lost = has_gone & (total >= _LEAST_TOTAL)

    # Of the places near each other, that with the highest key wins, which samples by their chances.
    own = rivals.values[frame, row, column].log() + gumbel(rng, frame.shape, cells.device)
    keys = torch.full_like(rivals.values, -torch.inf)
    keys[frame, row, column] = own.masked_fill(~is_lost, -torch.inf)
    best = keys[around].masked_fill(rivals.indices[around] != colour, -torch.inf).amax((1, 2))
    cells[frame, row, column] = torch.where(
        is_lost & (own >= best), colour[:, 0, 0], cells[frame, row, column]
    )
    return cells.to(torch.uint8)


def _has_gone(was_there: Tensor, is_there: Tensor, ignored: Tensor) -> Tensor:
    """For each window [N, H, W], whether the colour leaves a cell and arrives in none."""
    return (was_there & ~ignored).flatten(1).any(1) & ~(is_there & ~ignored).flatten(1).any(1)


def _grown(seeds: Tensor, within: Tensor) -> Tensor:
    """The cells of `within` that are joined to a seed by a short path."""
    for _ in range(_RADIUS // 2):
        seeds = within & (F.max_pool2d(seeds[:, None].float(), 3, 1, 1)[:, 0] > 0)
    return seeds
