"""The agent of a world model, with its tokenizer, as a graph of tensors."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from okulo.core.export import ExportPolicy
from okulo.core.policy import Inputs
from okulo.core.spaces import Part
from okulo.envs.pictures import camera_of
from okulo.methods.simple.policy import SimplePolicy
from okulo.methods.simple.tokenizer import FRAMES, FrameTokenizer
from okulo.nn.resize import Resize


class TokenizedExportPolicy(ExportPolicy):
    def __init__(self, policy: SimplePolicy) -> None:
        super().__init__(policy.agent)
        self._name, part = camera_of(policy.spaces, takes_planes=policy.model.tokenizer.has_planes)
        self.tokenize = Tokenize(policy.model.tokenizer, part)

    def forward(self, inputs: Inputs, rnn_state: Tensor) -> tuple[Tensor, Tensor]:
        return super().forward({FRAMES: self.tokenize(inputs[self._name])}, rnn_state)


class Tokenize(nn.Module):
    """`tokenizer.shown(tokenizer.look_at_stacks(...))` of a part's stacks."""

    def __init__(self, tokenizer: FrameTokenizer, part: Part) -> None:
        super().__init__()
        self._part = part
        self._size = tokenizer.cell_size
        self._shape = tokenizer.shape
        self._shows_cells = tokenizer.shows_cells
        self._channels = tokenizer.channels
        self._frame = part.plane_shape
        self.colours = nn.Buffer(torch.tensor(tokenizer.palette.known)) if tokenizer.palette else None
        self.resize = Resize(self._frame[:2], tokenizer.shape[:2])

    def forward(self, stacks: Tensor) -> Tensor:
        part = self._part
        (height, width, depth) = self._frame
        frames = stacks.float().reshape(stacks.shape[0] * part.stack, -1, height * width * depth)[:, -1]
        if part.channels_last:
            frames = frames.reshape(-1, height, width, depth)
        else:
            frames = frames.reshape(-1, depth, height, width).permute(0, 2, 3, 1)
        frames = frames[..., :3] if self._channels == 3 else frames[..., -self._channels :]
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
        flat = numbers.flatten(1)
        (rows, columns, _) = self._shape
        size = self._size
        counts = (flat[..., None] == torch.arange(colours)).sum(1)
        ranks = (counts.gather(1, flat) * colours + flat).view_as(numbers)
        margins = (0, columns * size - numbers.shape[2], 0, rows * size - numbers.shape[1])
        return (
            F.pad(ranks, margins, value=2**31 - 1).view(-1, rows, size, columns, size).amin((2, 4)) % colours
        )
