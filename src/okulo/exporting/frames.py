"""The work on frames that the envs and the world model do in NumPy, on tensors of any batch size."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from okulo.core import images
from okulo.core.spaces import Part
from okulo.methods.simple.tokenizer import FrameTokenizer


class Resize(nn.Module):
    """`images.resize` of floats [..., H, W]."""

    def __init__(self, old: tuple[int, ...], new: tuple[int, ...]) -> None:
        super().__init__()
        down, across = (torch.tensor(images.area_weights(*pair)) for pair in zip(old, new, strict=True))
        self.down, self.across, self._old, self._new = nn.Buffer(down), nn.Buffer(across.T), old, new

    def forward(self, planes: Tensor) -> Tensor:
        rows = self.down @ planes.reshape(-1, self.down.shape[1], self._old[1])
        resized = rows.reshape(-1, self.across.shape[0]) @ self.across
        return resized.round().reshape(*planes.shape[:-2], *self._new)


class Shrink(nn.Module):
    """From an emulator's screens to the part that the agent saw."""

    def __init__(self, screen: tuple[int, ...], part: Part) -> None:
        super().__init__()
        self.resize, self._is_grey = Resize(screen[:2], part.shape[:2]), len(part.shape) == 2
        self.luma = nn.Buffer(torch.tensor(images.LUMA))

    def forward(self, screens: Tensor) -> Tensor:
        if self._is_grey:
            return self.resize((screens.double() * self.luma).sum(3).round().float())
        return self.resize(screens.float().permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class Look(nn.Module):
    """`lens.shown(lens.look_at_stacks(...))` of a part's stacks."""

    def __init__(self, tokenizer: FrameTokenizer, part: Part) -> None:
        super().__init__()
        self._part, self._size, self._shape = part, tokenizer.cell_size, tokenizer.shape
        self._shows_cells, self._channels, self._frame = (
            tokenizer.shows_cells,
            tokenizer.channels,
            part.plane_shape,
        )
        self.colours = nn.Buffer(torch.tensor(tokenizer.palette.known)) if tokenizer.palette else None
        self.resize = Resize(self._frame[:2], tokenizer.shape[:2])

    def forward(self, stacks: Tensor) -> Tensor:
        part, (height, width, depth) = self._part, self._frame
        frames = stacks.float().reshape(stacks.shape[0] * part.stack, -1, height * width * depth)[:, -1]
        if part.channels_last:
            frames = frames.reshape(-1, height, width, depth)
        else:
            frames = frames.reshape(-1, depth, height, width).permute(0, 2, 3, 1)
        frames = frames[..., :3] if self._channels == 3 else frames[..., -1:]
        frames = (frames * (255 / part.scale)).round().clamp(0, 255)
        if self.colours is None:
            seen = self.resize(frames.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        else:
            # Whole numbers below 2**24, so that these distances and their ties are exact.
            numbers = (self.colours.square().sum(1) - 2 * frames @ self.colours.T).argmin(3)
            numbers = numbers if self._size == 1 else self._keep_rarest(numbers, len(self.colours))
            seen = numbers[..., None].float() if self._shows_cells else self.colours[numbers]
        return seen if part.stack == 1 else seen.unflatten(0, (-1, part.stack))

    def _keep_rarest(self, numbers: Tensor, colours: int) -> Tensor:
        flat, (rows, columns, _), size = numbers.flatten(1), self._shape, self._size
        counts = (flat[..., None] == torch.arange(colours)).sum(1)
        ranks = (counts.gather(1, flat) * colours + flat).view_as(numbers)
        margins = (0, columns * size - numbers.shape[2], 0, rows * size - numbers.shape[1])
        return (
            F.pad(ranks, margins, value=2**31 - 1).view(-1, rows, size, columns, size).amin((2, 4)) % colours
        )
