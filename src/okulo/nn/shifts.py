"""Random shifts of images (Kostrikov et al., 2021)."""

import numpy as np
import torch
from torch import Tensor

from okulo.core.spaces import Part


def shifted(images: Tensor, part: Part, most: int, rng: np.random.Generator) -> Tensor:
    """Each stack of a batch, moved by up to `most` pixels each way, with the edges repeated."""
    height, width, channels = part.plane_shape
    depth = channels if part.channels_last else 1
    planes = images.reshape(len(images), -1, height, width, depth)
    count, frames = planes.shape[:2]
    down, across = rng.integers(-most, most, (2, count, 1, 1), endpoint=True)
    left, right = (planes[:, :, :, [x] * most] for x in (0, -1))
    padded = torch.cat([left, planes, right], dim=3).view(-1)
    # Each row of the result is one run of that memory, and runs copy far faster than single pixels.
    rows = np.arange(count * frames).reshape(count, frames, 1) * height
    rows = rows + (np.arange(height) + down).clip(0, height - 1)
    starts = torch.from_numpy(rows * (width + 2 * most) + most + across).to(images.device)
    return padded.unfold(0, width * depth, depth).index_select(0, starts.view(-1)).view(images.shape)
