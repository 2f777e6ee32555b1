"""Encoders that find things by their colours. They take images in 0..1."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_POINTS = 16
_SHARPNESS = 50
_SURROUNDINGS = (3, 5, 7)
_CONTRAST = 8


class Points(nn.Module):
    """Where each of some learned colours is: a spatial softmax (Levine et al., 2016) over 2x2 blocks.

    The features are every colour's x and then every colour's y, in -1..1. They suit pictures of a few things
    that move freely, where a dense layer would have to learn each place apart.
    """

    cells = 2
    sides = (1, 1)
    size = 2 * _POINTS
    places: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        channels, height, width = shape
        self.colours = nn.Parameter(_cube_corners(channels))
        down, across = (torch.linspace(-1, 1, side // 2) for side in (height, width))
        self.register_buffer("places", torch.cartesian_prod(down, across).flip(1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        pixels = F.avg_pool2d(images, 2).flatten(2).contiguous()
        return (_where(self.colours, pixels) @ self.places).transpose(1, 2).flatten(1)


class Surroundings(nn.Module):
    """The mean colour around each of some learned colours, in squares of three sizes.

    It tells what a small thing stands on, to a fraction of a pixel.
    """

    cells = 1
    sides = (1, 1)

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.colours = nn.Parameter(_cube_corners(shape[0])[:8])
        self.size = len(self.colours) * len(_SURROUNDINGS) * shape[0]

    def forward(self, images: Tensor) -> Tensor:
        with torch.no_grad():
            means = [F.avg_pool2d(images, x, 1, x // 2, count_include_pad=False) for x in _SURROUNDINGS]
        around = torch.cat(means, dim=1).flatten(2).transpose(1, 2)
        found = _where(self.colours, images.flatten(2).contiguous()) @ around
        return (found.flatten(1) - 0.5) * _CONTRAST


def _cube_corners(channels: int) -> Tensor:
    """Those of the colour cube, and of one inside it. Random filters all drift to the same thing."""
    numbers = torch.arange(_POINTS)[:, None]
    signs = 2.0 * (numbers >> torch.arange(channels) % 3 & 1) - 1
    return 0.5 + signs * torch.where(numbers < 8, 0.5, 0.3)


def _where(colours: Tensor, pixels: Tensor) -> Tensor:
    """[N, colours, pixels]: a softmax of -|pixel - colour|^2, for pixels [N, channels, pixels]."""
    scaled = (2 * _SHARPNESS * colours).expand(len(pixels), -1, -1)
    return torch.baddbmm(pixels.square().sum(1, keepdim=True), scaled, pixels, beta=-_SHARPNESS).softmax(2)
