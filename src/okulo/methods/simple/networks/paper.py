"""The published networks (Kaiser et al., 2020), which give 256 logits for each colour value."""

import itertools
import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from okulo.methods.simple.networks.latent import Latent
from okulo.methods.simple.networks.layers import (
    Encoder,
    Inject,
    Network,
    NetworkOutput,
    Outcome,
    chance,
    placed,
    through,
)
from okulo.methods.simple.settings import SimpleSettings

_DEPTH = 6
_STATE = 64
_HEAD = 128
_VALUES = 256
_BLANKED = 0.05
_MIDDLE_DROPOUT = 0.5
_GLANCES = 4


def standardised(frames: Tensor) -> Tensor:
    """Each channel of each frame, [..., H, W, channels], by its own mean and deviation."""
    deviation, mean = torch.std_mean(frames := frames.float(), (-3, -2), correction=0, keepdim=True)
    return (frames - mean) / deviation.clamp(min=math.prod(frames.shape[-3:-1]) ** -0.5)


class PaperEncoder(Encoder):
    """The stochastic one reads only the newest frame, and a state that the frames before it have built."""

    def __init__(self, shape: tuple[int, int, int], stack: int, is_stochastic: bool) -> None:
        super().__init__()
        self.shape = shape
        depth = shape[2]
        width, self.dropout = (96, 0.15) if is_stochastic else (64, 0.1)
        self.widths = [width << min(level, 3 if is_stochastic else 2) for level in range(_DEPTH + 1)]
        self.gate = nn.Conv2d(_STATE + depth, 2 * _STATE, 3, padding=1) if is_stochastic else None
        self.first = nn.Linear(_STATE + depth if is_stochastic else stack * depth, width)
        self.down = nn.ModuleList(nn.Conv2d(*pair, 4, 2, 1) for pair in itertools.pairwise(self.widths))
        self.norms = nn.ModuleList(map(nn.LayerNorm, self.widths[1:]))
        self.size = tuple(-(-side // 2**_DEPTH) for side in shape[:2])

    def maps(self, stacks: Tensor) -> list[Tensor]:
        frames = standardised(stacks).unbind(1)
        if self.gate is not None:
            state = frames[0].new_zeros(*frames[0].shape[:3], _STATE)
            for frame in frames[:-1]:
                kept, new = through(self.gate, torch.cat([state, frame], dim=3)).chunk(2, dim=3)
                state = torch.lerp(new.tanh(), state, kept.sigmoid())
            frames = (state, frames[-1])
        maps = [placed(self.first(torch.cat(frames, dim=3)))]
        for convolution, norm in zip(self.down, self.norms, strict=True):
            x = F.dropout(maps[-1], self.dropout, self.training)
            x = placed(F.pad(x, (0, 0, 0, x.shape[2] % 2, 0, x.shape[1] % 2)))
            maps.append(norm(through(convolution, x).relu()))
        return maps


class PaperNetwork(Network):
    encoder: PaperEncoder

    def __init__(
        self, settings: SimpleSettings, shape: tuple[int, int, int], stack: int, actions: int
    ) -> None:
        super().__init__()
        self.is_recurrent = settings.model == "stochastic"
        self.encoder = PaperEncoder(shape, stack, self.is_recurrent)
        widths = self.encoder.widths[::-1]
        wide = widths[0]
        width = widths[-1]
        self.actions = nn.Embedding(actions, width)
        self.inject = Inject(width, wide)
        self.middle = nn.ModuleList(nn.Conv2d(wide, wide, 3, padding=1) for _ in range(2))
        self.middle_norm = nn.LayerNorm(wide)
        self.injects = nn.ModuleList(Inject(width, x) for x in widths[:-1])
        self.up = nn.ModuleList(nn.ConvTranspose2d(*pair, 4, 2, 1) for pair in itertools.pairwise(widths))
        self.norms = nn.ModuleList(map(nn.LayerNorm, widths[1:]))
        self.colours = nn.Linear(width, shape[2] * _VALUES)
        self.head = nn.Sequential(nn.Linear(wide + width, _HEAD), nn.ReLU())
        self.rewards = nn.Linear(_HEAD, settings.reward_levels)
        self.ended = nn.Linear(_HEAD, 2)
        self.witness = None
        if self.is_recurrent:
            self.witness = _Witness(shape[2], width, settings.latent_bits)
            self.latent = Latent(wide * math.prod(self.encoder.size), settings.latent_bits, 128, dropout=0.1)
            self.inject_bits = Inject(settings.latent_bits, wide)

    def forward(
        self, stacks: Tensor, actions: Tensor, classes: int, rng: np.random.Generator, outcome: Outcome | None
    ) -> NetworkOutput:
        if self.training and not self.is_recurrent:
            medians = stacks.flatten(2, 3).median(2).values[:, :, None, None]
            stacks = torch.where(chance(rng, _BLANKED, (*stacks.shape[:4], 1), stacks), medians, stacks)
        *skips, x = self.encoder.maps(stacks)
        action = actions[:, -1] @ self.actions.weight
        latent_loss = None
        x = self.inject(x, action)
        if self.witness and outcome:
            hints = self.witness(stacks[:, -1], outcome.cells, action)
            bits, latent_loss = self.latent.learn(x.flatten(1), hints, outcome.ripeness, rng)
            x = self.inject_bits(x, bits)
        elif self.witness:
            x = self.inject_bits(x, self.latent.draw(x.flatten(1), rng))
        overview = x.mean((1, 2))

        x = through(self.middle[0], F.dropout(x, _MIDDLE_DROPOUT, self.training)).relu()
        x = self.middle_norm(x + through(self.middle[1], F.dropout(x, _MIDDLE_DROPOUT, self.training)).relu())
        for inject, up, norm, skip in zip(self.injects, self.up, self.norms, skips[::-1], strict=True):
            x = through(up, inject(F.dropout(x, self.encoder.dropout, self.training), action)).relu()
            x = placed(norm(x[:, : skip.shape[1], : skip.shape[2]] + skip))
        cells = self.colours(x).unflatten(3, (-1, _VALUES)).movedim(4, 1)
        features = self.head(torch.cat([overview, x.mean((1, 2))], dim=1))
        return NetworkOutput(cells, self.rewards(features), self.ended(features), latent_loss)


class _Witness(nn.Module):
    """From a frame and the next to the real numbers whose signs are the bits."""

    def __init__(self, depth: int, width: int, bits: int) -> None:
        super().__init__()
        widths = (width, 128, 512)
        self.first = nn.Linear(2 * depth, width)
        self.inject = Inject(width, width)
        self.down = nn.ModuleList(nn.Conv2d(*pair, 8, 4) for pair in itertools.pairwise(widths))
        self.glances = nn.ModuleList(nn.Linear(x, _GLANCES) for x in widths[1:])
        self.pools = nn.ModuleList(nn.Linear((1 + _GLANCES) * x, 2 * x) for x in widths[1:])
        self.hints = nn.Linear(2 * sum(widths[1:]), bits)

    def forward(self, frames: Tensor, following: Tensor, action: Tensor) -> Tensor:
        x = self.first(torch.cat([standardised(frames), standardised(following)], dim=3))
        x = self.inject(placed(x), action)
        pooled = []
        for down, glance, pool in zip(self.down, self.glances, self.pools, strict=True):
            x = through(down, F.pad(x, (0, 0, 2, 2 + -x.shape[2] % 4, 2, 2 + -x.shape[1] % 4)))
            places = x.flatten(1, 2)
            attended = glance(places).softmax(1).transpose(1, 2) @ places
            pooled.append(pool(torch.cat([places.mean(1), attended.flatten(1)], dim=1)))
            x = x.relu()
        return self.hints(torch.cat(pooled, dim=1))
