"""The VAE that trains PermaKey's encoder in the paper (Kingma and Welling, 2014)."""

import math
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from okulo.core.errors import UsageError
from okulo.methods.keypoints.layers import Conv, conv, convs, to_pixels
from okulo.methods.keypoints.model import Shape
from okulo.methods.keypoints.settings import PermaKeySettings
from okulo.nn.dense import normal

_PIXEL_VARIANCE = 0.2
_LEAST_VARIANCE = 1e-6  # about that of rounding to bytes
_FAINT = -15  # below this, log(softplus(x)) is x, and would underflow
_CONTRAST = 0.03  # about how far a pixel of a game is from its mean
_FIRST_SPREAD = -4  # the code starts nearly free of noise, so that the decoder finds a use for it
_DECONV_GROWTH = 24  # the transposed layers make a side of 4 n + 24 from one of n


class Autoencoder(nn.Module):
    """All that follows the encoder's last map, which has `inputs` values.

    Under the paper's loss, a game's few small objects are worth less than one nat, so the code stays empty.
    The calibrated loss takes the pixels' variance from their error (Rybkin et al., 2021), and its decoder
    draws only the difference from the mean frame.
    """

    mean_frame: Tensor | None

    def __init__(self, settings: PermaKeySettings, inputs: int, shape: Shape) -> None:
        super().__init__()
        *sides, channels = shape
        a, b, c, d = (128, 64, 32, 16) if settings.network == "paper" else (16, 8, 8, 8)
        if settings.decoder == "conv":
            layers = [
                conv(1, Conv(a)),
                nn.Upsample(scale_factor=2),
                conv(a, Conv(b)),
                nn.Upsample(scale_factor=2),
            ]
            layers += [*convs(b, [Conv(b), Conv(c), Conv(d, 4)]), conv(d, Conv(channels, 4))]
        else:
            if min(sides := [side - _DECONV_GROWTH for side in sides]) < 4:
                raise UsageError("--decoder deconv needs frames of at least 28 pixels a side. Use conv.")
            layers = [_deconv(*x) for x in [(1, a, 1), (a, b, 2), (b, b, 2), (b, c, 1)]]
            layers.append(_deconv(c, channels, 1))
        last = cast(nn.Sequential, layers.pop())
        is_calibrated = settings.vae_loss == "calibrated"
        layers.append(last[:-2] if is_calibrated else to_pixels(last))
        self.register_buffer("mean_frame", torch.zeros(channels, *shape[:2]) if is_calibrated else None)
        seed = [1, *(side // 4 for side in sides)]
        self.code = nn.Linear(inputs, 2 * settings.latent_size)
        # Adam moves every weight alike. At the small network's rate, so many would throw the code far off.
        self._scale = 1.0 if settings.network == "paper" else inputs**-0.5
        self.code.weight.data /= self._scale
        if is_calibrated:
            self._scale = min(1.0, 5 * self._scale)  # little of a map changes from frame to frame
            self.code.bias.data[settings.latent_size :] = _FIRST_SPREAD
        self.decoder = nn.Sequential(
            nn.Linear(settings.latent_size, math.prod(seed)),
            nn.Identity() if is_calibrated else nn.ReLU(),
            nn.Unflatten(1, seed),
            *layers,
        )

    def calibrate(self, pixels: Tensor) -> None:
        if self.mean_frame is not None:
            self.mean_frame.copy_(pixels.mean(0))

    def forward(self, maps: Tensor, pixels: Tensor, rng: np.random.Generator) -> dict[str, Tensor]:
        """The two terms of the loss. A calibrated one also tells its error as a share of the mean frame's."""
        mean, raw = self.code(self._scale * maps.flatten(1)).chunk(2, dim=1)
        log_std = F.softplus(raw.clamp(min=_FAINT)).log() + (raw - _FAINT).clamp(max=0)
        std = log_std.exp()
        drawn = self.decoder(mean + std * normal(rng, mean.shape, mean.device))
        divergence = ((mean.square() + std.square() - 1) / 2 - log_std).sum(1).mean()
        if self.mean_frame is None:
            return {"reconstruction_loss": F.mse_loss(drawn, pixels) / _PIXEL_VARIANCE, "kl": divergence}
        wanted = pixels - self.mean_frame
        error = F.mse_loss(_CONTRAST * drawn, wanted)
        share = (error + _LEAST_VARIANCE) / (wanted.square().mean() + _LEAST_VARIANCE)
        return {
            "reconstruction_loss": pixels[0].numel() / 2 * share.log(),
            "kl": divergence,
            "unexplained": share,
        }


def _deconv(inputs: int, outputs: int, stride: int) -> nn.Sequential:
    layer = nn.ConvTranspose2d(inputs, outputs, 4, stride, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))
