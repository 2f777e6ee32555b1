"""The policies of the policy-gradient agents."""

from abc import abstractmethod
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from okulo.core.policy import Assessment, Inputs
from okulo.core.settings.agents import (
    ActorCriticSettings,
    GaussianSettings,
    PolicyGradientSettings,
    RolloutSettings,
)
from okulo.core.spaces import Spaces
from okulo.core.trainer import CustomEncoder
from okulo.nn.dense import orthogonal_
from okulo.nn.distributions import Categorical, Head, head_for
from okulo.nn.numpy_actor import NumpyActor, numpy_actor
from okulo.nn.policy import AgentPolicy
from okulo.nn.trunk import Trunk


class SamplingPolicy(AgentPolicy):
    """A distribution over actions."""

    head: Head

    @abstractmethod
    def distribution(self, inputs: Inputs, rnn_state: Tensor) -> tuple[Tensor, Tensor]:
        """The head's parameters and the next RNN state, for one step."""

    def decide(
        self, inputs: Inputs, rnn_state: Tensor, temperature: float, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        dist_params, rnn_state = self.distribution(inputs, rnn_state)
        noise = (
            temperature * self.head.noise(rng, len(rnn_state)) if temperature else dist_params.new_zeros(())
        )
        return self.head.sample(dist_params, noise), rnn_state

    def assess(self, inputs: Inputs, rnn_state: Tensor, value_state: Tensor) -> Assessment:
        return Assessment(self._chances(self.distribution(inputs, rnn_state)[0]))

    def _chances(self, dist_params: Tensor) -> Tensor | None:
        return dist_params.softmax(-1) if isinstance(self.head, Categorical) else None

    def _masked(self, dist_params: Tensor, inputs: Inputs) -> Tensor:
        mask = self.spaces.mask_in(inputs)
        return dist_params if mask is None else cast(Categorical, self.head).masked(dist_params, mask)


class ValuingPolicy(SamplingPolicy):
    """A distribution over actions, and the state's value: what PPO and A2C train."""

    training_rnn_state_size: int
    """Acting needs the actor's RNN state alone; learning needs the critic's beside it."""
    values_can_wait = False
    """Whether values are cheaper in one batch after a rollout than at every step of it."""
    reward_scale: Tensor | None
    """What rewards were last divided by, if they are normalised. 0: it is not known."""

    def __init__(self, settings: RolloutSettings, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        self.register_buffer("reward_scale", torch.zeros(()) if settings.normalize_rewards else None)

    def assess(self, inputs: Inputs, rnn_state: Tensor, value_state: Tensor) -> Assessment:
        dist_params, values, state = self(inputs, torch.cat([rnn_state, value_state], dim=1))
        if self.reward_scale is not None:
            values = values * self.reward_scale if self.reward_scale else None
        return Assessment(self._chances(dist_params), values, state[:, self.rnn_state_size :])

    @abstractmethod
    def forward(
        self, inputs: Inputs, rnn_state: Tensor, first: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The head's parameters, values [T * N] and the last RNN state. The arguments are `LSTM.unroll`'s."""


class StochasticPolicy(SamplingPolicy):
    """A head on a trunk."""

    def __init__(
        self,
        settings: PolicyGradientSettings,
        spaces: Spaces,
        encoder: CustomEncoder | None,
        lstm_size: int = 0,
    ) -> None:
        super().__init__(settings, spaces)
        self.actor = Trunk(settings, self.preprocess, encoder, lstm_size)
        self.head = head_for(spaces.actions, self.actor.size, cast(GaussianSettings, settings).initial_std)
        orthogonal_(self.head, 0.01)  # close to uniform at first
        self.rnn_state_size = self.actor.rnn_state_size

    def distribution(self, inputs: Inputs, rnn_state: Tensor) -> tuple[Tensor, Tensor]:
        features, rnn_state = self.actor(self.preprocess(inputs), rnn_state)
        return self._masked(self.head(features), inputs), rnn_state

    def numpy_actor(self, rows: int) -> NumpyActor | None:
        if self.rnn_state_size or self.spaces.actions.kind != "discrete" or self.spaces.is_masked:
            return None
        return numpy_actor(
            self.preprocess, self.actor.encoder, self.actor.dense, self.head.linear, rows, self
        )


class ActorCritic(StochasticPolicy, ValuingPolicy):
    """The value has a trunk of its own, or shares the actor's."""

    def __init__(self, settings: ActorCriticSettings, spaces: Spaces, encoder: CustomEncoder | None) -> None:
        lstm_size = settings.lstm_size if settings.lstm else 0
        super().__init__(settings, spaces, encoder, lstm_size)
        self.critic = (
            None if settings.shared_network else Trunk(settings, self.preprocess, encoder, lstm_size)
        )
        self.value_head = nn.Linear(self.actor.size, 1)
        orthogonal_(self.value_head, 1.0)
        self.training_rnn_state_size = self.rnn_state_size * (1 if self.critic is None else 2)
        self.value_state_size = self.training_rnn_state_size - self.rnn_state_size
        self.values_can_wait = not (self.critic is None or self.rnn_state_size or spaces.has_images)

    def forward(
        self, inputs: Inputs, rnn_state: Tensor, first: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        given = inputs
        inputs = self.preprocess(inputs)
        if self.critic is None:
            features, rnn_state = self.actor(inputs, rnn_state, first)
            critic_features = features
        elif not self.rnn_state_size:
            features, critic_features = (trunk(inputs, rnn_state)[0] for trunk in (self.actor, self.critic))
        else:
            actor_state, critic_state = rnn_state.chunk(2, dim=1)
            features, actor_state = self.actor(inputs, actor_state, first)
            critic_features, critic_state = self.critic(inputs, critic_state, first)
            rnn_state = torch.cat([actor_state, critic_state], dim=1)
        return self._masked(self.head(features), given), self.value_head(critic_features).view(-1), rnn_state
