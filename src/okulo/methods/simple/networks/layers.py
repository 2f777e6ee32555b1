"""What both sizes of network are made of. Maps are [N, H, W, channels]."""

import functools
import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn


class Outcome(NamedTuple):
    """What a step really led to. A network reads it only while it learns."""

    cells: Tensor
    rewards: Tensor
    ended: Tensor
    ripeness: float
    """How far the annealing has come, from 0 to 1."""


class NetworkOutput(NamedTuple):
    """Logits."""

    cells: Tensor
    """[N, classes, H, W, depth]"""
    rewards: Tensor
    ended: Tensor
    latent_loss: Tensor | None
    judged: Tensor | None = None
    """Of the reward again, as the next frame shows it."""


class Encoder(nn.Module, ABC):
    """From stacks of cells to ever smaller maps. It sees no action, so that a policy can share it."""

    shape: tuple[int, int, int]
    """Of the cells."""

    @abstractmethod
    def maps(self, stacks: Tensor) -> list[Tensor]: ...

    def forward(self, images: Tensor) -> Tensor:
        """The last map, flat, from stacks as an agent gets them: floats, [N, stack * depth, H, W]."""
        stacks = images.unflatten(1, (-1, self.shape[2])).movedim(2, 4)
        return self.maps(stacks.to(torch.uint8))[-1].flatten(1)


class Network(nn.Module, ABC):
    encoder: Encoder
    is_recurrent = False
    """Whether it takes stacks of any length."""

    @abstractmethod
    def forward(
        self, stacks: Tensor, actions: Tensor, classes: int, rng: np.random.Generator, outcome: Outcome | None
    ) -> NetworkOutput:
        """`actions` [N, stack, width] were taken at each frame of `stacks` [N, stack, H, W, depth]."""


class Inject(nn.Module):
    """x * sigmoid(W v) + W' v in each channel."""

    def __init__(self, width: int, channels: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, 2 * channels)

    def forward(self, maps: Tensor, vector: Tensor) -> Tensor:
        gate, shift = self.linear(vector)[:, None, None].chunk(2, dim=3)
        return torch.addcmul(shift, maps, gate.sigmoid())


def through(convolution: nn.Module, maps: Tensor) -> Tensor:
    return convolution(maps.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def placed(maps: Tensor) -> Tensor:
    """Add sinusoidal codes of the row and the column (Vaswani et al., 2017)."""
    return maps + _position_codes(*maps.shape[1:], maps.device)


@functools.cache
def _position_codes(height: int, width: int, channels: int, device: torch.device) -> Tensor:
    scales = channels // 4
    rates = torch.exp(torch.arange(scales) * -math.log(1e4) / max(1, scales - 1))
    codes = torch.zeros(height, width, channels)
    for axis, side in enumerate((height, width)):
        angles = torch.arange(side)[:, None] * rates
        waves = torch.cat([angles.sin(), angles.cos()], dim=1).unsqueeze(1 - axis)
        codes[..., 2 * scales * axis : 2 * scales * (axis + 1)] = waves
    return codes.to(device)


def chance(rng: np.random.Generator, probability: float, shape: tuple[int, ...], like: Tensor) -> Tensor:
    return torch.from_numpy(rng.random(shape) < probability).to(like.device)


def ramp(share: float) -> float:
    return 0.01 + 0.99 * min(share, 1.0)
