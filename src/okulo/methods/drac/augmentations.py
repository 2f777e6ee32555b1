"""The augmentations, each drawn afresh for every image of a batch.

Images are [N, frames, H, W, channels], bytes or floats, in which `white` is the brightest value. The frames
of one stack are changed alike. Lengths are the published ones for a side of 64, and scale with the side.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from okulo.core.spaces import Part
from okulo.nn.dense import normal

_LUMA = (0.299, 0.587, 0.114)
_CLOUD_SIDES = (2, 6, 16)
_CLOUD_DETAIL = 0.3
_MOST_OPAQUE = 0.6


def _on(images: Tensor, array: np.ndarray) -> Tensor:
    return torch.from_numpy(array).to(images.device)


def _scaled(length: int, side: int) -> int:
    return max(1, round(length * side / 64))


def crop(images: Tensor, rng: np.random.Generator, white: float) -> Tensor:
    """A shift of up to 12 pixels each way, with the edges repeated."""
    count, frames, height, width, depth = images.shape
    down, across = (
        rng.integers(-_scaled(12, side), _scaled(12, side), (count, 1, 1), endpoint=True)
        for side in (height, width)
    )
    margin = _scaled(12, width)
    left, right = (x.expand(-1, -1, -1, margin, -1) for x in (images[..., :1, :], images[..., -1:, :]))
    padded = torch.cat([left, images, right], dim=3)
    # A row of the result is one run of the padded pixels, so the index has one entry for each row.
    rows = np.arange(count * frames).reshape(count, frames, 1) * height + (np.arange(height) + down).clip(
        0, height - 1
    )
    starts = _on(images, rows * padded.shape[3] + margin + across)
    return (
        padded.reshape(-1).unfold(0, width * depth, depth).index_select(0, starts.view(-1)).view(images.shape)
    )


def flip(images: Tensor, rng: np.random.Generator, white: float) -> Tensor:
    """Half of them are turned upside down."""
    chosen = _on(images, np.flatnonzero(rng.random(len(images)) < 0.5))
    return images.index_copy(0, chosen, images[chosen].flip(2))


def rotate(images: Tensor, rng: np.random.Generator, white: float) -> Tensor:
    """0 to 3 quarter turns; 0 or 2 if the image is no square."""
    turns = rng.integers(4, size=len(images))
    result = images.clone()
    turns = turns if images.shape[2] == images.shape[3] else turns & 2
    for count in set(turns.tolist()) - {0}:
        chosen = _on(images, np.flatnonzero(turns == count))
        result[chosen] = images[chosen].rot90(count, (2, 3))
    return result


def _box(images: Tensor, rng: np.random.Generator) -> Tensor:
    """For h and w of 7 to 21: rows from 12 + h to 12 + 2h, and columns from 24 + w to 24 + 2w."""
    spans = []
    for side, offset in zip(images.shape[2:4], (12, 24), strict=True):
        sizes = rng.integers(_scaled(7, side), _scaled(21, side), (len(images), 1), endpoint=True)
        places = np.arange(side) - _scaled(offset, side)
        spans.append((sizes <= places) & (places < 2 * sizes))
    return _on(images, spans[0][:, :, None] & spans[1][:, None])[:, None, :, :, None]


def cutout(images: Tensor, rng: np.random.Generator, white: float) -> Tensor:
    return images.masked_fill(_box(images, rng), 0)


def cutout_color(images: Tensor, rng: np.random.Generator, white: float) -> Tensor:
    colours = rng.integers(255, size=(len(images), 1, 1, 1, images.shape[4])) * (white / 255)
    return torch.where(_box(images, rng), _on(images, colours.astype(np.float32)), images)


def grayscale(images: Tensor, rng: np.random.Generator, white: float) -> Tensor:
    return images.float() @ torch.tensor(_LUMA, device=images.device)[:, None].expand(3, 3)


def random_conv(images: Tensor, rng: np.random.Generator, white: float) -> Tensor:
    """A 3x3 convolution with random weights that keep the variance. Values may leave their range."""
    count, frames, height, width, depth = images.shape
    weights = normal(rng, (count * depth, depth, 3, 3), images.device) / (9 * depth) ** 0.5
    planes = images.permute(1, 0, 4, 2, 3).reshape(frames, count * depth, height, width).float()
    mixed = F.conv2d(planes, weights, padding=1, groups=count)
    return mixed.view(frames, count, depth, height, width).permute(1, 0, 3, 4, 2)


def color_jitter(images: Tensor, rng: np.random.Generator, white: float) -> Tensor:
    """Contrast, and then brightness, saturation and hue; or for half of the batches the other way round."""
    draws = rng.uniform((0.6, 0.6, 0.6, -0.5), (1.4, 1.4, 1.4, 0.5), (len(images), 1, 1, 1, 4))
    contrast, brightness, saturation, hue = _on(images, draws.astype(np.float32)).unbind(-1)
    planes = images.movedim(4, 0).to(torch.float32, memory_format=torch.contiguous_format) / white
    steps = [
        lambda x: torch.lerp(x.mean((3, 4), keepdim=True), x, contrast),
        lambda x: recoloured(x, brightness, saturation, hue * (255 / 360)) if len(x) == 3 else x * brightness,
    ]
    for step in steps if rng.random() < 0.5 else reversed(steps):
        planes = step(planes).clamp_(0, 1)
    return planes.mul_(white).movedim(0, 4)


def recoloured(planes: Tensor, brightness: Tensor, saturation: Tensor, turn: Tensor) -> Tensor:
    """RGB [3, ...] in 0..1 with HSV's V and S multiplied, up to 1, and H turned by a share of the circle."""
    red, green, blue = planes
    value = planes.amax(0)
    chroma = value - planes.amin(0)
    spread = chroma.clamp(min=1e-8)
    sixths = torch.where(value == green, (blue - red) / spread + 2, (red - green) / spread + 4)
    sixths = torch.where(value == red, (green - blue) / spread, sixths) + 6 * turn
    share = (chroma / value.clamp(min=1e-8) * saturation).clamp_(max=1)
    angles = torch.stack([sixths + offset for offset in (5, 3, 1)]).remainder_(6)
    return (value * brightness).clamp_(max=1) * (1 - share * torch.minimum(angles, 4 - angles).clamp_(0, 1))


