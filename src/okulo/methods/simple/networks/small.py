"""A network for a CPU. It predicts colours of a palette, and never works at the full size of the frame."""

from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from okulo.methods.simple.decoding import likeliest
from okulo.methods.simple.networks.latent import Latent
from okulo.methods.simple.networks.layers import (
    Encoder,
    Inject,
    Network,
    NetworkOutput,
    Outcome,
    placed,
    through,
)
from okulo.methods.simple.settings import SimpleSettings
from okulo.nn.encoders import strongest_responses

_CODE = 8  # numbers that stand for a colour
_SHRINKS = 8
_OUTSIDE = 255
_KEEP = 2.0
_HEAD = 128


class SmallEncoder(Encoder):
    """Maps of a half, a quarter and an eighth of the size."""

    codes: Tensor

    def __init__(self, shape: tuple[int, int, int], stack: int, width: int) -> None:
        super().__init__()
        self.shape = shape
        self.size = tuple(-(-side // _SHRINKS) for side in shape[:2])
        # Fixed codes cost the same for any palette, and need no gradient. Early colours have the fewest ones.
        patterns = np.array([*sorted(range(1, 256), key=int.bit_count), 0], np.uint8)
        self.register_buffer(
            "codes", torch.from_numpy(np.unpackbits(patterns).view(np.int64)), persistent=False
        )
        self.patches = nn.Conv2d(stack * _CODE, width, 2, 2)
        nn.init.normal_(self.patches.weight, std=0.5 / stack**0.5)
        self.down = nn.ModuleList(nn.Conv2d(x, 2 * width, 4, 2, 1) for x in (width, 2 * width))
        self.norms = nn.ModuleList(nn.LayerNorm(2 * width) for _ in self.down)

    def coded(self, stacks: Tensor) -> Tensor:
        """[N, H, W, frames * code], with the sides padded."""
        height, width, _ = self.shape
        cells = F.pad(stacks[..., 0], (0, -width % _SHRINKS, 0, -height % _SHRINKS), value=_OUTSIDE)
        *older, newest = cells.unbind(1)
        # An older frame shows only where it differs, so that what moves stands out from the start.
        numbers = torch.stack([*(x.masked_fill(x == newest, _OUTSIDE) for x in older), newest], dim=3).int()
        # Read as one 64-bit number, a code is looked up many times faster than as a row of a table.
        return self.codes.index_select(0, numbers.view(-1)).view(numbers.shape).view(torch.uint8).float()

    def maps(self, stacks: Tensor) -> list[Tensor]:
        maps = [through(self.patches, self.coded(stacks)).relu()]
        for index, (convolution, norm) in enumerate(zip(self.down, self.norms, strict=True)):
            maps.append(norm(through(convolution, placed(maps[-1]) if index else maps[-1]).relu()))
        return maps


class SmallNetwork(Network):
    encoder: SmallEncoder

    def __init__(
        self, settings: SimpleSettings, shape: tuple[int, int, int], stack: int, actions: int
    ) -> None:
        super().__init__()
        width = settings.model_width
        wide = 2 * settings.model_width
        self.encoder = SmallEncoder(shape, stack, width)
        self.actions = nn.Linear(stack * actions, width)
        self.inject = nn.ModuleList(Inject(width, wide) for _ in range(3))
        self.overview = nn.Linear(wide, wide)
        self.middle = nn.Conv2d(wide, wide, 3, padding=1)
        self.middle_norm = nn.LayerNorm(wide)
        self.up = nn.ModuleList(nn.ConvTranspose2d(wide, x, 4, 2, 1) for x in (wide, width))
        self.up_norm = nn.LayerNorm(wide)
        self.colours = nn.ConvTranspose2d(width, 1 + settings.colours, 2, 2)
        nn.init.constant_(cast(Tensor, self.colours.bias)[0], _KEEP)
        self.judge = nn.Conv2d(width, width, 3, padding=1)
        self.head = nn.Sequential(nn.Linear(width, _HEAD), nn.ReLU())
        self.rewards = nn.Linear(_HEAD, settings.reward_levels)
        self.ended = nn.Linear(_HEAD, 2)
        self.chance = _Chance(settings, self.encoder) if settings.model == "stochastic" else None
        self.near = None
        self.mix = nn.Module()
        if reach := settings.model_reach:  # the coarser maps learn a motion anew for each place within them
            self.near = nn.Conv2d(width, width, 2 * reach + 1, padding=reach)
            self.mix = nn.Linear(width, width)
        self.frame_judge = _FrameJudge(width, settings.reward_levels) if settings.judge_frames else None

    def forward(
        self, stacks: Tensor, actions: Tensor, classes: int, rng: np.random.Generator, outcome: Outcome | None
    ) -> NetworkOutput:
        half, quarter, eighth = self.encoder.maps(stacks)
        given = self.actions(3.0 * actions.flatten(1))
        x = self.inject[0](placed(eighth), given)
        latent_loss = None
        if self.chance:
            drawn, latent_loss = self.chance(x, stacks[:, -1], rng, outcome)
            x = self.chance.inject(x, drawn)
            given = given + drawn
        x = x + self.overview(
            x.amax((1, 2), keepdim=True)
        )  # whatever is far away, such as the ball for a paddle
        middle = self.middle_norm(x + through(self.middle, x).relu())
        quarter = self.up_norm(through(self.up[0], self.inject[1](middle, given)).relu() + quarter)
        change = through(self.up[1], self.inject[2](quarter, given))
        if self.near:
            change = self.mix((change + through(self.near, half)).relu_())
        half = (change + half).relu_()

        # How firmly each cell keeps its colour, and then the palette's logits.
        weight = self.colours.weight[:, : 1 + classes]
        bias = cast(Tensor, self.colours.bias)[: 1 + classes]
        outputs = F.conv_transpose2d(half.permute(0, 3, 1, 2), weight, bias, stride=2)
        outputs = outputs[..., : stacks.shape[2], : stacks.shape[3]].contiguous()
        cells = outputs[:, 1:].scatter_add(1, stacks[:, -1:, ..., 0].long(), outputs[:, :1])
        # A reward is decided in one place. Read from the finest map, it is learned for all places at once.
        features = self.head(strongest_responses(self.judge, half.permute(0, 3, 1, 2)))
        output = NetworkOutput(cells[..., None], self.rewards(features), self.ended(features), latent_loss)
        if not self.frame_judge:
            return output
        following = likeliest(output.cells) if outcome is None else outcome.cells
        codes = self.encoder.coded(torch.stack([stacks[:, -1], following], 1))
        return output._replace(judged=self.frame_judge(codes, given))


class _FrameJudge(nn.Module):
    """Logits of the reward, from a step's two frames and its actions.

    Whether two things touch shows in the next frame. That takes fewer rewards to learn than to work it out
    from their places and speeds.
    """

    def __init__(self, width: int, levels: int) -> None:
        super().__init__()
        self.windows = nn.Conv2d(2 * _CODE, width, 5, padding=2)
        self.head = nn.Sequential(nn.Linear(2 * width, _HEAD), nn.ReLU(), nn.Linear(_HEAD, levels))

    def forward(self, codes: Tensor, actions: Tensor) -> Tensor:
        seen = strongest_responses(self.windows, codes.permute(0, 3, 1, 2))
        return self.head(torch.cat([seen, actions], 1))


class _Chance(nn.Module):
    """Its bits tell of the reward and the end too, which need not show in the frame."""

    def __init__(self, settings: SimpleSettings, encoder: SmallEncoder) -> None:
        super().__init__()
        width = settings.model_width
        places = encoder.size[0] * encoder.size[1]
        self.witness = SmallEncoder(encoder.shape, 2, width)
        self.hints = nn.Linear(2 * width, settings.latent_bits)
        self.told = nn.Embedding(2 * settings.reward_levels, settings.latent_bits)
        self.latent = Latent(2 * width * places, settings.latent_bits, 2 * width, dropout=0.0)
        self.embedding = nn.Linear(settings.latent_bits, width)
        self.inject = Inject(width, 2 * width)

    def forward(
        self, context: Tensor, last: Tensor, rng: np.random.Generator, outcome: Outcome | None
    ) -> tuple[Tensor, Tensor | None]:
        if outcome is None:
            return self.embedding(self.latent.draw(context.flatten(1), rng)), None
        seen = self.witness.maps(torch.stack([last, outcome.cells], dim=1))[-1].amax((1, 2))
        hints = self.hints(seen) + self.told(2 * outcome.rewards + outcome.ended)
        bits, loss = self.latent.learn(context.flatten(1), hints, outcome.ripeness, rng)
        return self.embedding(bits), loss
