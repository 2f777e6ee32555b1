"""From observations as envs and buffers hold them to the floats that networks take."""

import itertools
import math

import torch
from torch import Tensor, nn

from okulo.core.errors import UsageError
from okulo.core.policy import Inputs
from okulo.core.spaces import Part, Points, Spaces
from okulo.core.workers import Workers
from okulo.nn.moments import RunningMoments

NORMALIZED_BOUND = 10.0
_LEAST_IMAGE_DEVIATION = 0.02
_IMAGES_PER_UPDATE = 64  # successive frames are nearly alike, so a sample of a batch says as much


class Preprocess(nn.Module):
    """Images become [N, C, H, W] in 0..1, categories one-hot, and vectors floats. A mask is left out.

    With `normalize`, images and vectors are then standardised by running statistics.
    """

    def __init__(self, spaces: Spaces, normalize: bool = False) -> None:
        super().__init__()
        parts = {name: part for name, part in spaces.parts.items() if part.kind != "mask"}
        if normalize and all(part.kind == "categories" for part in parts.values()):
            raise UsageError("--normalize-observations has no effect: this env observes only categories.")
        self._steps: dict[str, _Image | _Categories | _Vector] = {}
        for name, part in parts.items():
            if part.kind == "categories":
                self._steps[name] = _Categories(part)
            else:
                self._steps[name] = (_Image if part.kind == "image" else _Vector)(part, normalize)
        self.parts = nn.ModuleList(self._steps.values())  # by position: a user's keys may hold dots
        self.shapes = {name: step.shape for name, step in self._steps.items()}
        self.images = [name for name, part in spaces.parts.items() if part.kind == "image"]
        self.points = {name: part.sides for name, part in parts.items() if isinstance(part, Points)}
        self.is_identity = not normalize and all(
            (x.kind, x.dtype, x.scale, len(x.stacked_shape)) == ("vector", "float32", 1, 1)
            for x in parts.values()
        )

    def forward(self, inputs: Inputs) -> Inputs:
        return {name: step(inputs[name]) for name, step in self._steps.items()}

    def update(self, inputs: Inputs, workers: Workers) -> None:
        """Add a batch to the running statistics, if there are any."""
        for name, step in self._steps.items():
            if not isinstance(step, _Categories) and step.moments is not None:
                step.moments.update(step.observed(inputs[name]), workers)

    def level(self) -> None:
        """Give all pixels of an image one mean, so that a thing looks the same wherever it is."""
        for step in self._steps.values():
            if isinstance(step, _Image) and (moments := step.moments) is not None:
                moments.variance += moments.mean.var(correction=0)
                moments.mean.fill_(moments.mean.mean())


class _Image(nn.Module):
    """Normalising takes each pixel's mean away, and divides by one deviation for the whole image.

    A bright, fixed background otherwise drives whole channels of the first convolution below zero for good,
    and drowns small objects. A deviation for each pixel would blow up those that rarely change.
    """

    def __init__(self, part: Part, normalize: bool) -> None:
        super().__init__()
        self._scale = part.scale
        height, width = part.shape[-3:-1] if part.channels_last else part.shape[-2:]
        channels = math.prod(part.stacked_shape) // (height * width)
        depth = part.shape[-1] if part.channels_last else 1
        self._frames = (channels // depth, height, width, depth)
        self.shape: tuple[int, ...] = (channels, height, width)
        self.moments = RunningMoments((height, width, channels)) if normalize else None

    def observed(self, images: Tensor) -> Tensor:
        stride = len(images) // _IMAGES_PER_UPDATE | 1  # odd, so that it does not fall on one env
        return self._as_float(images[::stride]).div_(self._scale)

    def forward(self, images: Tensor) -> Tensor:
        pixels = self._as_float(images)
        if (moments := self.moments) is None:
            pixels.mul_(1 / self._scale)
        else:
            deviation = moments.variance.mean().sqrt().clamp(min=_LEAST_IMAGE_DEVIATION)
            torch.addcmul(moments.mean / -deviation, pixels, 1 / (self._scale * deviation), out=pixels)
        return pixels.permute(0, 3, 1, 2)

    def _as_float(self, images: Tensor) -> Tensor:
        # Channels stay last in memory, where CPU convolutions are about half as fast again.
        planes = images.reshape(len(images), *self._frames).unbind(1)
        if len(planes) == 1:
            return planes[0].to(torch.float32, copy=True, memory_format=torch.contiguous_format)
        # One channel at a time, which copies in long runs where whole pixels would copy in threes.
        return torch.stack([channel for plane in planes for channel in plane.unbind(3)], dim=3).float()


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

    def observed(self, values: Tensor) -> Tensor:
        # Always a copy: BLAS may round differently by alignment, which for NumPy's memory varies by run.
        values = values.clone() if values.dtype is torch.float32 else values.float()
        values = values if values.ndim > 1 else values[:, None]
        return values if self._scale == 1 else values.div_(self._scale)

    def forward(self, values: Tensor) -> Tensor:
        values = self.observed(values)
        if (moments := self.moments) is not None:
            values.sub_(moments.mean).div_(moments.deviation).clamp_(-NORMALIZED_BOUND, NORMALIZED_BOUND)
        return values
