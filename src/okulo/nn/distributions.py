"""Heads that turn features into distributions over standard actions, [B, size].

Sampling takes its noise as an argument. Noise of zero gives the best action, and noise multiplied by T a
sample at temperature T.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from okulo.core.actions import Actions
from okulo.nn.dense import normal

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
_LOG_STD_RANGE = (-20.0, 2.0)
IMPOSSIBLE = -1e9  # not -inf, whose 0 * -inf would make the entropy NaN


def gumbel(rng: np.random.Generator, shape: Sequence[int], device: torch.device) -> Tensor:
    """argmax(logits + T * gumbel) is a sample from softmax(logits / T)."""
    return torch.from_numpy(rng.gumbel(size=shape).astype(np.float32)).to(device)


class Categorical(nn.Module):
    """Independent choices. Its parameters are logits [B, size, most choices], padded where fewer."""

    padding: Tensor
    places: Tensor
    """Where each logit's option stands in a mask."""

    def __init__(self, features: int, counts: Sequence[int]) -> None:
        super().__init__()
        self._shape = (len(counts), max(counts))
        self._is_padded = min(counts) < max(counts)
        self.linear = nn.Linear(features, math.prod(self._shape))
        unused = torch.arange(max(counts)) >= torch.tensor(counts)[:, None]
        self.register_buffer("padding", unused * IMPOSSIBLE, persistent=False)
        firsts = torch.tensor([0, *counts[:-1]]).cumsum(0)[:, None]
        self.register_buffer("places", (firsts + torch.arange(max(counts))) * ~unused, persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        logits = self.linear(features).view(-1, *self._shape)
        return logits + self.padding if self._is_padded else logits

    def masked(self, logits: Tensor, mask: Tensor) -> Tensor:
        """An illegal action has no chance, no entropy and no gradient (Huang and Ontañón, 2022)."""
        return logits.masked_fill(mask[:, self.places] == 0, IMPOSSIBLE)

    def noise(self, rng: np.random.Generator, *batch: int) -> Tensor:
        return gumbel(rng, (*batch, *self._shape), self.padding.device)

    def sample(self, logits: Tensor, noise: Tensor) -> Tensor:
        return (logits + noise).argmax(-1)

    def log_prob(self, logits: Tensor, actions: Tensor) -> Tensor:
        chosen = logits.log_softmax(-1).gather(-1, actions.unsqueeze(-1))
        return chosen.view(-1) if self._shape[0] == 1 else chosen.sum((1, 2))  # a view is cheaper

    def entropy(self, logits: Tensor) -> Tensor:
        """The batch's mean."""
        log_probs = logits.log_softmax(-1)
        return (log_probs.exp() * log_probs).sum() / -len(logits)

    def divergence(self, logits: Tensor, others: Tensor) -> Tensor:
        """The batch's mean KL divergence, from the first distribution's point of view."""
        return F.kl_div(
            others.log_softmax(-1), logits.log_softmax(-1), reduction="batchmean", log_target=True
        )


class Gaussian(nn.Module):
    """Its parameters are means [B, size]; the deviations are learned apart from the state.

    Samples are not clipped here. The env gets clipped ones, and the log-probability is of the sample.
    """

    def __init__(self, features: int, size: int, initial_std: float = 1.0) -> None:
        super().__init__()
        self.linear = nn.Linear(features, size)
        self.log_std = nn.Parameter(torch.full((size,), math.log(initial_std)))

    def forward(self, features: Tensor) -> Tensor:
        return self.linear(features)

    def noise(self, rng: np.random.Generator, *batch: int) -> Tensor:
        return normal(rng, (*batch, len(self.log_std)), self.log_std.device)

    def sample(self, means: Tensor, noise: Tensor) -> Tensor:
        return means + self.log_std.exp() * noise

    def log_prob(self, means: Tensor, actions: Tensor) -> Tensor:
        return _normal_log_prob((actions - means) / self.log_std.exp(), self.log_std)

    def entropy(self, means: Tensor) -> Tensor:
        return (self.log_std + 0.5 + _LOG_ROOT_TWO_PI).sum()

    def divergence(self, means: Tensor, others: Tensor) -> Tensor:
        deviations = self.log_std.exp()
        return _normal_divergence(means, deviations.detach(), others, deviations)


class BoundedGaussian(nn.Module):
    """Its parameters [B, 2, size] are means within ±2, and deviations of 0.3 to 1.3 that follow the state."""

    def __init__(self, features: int, size: int) -> None:
        super().__init__()
        self.linear = nn.Linear(features, 2 * size)

    def forward(self, features: Tensor) -> Tensor:
        means, spreads = self.linear(features).tanh().chunk(2, dim=1)
        return torch.stack([2 * means, F.softplus(spreads) + 0.001], dim=1)

    def noise(self, rng: np.random.Generator, *batch: int) -> Tensor:
        return normal(rng, (*batch, self.linear.out_features // 2), self.linear.weight.device)

    def sample(self, dist_params: Tensor, noise: Tensor) -> Tensor:
        return dist_params[:, 0] + dist_params[:, 1] * noise

    def log_prob(self, dist_params: Tensor, actions: Tensor) -> Tensor:
        return _normal_log_prob((actions - dist_params[:, 0]) / dist_params[:, 1], dist_params[:, 1].log())

    def entropy(self, dist_params: Tensor) -> Tensor:
        return (dist_params[:, 1].log() + 0.5 + _LOG_ROOT_TWO_PI).sum(1).mean()

    def divergence(self, dist_params: Tensor, others: Tensor) -> Tensor:
        return _normal_divergence(*dist_params.unbind(1), *others.unbind(1))


Head = Categorical | Gaussian | BoundedGaussian


def head_for(actions: Actions, features: int, initial_std: float = 1.0) -> Categorical | Gaussian:
    if actions.kind == "continuous":
        return Gaussian(features, actions.size, initial_std)
    return Categorical(features, actions.counts)


def squashed_sample(outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """a = tanh(u) for u ~ N(mean, std), and log p(a), from `outputs` = [mean, log std], [B, 2 size].

    log p(a) = log p(u) - sum log(1 - tanh(u)^2) (Haarnoja et al., 2018), where the last term is written
    as 2 (log 2 - u - softplus(-2u)), which stays finite when tanh rounds to 1.
    """
    mean, log_std = outputs.chunk(2, dim=1)
    log_std = log_std.clamp(*_LOG_STD_RANGE)
    u = mean + log_std.exp() * noise
    return u.tanh(), _normal_log_prob(noise, log_std) - 2 * (math.log(2) - u - F.softplus(-2 * u)).sum(1)


def _normal_log_prob(standardised: Tensor, log_std: Tensor) -> Tensor:
    return (-0.5 * standardised.square() - log_std - _LOG_ROOT_TWO_PI).sum(1)


def _normal_divergence(means: Tensor, spreads: Tensor, others: Tensor, other_spreads: Tensor) -> Tensor:
    ratios = spreads / other_spreads
    return (
        (0.5 * (ratios.square() + ((means - others) / other_spreads).square() - 1) - ratios.log())
        .sum(1)
        .mean()
    )
