"""From observations as envs and memories hold them to the floats that networks take."""

import itertools
import math

import torch
from torch import Tensor, nn

from okulo.errors import UsageError
from okulo.interfaces.policy import Inputs
from okulo.interfaces.spaces import Part, Spaces
from okulo.interfaces.workers import Workers
from okulo.nets.moments import RunningMoments

NORMALIZED_BOUND = 10.0


class Preprocess(nn.Module):
    """Images become [N, C, H, W] in 0..1, categories one-hot, and vectors floats, standardised if asked."""

    def __init__(self, spaces: Spaces, normalize: bool = False) -> None:
        super().__init__()
        if normalize and all(part.kind != "vector" for part in spaces.parts.values()):
            raise UsageError("--normalize-observations acts on vectors, and this env observes none.")
        self._steps: dict[str, _Image | _Categories | _Vector] = {}
        for name, part in spaces.parts.items():
            if part.kind == "vector":
                self._steps[name] = _Vector(part, normalize)
            else:
                self._steps[name] = _Image(part) if part.kind == "image" else _Categories(part)
        self.parts = nn.ModuleList(self._steps.values())  # by position: a user's keys may hold dots
        self.shapes = {name: step.shape for name, step in self._steps.items()}
        self.images = [name for name, part in spaces.parts.items() if part.kind == "image"]

    def forward(self, inputs: Inputs) -> Inputs:
        return {name: step.forward(inputs[name]) for name, step in self._steps.items()}

    def update(self, inputs: Inputs, workers: Workers) -> None:
        """Add a batch to the running statistics, if there are any."""
        for name, step in self._steps.items():
            if isinstance(step, _Vector) and step.moments is not None:
                step.moments.update(step.as_float(inputs[name]), workers)


class _Image(nn.Module):
    def __init__(self, part: Part) -> None:
        super().__init__()
        self._scale = 1 / part.scale
        height, width = part.shape[-3:-1] if part.channels_last else part.shape[-2:]
        self._frame = (height, width, part.shape[-1] if part.channels_last else 1)
        self.shape: tuple[int, ...] = (math.prod(part.stacked_shape) // (height * width), height, width)

    def forward(self, images: Tensor) -> Tensor:
        # Channels stay last in memory, where CPU convolutions are about half as fast again.
        planes = images.reshape(len(images), -1, *self._frame).unbind(1)
        return torch.cat(planes, dim=-1).float().mul_(self._scale).permute(0, 3, 1, 2)


class _Categories(nn.Module):
    offsets: Tensor

    def __init__(self, part: Part) -> None:
        super().__init__()
        *firsts, size = itertools.accumulate(part.counts * part.stack, initial=0)
        offsets = torch.tensor(firsts) - torch.tensor(part.starts * part.stack)
        self.register_buffer("offsets", offsets, persistent=False)
        self.shape: tuple[int, ...] = (size,)

    def forward(self, values: Tensor) -> Tensor:
        hot = torch.zeros(len(values), *self.shape, device=values.device)
        return hot.scatter_(1, values.reshape(len(values), -1) + self.offsets, 1.0)


class _Vector(nn.Module):
    def __init__(self, part: Part, normalize: bool) -> None:
        super().__init__()
        self.shape = part.stacked_shape or (1,)
        self._scale = part.scale
        self.moments = RunningMoments(self.shape) if normalize else None

    def as_float(self, values: Tensor) -> Tensor:
        # Always a copy: BLAS may round differently by alignment, which for NumPy's memory varies by run.
        values = values.to(torch.float32, copy=True)
        values = values if values.ndim > 1 else values[:, None]
        return values if self._scale == 1 else values.div_(self._scale)

    def forward(self, values: Tensor) -> Tensor:
        values = self.as_float(values)
        if (moments := self.moments) is not None:
            values.sub_(moments.mean).div_(moments.deviation).clamp_(-NORMALIZED_BOUND, NORMALIZED_BOUND)
        return values
