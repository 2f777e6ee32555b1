"""The layers that the vision networks are built from, and the way between maps and points.

A point is (y, x), with -1 and 1 at the edges of the frame.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn


class Conv(NamedTuple):
    channels: int
    kernel: int = 3
    stride: int = 1
    dilation: int = 1


def conv(inputs: int, layer: Conv, norm: bool = True) -> nn.Sequential:
    """A convolution that divides the side by its stride, batch norm and a ReLU."""
    channels, kernel, stride, dilation = layer
    steps: list[nn.Module] = [] if kernel % 2 else [nn.ZeroPad2d((0, 1, 0, 1))]
    steps.append(
        nn.Conv2d(inputs, channels, kernel, stride, dilation * ((kernel - 1) // 2), dilation, bias=not norm)
    )
    return nn.Sequential(*steps, *[nn.BatchNorm2d(channels)] * norm, nn.ReLU(inplace=True))


def convs(inputs: int, layers: Sequence[Conv], norm: bool = True) -> nn.Sequential:
    widths = [inputs, *(layer.channels for layer in layers)]
    return nn.Sequential(*(conv(width, layer, norm) for width, layer in zip(widths, layers, strict=False)))


def dense(*widths: int, norm: bool = True) -> nn.Sequential:
    """Dense layers from the first width on, each with batch norm and a ReLU."""
    layers = nn.Sequential()
    for inputs, outputs in itertools.pairwise(widths):
        layers.append(nn.Linear(inputs, outputs, bias=not norm))
        layers.extend([nn.BatchNorm1d(outputs)] * norm + [nn.ReLU(inplace=True)])
    return layers


def to_pixels(block: nn.Sequential) -> nn.Sequential:
    """A decoder's last block: a sigmoid in the place of the ReLU."""
    return nn.Sequential(*list(block)[:-1], nn.Sigmoid())


def centres(cells: int, device: torch.device) -> Tensor:
    return (2 * torch.arange(cells, device=device) + 1) / cells - 1


def expected_points(scores: Tensor, head: str) -> Tensor:
    """[N, K, 2] from K maps of scores, by a softmax over each whole map, or over its mean along each axis."""
    if head == "joint":
        chances = scores.flatten(2).softmax(2).view(scores.shape)
        marginals = chances.sum(3), chances.sum(2)
    else:
        marginals = scores.mean(3).softmax(2), scores.mean(2).softmax(2)
    return torch.stack([x @ centres(x.shape[2], x.device) for x in marginals], dim=2)


def blobs(points: Tensor, std: float, size: Sequence[int]) -> Tensor:
    """[N, K, H, W]: exp(-distance^2 / std^2) from each point."""
    down, across = (
        (centres(cells, points.device) - points[..., axis, None]).square().div(-(std**2)).clamp(min=-40).exp()
        for axis, cells in enumerate(size)
    )  # the clamp keeps products out of the denormal numbers, on which a CPU crawls
    return down[..., None] * across[..., None, :]
