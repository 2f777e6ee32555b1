"""The VAE that trains PermaKey's encoder in the paper (Kingma and Welling, 2014)."""

import math

import numpy as np
from torch import Tensor, nn
from torch.nn import functional as F

from okulo.core.errors import UsageError
from okulo.methods.keypoints.layers import Conv, conv, convs, to_pixels
from okulo.methods.keypoints.model import Shape
from okulo.methods.keypoints.settings import PermaKeySettings
from okulo.nn.dense import normal

_PIXEL_VARIANCE = 0.2
_FAINT = -15  # below this, log(softplus(x)) is x, and would underflow
_DECONV_GROWTH = 24  # the transposed layers make a side of 4 n + 24 from one of n


class Autoencoder(nn.Module):
    """All that follows the encoder's last map, which has `inputs` values."""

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
            layers += [*convs(b, [Conv(b), Conv(c), Conv(d, 4)]), to_pixels(conv(d, Conv(channels, 4)))]
        else:
            if min(sides := [side - _DECONV_GROWTH for side in sides]) < 4:
                raise UsageError("--decoder deconv needs frames of at least 28 pixels a side. Use conv.")
            layers = [_deconv(*x) for x in [(1, a, 1), (a, b, 2), (b, b, 2), (b, c, 1)]]
            layers.append(to_pixels(_deconv(c, channels, 1)))
        seed = [1, *(side // 4 for side in sides)]
        self.code = nn.Linear(inputs, 2 * settings.latent_size)
        # Adam moves every weight alike. At the small network's rate, so many would throw the code far off.
        self._scale = 1.0 if settings.network == "paper" else inputs**-0.5
        self.code.weight.data /= self._scale
        self.decoder = nn.Sequential(
            nn.Linear(settings.latent_size, math.prod(seed)), nn.ReLU(), nn.Unflatten(1, seed), *layers
        )

    def forward(self, maps: Tensor, pixels: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """The two terms of the loss: the pixels' mean error, and the KL summed over the code."""
        mean, raw = self.code(self._scale * maps.flatten(1)).chunk(2, dim=1)
        log_std = F.softplus(raw.clamp(min=_FAINT)).log() + (raw - _FAINT).clamp(max=0)
        std = log_std.exp()
        drawn = self.decoder(mean + std * normal(rng, mean.shape, mean.device))
        divergence = ((mean.square() + std.square() - 1) / 2 - log_std).sum(1).mean()
        return F.mse_loss(drawn, pixels) / _PIXEL_VARIANCE, divergence


def _deconv(inputs: int, outputs: int, stride: int) -> nn.Sequential:
    layer = nn.ConvTranspose2d(inputs, outputs, 4, stride, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))
