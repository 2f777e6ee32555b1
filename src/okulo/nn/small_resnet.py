"""A ResNet for small things on busy backgrounds, with a sixth of the arithmetic of IMPALA's.

On Procgen it learns far more slowly with a strided first convolution, or with orthogonal first weights, which
are larger than Xavier's.
"""

import torch
from torch import Tensor, nn

from okulo.nn.hooks import inplace_unless_hooked
from okulo.nn.resnet import XavierConv

_PIXELS_AT_ONCE = 16 * 64 * 64  # so many of the first maps stay in a CPU's cache until they are pooled


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(XavierConv(channels, channels), nn.ReLU(inplace=True))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x)


def _stage(inputs: int, outputs: int, pool: int) -> nn.Sequential:
    """The pooling rounds up, so that it sees the last rows and columns of an image of any size."""
    return nn.Sequential(
        XavierConv(inputs, outputs), nn.MaxPool2d(pool, ceil_mode=True), nn.ReLU(inplace=True)
    )


class SmallResNet(nn.Module):
    """The features are each channel's mean over the image, and then each channel's largest value."""

    cells = 2
    sides = (1, 1)
    size = 2 * 64

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        channels, rows, columns = shape
        self.first = _stage(channels, 16, 4)
        self.rest = nn.Sequential(_stage(16, 32, 2), _Residual(32), _stage(32, 64, 2), _Residual(64))
        self._at_once = max(1, _PIXELS_AT_ONCE // (rows * columns))

    def forward(self, images: Tensor) -> Tensor:
        is_unhooked = inplace_unless_hooked(self)  # a hook must see every layer once, on the whole batch
        if is_unhooked and images.is_cpu and not torch.compiler.is_exporting():
            maps = torch.cat([self.first(piece) for piece in images.split(self._at_once)])
        else:
            maps = self.first(images)
        maps = self.rest(maps).permute(0, 2, 3, 1)
        return torch.cat([maps.mean((1, 2)), maps.amax((1, 2))], dim=1)
