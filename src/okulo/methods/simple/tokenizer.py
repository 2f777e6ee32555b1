"""From an env's frames to the cells that a model predicts, and from cells to what its agent observes.

Cells are bytes, [H, W, depth]: the number of a colour in a palette, or the colour itself.
"""

import colorsys
import functools
import math
from dataclasses import replace

import numpy as np
from torch import nn

from okulo.core import images
from okulo.core.spaces import Observations, Part, Spaces
from okulo.core.workers import Workers
from okulo.envs import pictures
from okulo.methods.simple.palette import Palette
from okulo.methods.simple.settings import SimpleSettings

FRAMES = "frames"  # the one part of the agent's observation
_LONGEST_SIDE = 56
# Distances in RGB at which a palette admits its first colour and its last.
_NEAREST_COLOURS = 12
_FARTHEST_COLOURS = 140


class FrameTokenizer(nn.Module):
    def __init__(self, settings: SimpleSettings, spaces: Spaces) -> None:
        super().__init__()
        self._name, part = pictures.camera_of(spaces, "A world model", settings.all_planes)
        self._part = replace(part, stack=1)
        self.has_planes = settings.all_planes and pictures.has_bit_planes(part)
        self._bits = 1 if self.has_planes else 8
        self.stack = part.stack
        height, width, self.channels = part.plane_shape if self.has_planes else pictures.shape_of(part)
        self.cell_size = settings.cell_size or math.ceil(max(height, width) / _LONGEST_SIDE)
        self.palette = Palette(settings.colours, self.channels) if settings.network == "small" else None
        size = math.ceil(height / self.cell_size), math.ceil(width / self.cell_size)
        self.shape = (*size, 1 if self.palette else self.channels)
        self.shows_cells = settings.share_encoder
        shown = self.shape if self.shows_cells else (*size, self.channels)
        scale = 1.0 if self.shows_cells else 255.0
        seen = Part("image", shown, "uint8", stack=self.stack, channels_last=True, scale=scale)
        self.spaces = Spaces({FRAMES: seen}, spaces.actions)
        """The agent's."""
        self.has_merged_planes = False
        """Whether it has met a combination of planes for which the palette had no room."""
        self._tables: dict[bool, tuple[bytes, np.ndarray]] = {}
        self._latest: dict[bytes, np.ndarray] = {}

    @property
    def classes(self) -> int:
        """How many values a cell can have so far."""
        return len(self.palette.known) if self.palette else 256

    def look(self, observations: Observations, learning: Workers | None = None) -> np.ndarray:
        """The cells of the newest frames, [N, H, W, depth]. Given the workers, all learn the new colours."""
        batch = observations[self._name]
        return self._cells(batch if self.stack == 1 else batch[:, -1], learning)

    def look_at_stacks(self, observations: Observations) -> np.ndarray:
        """[N, stack, H, W, depth]. Only the frames that the call before did not have are worked out."""
        frames = observations[self._name].reshape(-1, *self._part.shape)
        version = self.palette.known.tobytes() if self.palette else b""
        keys = [version + frame.tobytes() for frame in frames]
        if new := {key: index for index, key in enumerate(keys) if key not in self._latest}:
            self._latest |= zip(new, self._cells(frames[list(new.values())], None), strict=True)
        self._latest = {key: self._latest[key] for key in keys}
        return np.stack([self._latest[key] for key in keys]).reshape(-1, self.stack, *self.shape)

    def colours(self, cells: np.ndarray) -> np.ndarray:
        """[..., channels]: RGB, grey, or 0 and 255 for each plane."""
        return self.palette.known.astype(np.uint8).take(cells[..., 0], axis=0) if self.palette else cells

    def picture(self, cells: np.ndarray) -> np.ndarray:
        """For a person to look at. Each plane has a hue, and the hues in one cell add up."""
        if not self.has_planes:
            return self.colours(cells)
        hues = [colorsys.hsv_to_rgb(x / self.channels, 0.8, 0.9) for x in range(self.channels)]
        return (self.colours(cells) @ np.array(hues)).clip(max=255).astype(np.uint8)

    def shown(self, stacks: np.ndarray) -> Observations:
        """What the agent observes of [N, stack, H, W, depth]."""
        frames = stacks if self.shows_cells else self.colours(stacks)
        return {FRAMES: frames[:, 0] if self.stack == 1 else frames}

    def _cells(self, batch: np.ndarray, learning: Workers | None) -> np.ndarray:
        if self.has_planes:
            frames = (self._part.planes(batch)[:, 0] != 0) * np.uint8(255)
        else:
            frames = pictures.of(self._part, batch, "A world model")
        size = self.cell_size
        if self.palette is None:
            return np.stack([images.resize(frame, *self.shape[:2]) for frame in frames])
        numbers = self._numbers(self.palette, frames, learning)
        return (numbers if size == 1 else np.stack([keep_rarest(x, size) for x in numbers]))[..., None]

    def _numbers(self, palette: Palette, frames: np.ndarray, learning: Workers | None) -> np.ndarray:
        keys = _keys(frames, self._bits)
        numbers = self._table(palette, learning).take(keys)
        is_new = None if numbers.all() else numbers == 0
        if learning:
            own = np.empty(0, keys.dtype) if is_new is None else np.unique(keys[is_new])
            if len(new := np.concatenate(learning.gather(own))):
                colours = self._of_keys(new)
                palette.admit(colours, _NEAREST_COLOURS, _FARTHEST_COLOURS)
                if self.has_planes and (palette.known[palette.nearest(colours)] != colours).any():
                    self.has_merged_planes = True
                numbers = self._table(palette, learning).take(keys)
                is_new = numbers == 0
        if is_new is not None:
            table = self._table(palette, learning)
            new = np.unique(keys[is_new])
            table[new] = palette.nearest(self._of_keys(new)) + 1
            numbers = table.take(keys)
        return numbers - 1

    def _of_keys(self, keys: np.ndarray) -> np.ndarray:
        """The colours [N, channels]."""
        most = (1 << self._bits) - 1
        return (keys[:, None] >> self._bits * np.arange(self.channels)[::-1] & most) * (255 // most)

    def _table(self, palette: Palette, learning: Workers | None) -> np.ndarray:
        """Each colour's number plus 1, or 0 if it has not been met since the palette changed.

        Learning has its own table, or a colour that an evaluation met first would never be admitted.
        """
        version = palette.known.tobytes() + bytes([palette.size])
        use = learning is not None
        if use not in self._tables or self._tables[use][0] != version:
            self._tables[use] = version, np.zeros(1 << self._bits * self.channels, np.uint8)
        return self._tables[use][1]


def keep_rarest(numbers: np.ndarray, size: int) -> np.ndarray:
    """Shrink [H, W] by `size`. A cell takes that of its colours which is rarest in the frame.

    Averaging would fade a small object, and taking every so many pixels would lose it.
    """
    order = np.bincount(numbers.ravel()).argsort(kind="stable").astype(np.uint8)
    ranks = order.argsort().astype(np.uint8).take(numbers)
    ranks = np.pad(ranks, [(0, -side % size) for side in ranks.shape], constant_values=255)
    rows = functools.reduce(np.minimum, (ranks[start::size] for start in range(size)))
    return order.take(functools.reduce(np.minimum, (rows[:, start::size] for start in range(size))))


def _keys(frames: np.ndarray, bits: int) -> np.ndarray:
    """One number for each pixel, with so many bits for each channel."""
    frames = frames if bits == 8 else frames >> (8 - bits)
    keys = frames[..., 0].astype(np.intp)
    for channel in range(1, frames.shape[-1]):
        keys <<= bits
        keys |= frames[..., channel]
    return keys
