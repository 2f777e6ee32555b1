"""Transporter (Kulkarni et al., 2019): keypoints mark what must be moved to turn one frame into another."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from okulo.core.errors import UsageError
from okulo.envs.footage import FrameSequence
from okulo.methods.keypoints.layers import Conv, blobs, conv, convs, expected_points, to_pixels
from okulo.methods.keypoints.model import Shape, Vision, VisionOutput
from okulo.methods.keypoints.settings import TransporterSettings

WINDOW = 100
_SMALL = [Conv(16, stride=2), Conv(16)]
_PAPER = [Conv(16), Conv(16), Conv(32, stride=2), Conv(32)]
_HALVED_FROM = 48  # the shorter side from which the small network can spare the detail
_FRAMES_IN_MEAN = 2000


def transport(source: Tensor, target: Tensor, source_blobs: Tensor, target_blobs: Tensor) -> Tensor:
    """The source's features, wiped at both frames' keypoints, with the target's put in at its own."""
    kept = torch.ones_like(source[:, :1])
    taken = torch.zeros_like(source[:, :1])
    for old, new in zip(source_blobs.split(1, dim=1), target_blobs.split(1, dim=1), strict=True):
        spared = (1 - old) * (1 - new)
        kept = kept * spared
        taken = taken * spared + new
    return kept * source + taken * target


def draw_pairs(first: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A frame from each half of a window within one clip. A short clip is one window."""
    edges = np.append(np.flatnonzero(first), len(first))
    clips = np.searchsorted(edges, rng.integers(len(first), size=count), side="right")
    start = edges[clips - 1]
    length = edges[clips] - edges[clips - 1]
    window = np.minimum(length, WINDOW)
    start = start + rng.integers(length - window + 1)
    choices = np.maximum(1, (window - 1) // 2)
    return start + rng.integers(choices), start + window // 2 + rng.integers(choices)


class _Difference(nn.Module):
    """A frame, shrunk, without the mean frame: a small decoder would spend itself on the background."""

    mean: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        height, width, channels = shape
        self.factor = 2 if min(height, width) >= _HALVED_FROM else 1
        self.register_buffer("mean", torch.zeros(channels, height // self.factor, width // self.factor))

    def forward(self, pixels: Tensor) -> Tensor:
        return F.avg_pool2d(pixels, self.factor) - self.mean


class Transporter(Vision):
    method = "transporter"

    def __init__(self, settings: TransporterSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        colours = shape[2]
        is_small = settings.network == "small"
        layers = _SMALL if is_small else _PAPER
        self.channels = layers[-1].channels
        self.entry = _Difference(shape) if is_small else nn.Identity()
        self.features = convs(colours, layers)
        self.scores = convs(colours, layers + [Conv(16)] * is_small)
        self.scores.append(nn.Conv2d(self.channels, settings.keypoints, 1))
        if is_small:
            last = nn.Conv2d(16, 4 * colours, 3, padding=1)
            for parameter in last.parameters():
                nn.init.zeros_(parameter)
            self.decoder = nn.Sequential(conv(16, Conv(16)), last, nn.PixelShuffle(2))
        else:
            self.decoder = nn.Sequential(
                *convs(32, [Conv(128), Conv(128)]),
                nn.Upsample(scale_factor=2, mode="bilinear"),
                *convs(128, [Conv(64), Conv(32)]),
                to_pixels(conv(32, Conv(colours))),
            )

    def feature_network(self) -> nn.Module:
        return nn.Sequential(self.entry, self.features)

    def see(self, frames: np.ndarray) -> VisionOutput:
        features, points = self._look(self.entry(self.floats(frames)))
        return VisionOutput(
            points, features, blobs(points, self.settings.keypoint_std, self.shape[:2]).amax(1)
        )

    def calibrate(self, sequence: FrameSequence, rng: np.random.Generator) -> None:
        if all(
            np.array_equal(sequence.frames[x], sequence.frames[x - 1])
            for x in np.flatnonzero(~sequence.first)
        ):
            raise UsageError(
                "Nothing moves within an episode or clip, and Transporter finds only what does. Try permakey."
            )
        if isinstance(self.entry, _Difference):
            mean = sequence.frames[:: 1 + len(sequence.frames) // _FRAMES_IN_MEAN].mean(
                0, dtype=np.float32, keepdims=True
            )
            self.entry.mean.copy_(F.avg_pool2d(self.floats(mean), self.entry.factor)[0])

    def losses(
        self, sequence: FrameSequence, count: int, rng: np.random.Generator
    ) -> tuple[Tensor, dict[str, Tensor]]:
        before, after = (
            self.entry(self.floats(sequence.frames[x])) for x in draw_pairs(sequence.first, count, rng)
        )
        with torch.no_grad():
            source, source_points = self._look(before)
        target, target_points = self._look(after)
        drawn = (
            blobs(x, self.settings.keypoint_std, source.shape[2:]) for x in (source_points, target_points)
        )
        loss = F.mse_loss(self.decoder(transport(source, target, *drawn)), after)
        return loss, {"loss": loss}

    def _look(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        return self.features(pixels), expected_points(self.scores(pixels), self.settings.head)
