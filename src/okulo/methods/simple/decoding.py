"""From a network's logits to one frame of cells."""

import torch
from torch import Tensor
from torch.nn import functional as F

_EXTENT = 3  # cells from a small object's first cell to its others
_MOST_CELLS = 9
_SPEED = 4  # cells that it may move in a step
_RADIUS = _EXTENT + _SPEED
_POSSIBLE = 0.02  # with no cell likelier than this, the model says that the object vanishes
_CERTAIN = 0.99
_LEAST_CELLS = 2  # the model takes a single cell of a larger object for noise, and erases it in the next step


def likeliest(logits: Tensor) -> Tensor:
    """argmax over dimension 1, as bytes."""
    return logits.max(1).indices.to(torch.uint8)


def keeping_objects(logits: Tensor, stacks: Tensor) -> Tensor:
    """The likeliest cells [N, H, W] of logits [N, colours, H, W], with each small moving object there once.

    A ball that may go to three places is unlikely in each, so the likeliest cells have no ball, a part of
    one, or two. Then the ball of the last frame of `stacks` is drawn where its likeliest move takes it.
    A sampled move is worse: it bends the ball's path, and the model then loses it.
    """
    cells = likeliest(logits)
    last = stacks[:, -1]
    has_moved = (stacks != last[:, None]).any(1) | (stacks.shape[1] == 1)
    windows, shapes = _small_objects(last, has_moved, changes=last != cells)
    if not len(shapes):
        return cells
    colour = windows.centres(last)
    is_shown = windows.of(cells) == colour
    # A wall or a paddle may have the ball's colour. Neither is a place where the ball has gone.
    others = windows.is_inside & (windows.of(last) == colour) & ~shapes
    movers = others & windows.of(has_moved)
    scenery = others & ~movers
    is_free = windows.is_inside & ~scenery & ~_joined(movers & is_shown, (movers | is_shown) & ~scenery)
    is_shown = is_shown & is_free
    chances = logits.softmax(1)
    own = chances[windows.frames, colour.long(), windows.rows, windows.columns] * is_free
    own = own * (own > _POSSIBLE)

    moved = _best_fit(shapes, own) & is_free
    found = _joined(moved, is_shown)
    certain = _joined(own > _CERTAIN, is_shown)
    stays = _any(moved & (own > 0))
    least = _count(shapes).clamp(max=_LEAST_CELLS)
    is_whole = (_count(found) >= least) | _any(found & certain)
    doubles = is_shown & ~found & ~certain & stays & ~_any(movers)
    drawn = moved & stays & ~is_whole

    frames, rows, columns = windows.places(doubles)
    rivals = chances[frames, :, rows, columns].scatter(1, cells[frames, rows, columns, None].long(), 0.0)
    cells[frames, rows, columns] = likeliest(rivals)
    # Where two objects claim a cell, the result must not depend on the order of the writes.
    frames, rows, columns = windows.places(drawn)
    places = (frames * cells.shape[1] + rows) * cells.shape[2] + columns
    colours = colour.expand_as(drawn)[drawn]
    return cells.flatten().scatter_reduce(0, places, colours, "amax", include_self=False).view_as(cells)


class _Windows:
    """Squares [K, side, side] around some cells [K, 3] of frames [N, H, W]."""

    def __init__(self, centres: Tensor, shape: torch.Size) -> None:
        self._centres = self.frames, row, column = centres[..., None, None].unbind(1)
        offsets = torch.arange(-_RADIUS, _RADIUS + 1, device=centres.device)
        self.rows = (row + offsets[:, None]).clamp(0, shape[1] - 1)
        self.columns = (column + offsets).clamp(0, shape[2] - 1)
        self.is_inside = (self.rows == row + offsets[:, None]) & (self.columns == column + offsets)

    def of(self, frames: Tensor) -> Tensor:
        return frames[self.frames, self.rows, self.columns]

    def centres(self, frames: Tensor) -> Tensor:
        return frames[self._centres]

    def places(self, mask: Tensor) -> tuple[Tensor, ...]:
        return tuple(x.expand_as(mask)[mask] for x in (self.frames, self.rows, self.columns))


def _small_objects(last: Tensor, has_moved: Tensor, changes: Tensor) -> tuple[_Windows, Tensor]:
    """For each that changes, a window around its first cell in reading order, and its cells in that."""
    counts = torch.zeros(len(last), 256, dtype=torch.long, device=last.device)
    numbers = last.flatten(1).long()
    background = counts.scatter_add(1, numbers, torch.ones_like(numbers)).argmax(1)[:, None, None]
    moving = torch.where(has_moved & (last != background), last.short(), -1)
    padded = F.pad(moving, (1, 1, 1, 0), value=-1)
    before = padded[:, 1:, :-2], padded[:, :-1, :-2], padded[:, :-1, 1:-1], padded[:, :-1, 2:]
    corners = ((moving >= 0) & (torch.stack(before) != moving).all(0)).nonzero()
    windows = _Windows(corners, last.shape)
    alike = windows.is_inside & (windows.of(moving) == windows.centres(moving))
    centre = torch.zeros_like(alike)
    centre[:, _RADIUS, _RADIUS] = True
    shapes = _joined(centre, alike)
    is_small = (shapes == _joined(shapes, alike, 1)).all((1, 2)) & (shapes.sum((1, 2)) <= _MOST_CELLS)
    is_first = ~shapes.flatten(1)[:, : shapes.shape[1] ** 2 // 2].any(1)
    chosen = is_small & is_first & (shapes & windows.of(changes)).any((1, 2))
    return _Windows(corners[chosen], last.shape), shapes[chosen]


def _any(masks: Tensor) -> Tensor:
    return masks.any((1, 2), keepdim=True)


def _count(masks: Tensor) -> Tensor:
    return masks.sum((1, 2), keepdim=True)


def _best_fit(shapes: Tensor, chances: Tensor) -> Tensor:
    """Each shape, moved within its window to where it covers the most chance."""
    kernels = shapes[:, None, _SPEED:-_SPEED, _SPEED:-_SPEED].float()
    fits = F.conv2d(chances[None], kernels, groups=len(kernels))
    moves = F.one_hot(fits.flatten(2).argmax(2), fits.shape[2:].numel()).view_as(fits)
    return F.conv_transpose2d(moves.float(), kernels, groups=len(kernels))[0] > 0.5


def _joined(seeds: Tensor, within: Tensor, steps: int = _EXTENT) -> Tensor:
    """The cells of `within` that a short path inside it joins to a seed."""
    seeds = seeds & within
    for _ in range(steps):
        wide = F.pad(seeds, (1, 1, 1, 1))
        wide = wide[:, :-2] | wide[:, 1:-1] | wide[:, 2:]
        seeds = within & (wide[..., :-2] | wide[..., 1:-1] | wide[..., 2:])
    return seeds
