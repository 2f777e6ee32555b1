"""Random shifts of images (Kostrikov et al., 2021)."""

import torch
from torch import Tensor
from torch.nn import functional as F


def shifted(images: Tensor, offsets: Tensor, most: int) -> Tensor:
    """Each of [N, C, H, W], moved by its `offsets` [N, 2] of up to `most` pixels, with edges repeated."""
    count, channels, height, width = images.shape
    pixels = images.permute(0, 2, 3, 1)
    left, right = (x.contiguous() for x in (pixels[:, :, :1], pixels[:, :, -1:]))  # as views they join slowly
    padded = torch.cat([*[left] * most, pixels, *[right] * most], dim=2).reshape(-1)
    # Each row of the result is one run of that memory, and runs copy far faster than single pixels.
    down, across = offsets.split(1, dim=1)
    rows = (torch.arange(height, device=images.device) + down).clamp_(0, height - 1)
    rows += height * torch.arange(count, device=images.device)[:, None]
    starts = rows * (width + 2 * most) + most + across
    runs = padded.unfold(0, width * channels, channels).index_select(0, starts.view(-1))
    return runs.view(count, height, width, channels).permute(0, 3, 1, 2)


def shifted_points(points: Tensor, offsets: Tensor, sides: tuple[int, ...]) -> Tensor:
    """[N, ..., 2 + more], with the places (y, x) where `shifted` puts them in an image of those `sides`."""
    moves = F.pad(offsets * offsets.new_tensor(sides).reciprocal() * -2, (0, points.shape[-1] - 2))
    return points + moves.view(len(points), *[1] * (points.ndim - 2), -1)
