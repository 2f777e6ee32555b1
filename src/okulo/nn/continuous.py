"""Actors and critics for continuous actions in -1..1."""

import numpy as np
import torch
from torch import Tensor, nn

from okulo.core.errors import UsageError
from okulo.core.metrics import Metrics
from okulo.core.policy import Inputs
from okulo.core.settings.agents import ContinuousSettings
from okulo.core.spaces import Spaces
from okulo.core.trainer import CustomEncoder
from okulo.nn.dense import MLP, normal
from okulo.nn.distributions import squashed_sample
from okulo.nn.encoders import Encoder, make_encoder
from okulo.nn.policy import AgentPolicy

FEATURES = "(features)"
"""With a shared encoder, an update computes this input once, for the actor and the critics."""
_PROJECTED = 50


def _projection(features: int) -> nn.Module:
    """It keeps a shared encoder's features in a fixed range while they are learned (Yarats et al., 2022)."""
    return nn.Sequential(nn.Linear(features, _PROJECTED), nn.LayerNorm(_PROJECTED), nn.Tanh())


class ContinuousActor(AgentPolicy):
    outputs_per_action: int

    def __init__(self, settings: ContinuousSettings, spaces: Spaces, encoder: CustomEncoder | None) -> None:
        super().__init__(settings, spaces)
        self.encoder = make_encoder(settings.encoder, self.preprocess, encoder, bfloat16=settings.bfloat16)
        self.projection = _projection(self.encoder.size) if settings.shared_encoder else None
        size = _PROJECTED if self.projection else self.encoder.size
        self.dense = MLP(size, settings.hidden_sizes, settings.activation)
        self.head = nn.Linear(self.dense.size, self.outputs_per_action * spaces.actions.size)

    def outputs(self, inputs: Inputs) -> Tensor:
        features = inputs[FEATURES] if FEATURES in inputs else self.encoder(inputs)
        return self.head(self.dense(self.projection(features) if self.projection else features))


class DeterministicPolicy(ContinuousActor):
    outputs_per_action = 1

    def forward(self, inputs: Inputs) -> Tensor:
        """Actions for preprocessed inputs."""
        return self.outputs(inputs).tanh()

    def decide(
        self, inputs: Inputs, rnn_state: Tensor, temperature: float, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        if temperature:
            raise UsageError("This policy is deterministic, so it takes no temperature.")
        return self(self.preprocess(inputs)), rnn_state


class SquashedPolicy(ContinuousActor):
    outputs_per_action = 2

    def forward(
        self, inputs: Inputs, rng: np.random.Generator, temperature: float = 1.0
    ) -> tuple[Tensor, Tensor]:
        """Sampled actions for preprocessed inputs, and their log-probabilities. Both carry gradients."""
        outputs = self.outputs(inputs)
        noise = normal(rng, (len(outputs), self.spaces.actions.size), outputs.device)
        return squashed_sample(outputs, temperature * noise)

    def decide(
        self, inputs: Inputs, rnn_state: Tensor, temperature: float, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        if temperature:
            return self(self.preprocess(inputs), rng, temperature)[0], rnn_state
        return self.outputs(self.preprocess(inputs))[:, : self.spaces.actions.size].tanh(), rnn_state


class Critics(nn.Module):
    """Several estimates of Q(s, a). They share one encoder, which the actor's loss does not train."""

    def __init__(
        self, count: int, settings: ContinuousSettings, actor: ContinuousActor, encoder: CustomEncoder | None
    ) -> None:
        super().__init__()
        self.encoder: Encoder = (
            actor.encoder
            if settings.shared_encoder
            else make_encoder(settings.encoder, actor.preprocess, encoder, bfloat16=settings.bfloat16)
        )
        self.projection = _projection(self.encoder.size) if settings.shared_encoder else None
        size = _PROJECTED if self.projection else self.encoder.size
        self.estimates = nn.ModuleList()
        for _ in range(count):
            dense = MLP(size + actor.spaces.actions.size, settings.hidden_sizes, settings.activation)
            self.estimates.append(nn.Sequential(dense, nn.Linear(dense.size, 1)))

    def forward(self, inputs: Inputs, actions: Tensor, only_first: bool = False) -> Tensor:
        """Q [count, B] of preprocessed inputs."""
        features = self.projection(inputs[FEATURES]) if self.projection else self.encoder(inputs)
        joined = torch.cat([features, actions], dim=1)
        estimates = [self.estimates[0]] if only_first else self.estimates
        return torch.stack([estimate(joined).view(-1) for estimate in estimates])


def critic_loss(q: Tensor, targets: Tensor, weights: Tensor) -> tuple[Metrics, Tensor]:
    """Each critic's weighted mean squared error, summed, as `value_loss`; and each transition's error."""
    assert q.shape[1:] == targets.shape == weights.shape
    errors = q - targets
    loss = (weights * errors.square()).sum() / len(targets)
    return {"value_loss": loss, "q": q.detach().mean()}, errors.detach().abs().mean(0)
