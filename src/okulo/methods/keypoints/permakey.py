"""PermaKey (Gopalakrishnan et al., 2021): an object is whatever its surroundings fail to predict."""

import math
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from okulo.core.errors import UsageError
from okulo.envs.footage import FrameSequence
from okulo.methods.keypoints.autoencoder import Autoencoder
from okulo.methods.keypoints.layers import Conv, blobs, centres, convs, dense, expected_points
from okulo.methods.keypoints.model import Shape, Vision, VisionOutput
from okulo.methods.keypoints.peaks import find_peaks
from okulo.methods.keypoints.settings import PermaKeySettings

_ENCODERS = {
    "small": [Conv(8), Conv(16, stride=2)],
    "paper": [Conv(32, 4), Conv(64, stride=2), Conv(64, stride=2), Conv(128)],
}
_NEIGHBOURS = np.array([(y, x) for y in range(3) for x in range(3) if (y, x) != (1, 1)]).T
_CALIBRATION = 20, 16  # batches, and frames in each
_COORDINATE_SPAN = 0.5


class Predictor(nn.Module):
    """Predicts a cell of `size` values from its eight neighbours. Cells are [N, h, w, size]."""

    def __init__(self, size: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.layers = nn.Sequential(*dense(8 * size, *widths), nn.Linear(widths[-1], size))

    def forward(self, cells: Tensor) -> Tensor:
        """Every cell at once. The first layer is a 3x3 convolution with a hole in the middle, and the others
        are 1x1. Outside training, batch norm is folded into the layer before it.
        """
        x = cells.permute(0, 3, 1, 2)
        layers = list(self.layers)
        for start in range(0, len(layers), 3):
            layer, *rest = layers[start : start + 3]
            weight = cast(Tensor, layer.weight)
            bias = cast(Tensor | None, layer.bias)
            if rest and not self.training:
                norm = cast(Any, rest.pop(0))
                scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
                weight = weight * scale[:, None]
                bias = norm.bias - norm.running_mean * scale
            if start == 0:
                before, after = weight.unflatten(1, (8, -1)).chunk(2, dim=1)
                weight = torch.cat([before, torch.zeros_like(before[:, :1]), after], dim=1)
            side = 3 if start == 0 else 1
            x = F.conv2d(
                x, weight.view(len(weight), side, side, -1).permute(0, 3, 1, 2), bias, padding=side // 2
            )
            if len(rest) == 2:
                x = (
                    rest[0](x.permute(0, 2, 3, 1).flatten(0, 2))
                    .view(*cells.shape[:3], -1)
                    .permute(0, 3, 1, 2)
                )
            x = x.relu_() if rest else x
        return x.permute(0, 2, 3, 1)

    def loss(self, cells: Tensor, each: int, rng: np.random.Generator) -> Tensor:
        """The squared error on `each` random cells of every frame, or on all."""
        count, height, width, _ = cells.shape
        if not 1 < each * count < count * height * width:
            return F.mse_loss(self(cells), cells)
        rows, columns = (rng.integers(side, size=(count * each, 1)) for side in (height, width))
        corners = (np.arange(count).repeat(each)[:, None] * (height + 2) + rows) * (width + 2) + columns
        padded = F.pad(cells, (0, 0, 1, 1, 1, 1)).flatten(0, 2)
        around, own = (
            padded.index_select(0, torch.from_numpy((corners + y * (width + 2) + x).ravel()).to(cells.device))
            for y, x in (_NEIGHBOURS, (1, 1))
        )
        return F.mse_loss(self.layers(around.view(len(own), -1)), own)


class PointNet(nn.Module):
    """Scores [N, K, H / 4, W / 4] from error maps."""

    def __init__(self, settings: PermaKeySettings) -> None:
        super().__init__()
        self._is_small = settings.network == "small"
        layers = [Conv(16, dilation=x) for x in (1, 2, 4)] if self._is_small else _ENCODERS["paper"]
        self.layers = convs(len(settings.layers) + 2 * self._is_small, layers)
        self.layers.append(nn.Conv2d(layers[-1].channels, settings.keypoints, 1))

    def forward(self, errors: Tensor) -> Tensor:
        if self._is_small:  # a few layers cannot tell places apart without coordinates
            errors = F.avg_pool2d(errors, 4)
            grid = torch.meshgrid(*(centres(x, errors.device) for x in errors.shape[2:]), indexing="ij")
            errors = torch.cat(
                [errors, _COORDINATE_SPAN * torch.stack(grid).expand(len(errors), -1, -1, -1)], 1
            )
        return self.layers(errors.contiguous(memory_format=torch.channels_last))


class PermaKey(Vision):
    """Encoder, predictors and PointNet train on the same batches, and each loss reaches only its own part."""

    method = "permakey"
    settings: PermaKeySettings

    def __init__(self, settings: PermaKeySettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        is_trained = settings.decoder != "none"
        layers = _ENCODERS[settings.network][: None if is_trained else settings.layers[-1] + 1]
        strides = np.cumprod([layer.stride for layer in layers]).tolist()
        self.encoder = convs(shape[2], layers).requires_grad_(is_trained)
        self.channels = layers[settings.layers[-1]].channels
        self.predictors = nn.ModuleList()
        self._cell_sides = []
        for index, patch in zip(settings.layers, settings.patch_sizes, strict=True):
            if min(shape[:2]) // strides[index] < 2 * patch:
                raise UsageError(f"Frames of {shape[0]}x{shape[1]} are too small for --patch-sizes {patch}.")
            size = patch**2 * layers[index].channels
            widths = (8 * size, 512, 256) if settings.network == "paper" else (32 << min(index, 1),) * 2
            self.predictors.append(Predictor(size, widths))
            self._cell_sides.append(patch * strides[index])
        self.pointnet = PointNet(settings) if settings.readout == "pointnet" else None
        self.is_ordered = self.pointnet is not None
        encoded = layers[-1].channels * math.prod(side // strides[-1] for side in shape[:2])
        self.autoencoder = Autoencoder(settings, encoded, shape) if is_trained else None

    def train(self, mode: bool = True) -> "PermaKey":
        super().train(mode)
        self.encoder.train(mode and self.autoencoder is not None)
        return self

    def is_preparing(self, progress: float) -> bool:
        # On noisy or changing maps, PointNet's keypoints would settle on fixed places for good.
        return self.pointnet is not None and progress < self.settings.pointnet_starts

    def feature_network(self) -> nn.Module:
        return self.encoder[: self.settings.layers[-1] + 1]

    def see(self, frames: np.ndarray) -> VisionOutput:
        maps = self._encode(self.floats(frames), self.settings.layers[-1] + 1)
        if self.pointnet:
            errors = self.errors(maps)
            return VisionOutput(
                expected_points(self.pointnet(errors), self.settings.head), maps[-1], errors.mean(1)
            )
        heat = self.errors(maps, "bilinear").mean(1)
        peaks = find_peaks(heat.cpu().numpy(), self.keypoints, frames if self.settings.centre_peaks else None)
        return VisionOutput(torch.from_numpy(peaks).to(heat.device), maps[-1], heat)

    def errors(self, maps: list[Tensor], resizing: str = "nearest") -> Tensor:
        """[N, layers, H, W]: each cell's error relative to its brightness, scaled to 0..1 in each map."""
        scaled = []
        for side, predictor, cells in zip(self._cell_sides, self.predictors, self.cells(maps), strict=True):
            error = (predictor(cells) - cells).square_().mean(3)[:, None] / (cells.mean(3)[:, None] + 1e-3)
            error -= error.amin((2, 3), keepdim=True)
            error /= error.amax((2, 3), keepdim=True) + 1e-8
            # Cells stay where they were, so a remainder that no cell covers has no error.
            error = F.interpolate(error, scale_factor=side, mode=resizing)
            scaled.append(
                F.pad(error, (0, self.shape[1] - error.shape[3], 0, self.shape[0] - error.shape[2]))
            )
        return torch.cat(scaled, dim=1)

    def cells(self, maps: list[Tensor]) -> list[Tensor]:
        tiled = []
        for index, patch in zip(self.settings.layers, self.settings.patch_sizes, strict=True):
            windows = maps[index].detach().permute(0, 2, 3, 1).unfold(1, patch, patch).unfold(2, patch, patch)
            tiled.append(windows.movedim(3, 5).flatten(3))
        return tiled

    def calibrate(self, sequence: FrameSequence, rng: np.random.Generator) -> None:
        norms = [layer for layer in self.encoder.modules() if isinstance(layer, nn.BatchNorm2d)]
        drawn = [rng.integers(len(sequence.frames), size=_CALIBRATION[1]) for _ in range(_CALIBRATION[0])]
        if self.autoencoder:
            self.autoencoder.calibrate(self.floats(sequence.frames[np.concatenate(drawn)]))
        self.encoder.train()
        for batch, indices in enumerate(drawn):
            for norm in norms:
                norm.momentum = 1 / (batch + 1)  # a plain mean
            with torch.no_grad():
                self.encoder(self.floats(sequence.frames[indices]))
        for norm in norms:
            norm.momentum = 0.1
        self.train(self.training)

    def losses(
        self, sequence: FrameSequence, count: int, rng: np.random.Generator
    ) -> tuple[Tensor, dict[str, Tensor]]:
        settings = self.settings
        pixels = self.floats(sequence.frames[rng.integers(len(sequence.frames), size=count)])
        maps = self._encode(pixels, len(self.encoder))
        takes_turns = self.pointnet is not None and self.training and settings.pointnet_starts > 0
        is_early = self.is_preparing(self.progress)
        figures = {}
        if is_early or not takes_turns:
            each = settings.cells if self.training else 0
            pairs = zip(self.predictors, self.cells(maps), strict=True)
            terms = [cast(Predictor, net).loss(cells, each, rng) for net, cells in pairs]
            figures["prediction_loss"] = torch.stack(terms).sum()
        if self.pointnet and not (is_early and takes_turns):
            self.predictors.eval()  # the maps that it will meet in use
            with torch.no_grad():
                errors = self.errors(maps)
            self.predictors.train(self.training)
            scores = self.pointnet(errors)
            drawn = blobs(
                expected_points(scores, settings.head), settings.keypoint_std, scores.shape[2:]
            ).sum(1)
            target = F.avg_pool2d(errors, 4).mean(1)
            if settings.pointnet_peak:  # blobs that outweigh the map do best by hiding at its edges
                target *= settings.pointnet_peak / (target.amax((1, 2), keepdim=True) + 1e-8)
            figures["pointnet_loss"] = F.mse_loss(drawn, target)
        figures["loss"] = loss = torch.stack(list(figures.values())).sum()
        if self.autoencoder:
            figures |= self.autoencoder(maps[-1], pixels, rng)
            loss = loss + figures["reconstruction_loss"] + settings.kl_weight * figures["kl"]
        return loss, figures

    def _encode(self, pixels: Tensor, depth: int) -> list[Tensor]:
        maps = [pixels]
        for layer in list(self.encoder)[:depth]:
            maps.append(layer(maps[-1]))
        return maps[1:]
