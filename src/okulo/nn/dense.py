"""Dense layers, plain and noisy."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from okulo.core.policy import to_device
from okulo.nn.hooks import is_plain
from okulo.nn.kernels import dense

_ACTIVATIONS = {"relu": torch.relu, "tanh": torch.tanh}


def normal(rng: np.random.Generator, shape: Sequence[int], device: torch.device) -> Tensor:
    """Standard normal noise. It is drawn by NumPy, so that a stream is the same on every device."""
    return to_device(rng.standard_normal(shape, np.float32), device)


class Dense(nn.Linear):
    """A linear layer; given a `noisy_std`, with the learned, factorised noise of Fortunato et al. (2018)."""

    def __init__(self, inputs: int, outputs: int, noisy_std: float = 0.0) -> None:
        super().__init__(inputs, outputs)
        self.is_noisy = noisy_std > 0
        if self.is_noisy:
            self.weight_std = nn.Parameter(torch.full_like(self.weight, noisy_std / math.sqrt(inputs)))
            self.bias_std = nn.Parameter(torch.full_like(self.bias, noisy_std / math.sqrt(inputs)))

    def forward(self, x: Tensor, rng: np.random.Generator | None = None) -> Tensor:
        """With an `rng`, a noisy layer draws new noise; without, it uses its mean weights."""
        y = dense(x, self.weight, self.bias)
        if rng is None or not self.is_noisy:
            return y
        # Each row draws its own noise, where the paper draws once a batch: envs then explore apart, and
        # the noisy weights need never be built.
        noise = normal(rng, (len(x), self.in_features + self.out_features), x.device)
        before, after = (noise.sign() * noise.abs().sqrt()).split([self.in_features, self.out_features], 1)
        return y + dense(x * before, self.weight_std, self.bias_std) * after


class MLP(nn.Module):
    """Dense layers, each followed by the activation."""

    def __init__(
        self,
        inputs: int,
        sizes: Sequence[int],
        activation: str,
        noisy_std: float = 0.0,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        widths = (inputs, *sizes)
        self.layers = nn.ModuleList(Dense(*pair, noisy_std) for pair in itertools.pairwise(widths))
        self.norms = nn.ModuleList(map(nn.LayerNorm, sizes)) if layer_norm else None
        self.size = widths[-1]
        self.activation = activation

    def forward(self, x: Tensor, rng: np.random.Generator | None = None) -> Tensor:
        if self.norms is not None:
            for layer, norm in zip(self.layers, self.norms, strict=True):
                x = _ACTIVATIONS[self.activation](norm(layer(x, rng)))
            return x
        for layer in self.layers:
            if not is_plain(layer, Dense):
                x = _ACTIVATIONS[self.activation](layer(x, rng) if isinstance(layer, Dense) else layer(x))
            elif rng is not None and layer.is_noisy:
                x = _ACTIVATIONS[self.activation](layer(x, rng))
            else:  # a small layer takes about as long to call, and to find its weights, as to compute
                weights: dict[str, Any] = layer._parameters
                x = dense(x, weights["weight"], weights["bias"], self.activation)
        return x


def orthogonal_(module: nn.Module, gain: float) -> None:
    """Orthogonal weights and zero biases for the dense and convolutional layers in `module`."""
    for layer in module.modules():
        if (
            isinstance(layer, nn.Linear | nn.Conv2d)
            and layer.bias is not None
            and not getattr(layer, "keeps_initial_weights", False)
        ):
            nn.init.orthogonal_(layer.weight, gain)
            nn.init.zeros_(layer.bias)