def overlay(images: Tensor, rng: np.random.Generator, white: float) -> Tensor:
    """A blend with clouds of random colours. Hansen and Wang (2021) blend with photographs."""
    count, _, height, width, depth = images.shape
    clouds, *finer = (
        _on(images, rng.random((count, side, side, depth), np.float32)).movedim(3, 1) for side in _CLOUD_SIDES
    )
    for noise in finer:
        clouds = F.interpolate(clouds, noise.shape[2:], mode="bilinear") + _CLOUD_DETAIL * (2 * noise - 1)
    clouds = F.interpolate(clouds.clamp_(0, 1).mul_(white), (height, width), mode="bilinear")
    opacity = _on(images, _MOST_OPAQUE * rng.random((count, 1, 1, 1, 1), np.float32))
    return torch.lerp(images.float(), clouds.movedim(1, 3)[:, None], opacity)


Augmentation = Callable[[Tensor, np.random.Generator, float], Tensor]
AUGMENTATIONS: dict[str, Augmentation] = {
    function.__name__.replace("_", "-"): function
    for function in (crop, random_conv, grayscale, flip, rotate, cutout, cutout_color, color_jitter, overlay)
}


@dataclass(frozen=True)
class Augmenter:
    """Applies them to one part of the observations, in that part's own layout."""

    part: Part

    def __call__(self, name: str, images: Tensor, rng: np.random.Generator) -> Tensor:
        height, width, depth = self.part.plane_shape
        if self.part.channels_last:
            frames = images.reshape(len(images), -1, height, width, depth)
            return AUGMENTATIONS[name](frames, rng, self.part.scale).reshape(images.shape)
        frames = images.reshape(len(images), -1, depth, height, width).movedim(2, 4)
        return AUGMENTATIONS[name](frames, rng, self.part.scale).movedim(4, 2).reshape(images.shape)
