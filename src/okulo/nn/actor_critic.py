"""The policies of the policy-gradient agents."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from okulo.core.policy import Inputs
from okulo.core.settings.agents import PolicyGradientSettings, TrunksSettings
from okulo.core.spaces import Spaces
from okulo.core.trainer import CustomEncoder
from okulo.methods.common.agent import AgentPolicy
from okulo.nn.dense import orthogonal_
from okulo.nn.distributions import Head, head_for
from okulo.nn.numpy_actor import Shortcut, shortcut
from okulo.nn.trunk import Trunk


class SamplingPolicy(AgentPolicy):
    """A distribution over actions."""

    head: Head

    @abstractmethod
    def distribution(self, inputs: Inputs, memory: Tensor) -> tuple[Tensor, Tensor]:
        """The head's parameters and the next memory, for one step."""

    def decide(
        self, inputs: Inputs, memory: Tensor, temperature: float, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        parameters, memory = self.distribution(inputs, memory)
        noise = temperature * self.head.noise(rng, len(memory)) if temperature else parameters.new_zeros(())
        return self.head.sample(parameters, noise), memory


class ValuingPolicy(SamplingPolicy):
    """A distribution over actions, and the state's value: what PPO and A2C train."""

    training_memory_size: int
    """Acting needs the actor's memory alone; learning needs the critic's beside it."""
    values_can_wait = False
    """Whether values are cheaper in one batch after a rollout than at every step of it."""

    @abstractmethod
    def forward(
        self, inputs: Inputs, memory: Tensor, first: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The head's parameters, values [T * N] and the last memory. The arguments are `LSTM.unroll`'s."""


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
        self.head = head_for(spaces.actions, self.actor.size)
        orthogonal_(self.head, 0.01)  # close to uniform at first
        self.memory_size = self.actor.memory_size

    def distribution(self, inputs: Inputs, memory: Tensor) -> tuple[Tensor, Tensor]:
        features, memory = self.actor.forward(self.preprocess.forward(inputs), memory)
        return self.head.forward(features), memory

    def shortcut(self, rows: int) -> Shortcut | None:
        if self.memory_size or self.spaces.actions.kind != "discrete":
            return None
        return shortcut(self.preprocess, self.actor.encoder, self.actor.dense, self.head.linear, rows)


class ActorCritic(StochasticPolicy, ValuingPolicy):
    """The value has a trunk of its own, or shares the actor's."""

    def __init__(self, settings: TrunksSettings, spaces: Spaces, encoder: CustomEncoder | None) -> None:
        lstm_size = settings.lstm_size if settings.lstm else 0
        super().__init__(settings, spaces, encoder, lstm_size)
        self.critic = (
            None if settings.shared_network else Trunk(settings, self.preprocess, encoder, lstm_size)
        )
        self.value = nn.Linear(self.actor.size, 1)
        orthogonal_(self.value, 1.0)
        self.training_memory_size = self.memory_size * (1 if self.critic is None else 2)
        self.values_can_wait = not (self.critic is None or self.memory_size or spaces.has_images)

    def forward(
        self, inputs: Inputs, memory: Tensor, first: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        inputs = self.preprocess.forward(inputs)
        if self.critic is None:
            features, memory = self.actor.forward(inputs, memory, first)
            critic_features = features
        elif not self.memory_size:
            features, critic_features = (
                trunk.forward(inputs, memory)[0] for trunk in (self.actor, self.critic)
            )
        else:
            actor_memory, critic_memory = memory.chunk(2, dim=1)
            features, actor_memory = self.actor.forward(inputs, actor_memory, first)
            critic_features, critic_memory = self.critic.forward(inputs, critic_memory, first)
            memory = torch.cat([actor_memory, critic_memory], dim=1)
        return self.head.forward(features), self.value.forward(critic_features).view(-1), memory
