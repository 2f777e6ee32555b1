"""The agent of a world model, as it meets the real env."""

from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from okulo.core.policy import Assessment, Inputs, Policy, device_of, to_inputs
from okulo.core.spaces import Observations, Spaces
from okulo.core.trainer import CustomEncoder
from okulo.methods.dqn.dqn import DQN
from okulo.methods.dqn.policy import QPolicy
from okulo.methods.ppo.ppo import PPO
from okulo.methods.simple.model import WorldModel
from okulo.methods.simple.networks.layers import Encoder
from okulo.methods.simple.settings import SimpleSettings
from okulo.nn.actor_critic import ValuingPolicy

LEARNERS: dict[str, type[PPO] | type[DQN]] = {"ppo": PPO, "dqn": DQN, "mbpo": DQN}


class SimplePolicy(Policy):
    """Sees frames through the model's tokenizer, so that the env appears to the agent as its dreams did."""

    def __init__(self, settings: SimpleSettings, spaces: Spaces, encoder: CustomEncoder | None) -> None:
        super().__init__(spaces)
        self.model = WorldModel(settings, spaces)
        encoder = self.model.network.encoder if settings.share_encoder else encoder
        self.agent = LEARNERS[settings.learner].policy_class(
            settings.for_learner(), self.model.tokenizer.spaces, encoder
        )

    def decide(
        self, inputs: Inputs, rnn_state: Tensor, temperature: float, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        return self.agent.decide(self._seen(inputs, rnn_state.device), rnn_state, temperature, rng)

    def assess(self, inputs: Inputs, rnn_state: Tensor, value_state: Tensor) -> Assessment:
        return self.agent.assess(self._seen(inputs, rnn_state.device), rnn_state, value_state)

    def _seen(self, inputs: Inputs, device: torch.device) -> Inputs:
        return to_inputs(self.model.tokenizer.shown(self.stacks(inputs)), device)

    def stacks(self, inputs: Inputs) -> np.ndarray:
        return self.model.tokenizer.look_at_stacks(
            {name: part.cpu().numpy() for name, part in inputs.items()}
        )

    @torch.no_grad()
    def advice(self, seen: Observations, temperature: float) -> tuple[np.ndarray, np.ndarray]:
        """The agent's chances of the actions, [N, actions], and its values, [N]."""
        inputs = to_inputs(seen, device_of(self))
        if isinstance(self.agent, QPolicy):
            logits = self.agent(self.agent.preprocess(inputs))
            values = logits.amax(1)
        else:
            logits, values, _ = cast(ValuingPolicy, self.agent)(inputs, torch.zeros(0))
            logits = logits[:, 0]
        logits = logits.cpu()  # MPS has no doubles
        best = F.one_hot(logits.argmax(1), logits.shape[1])
        chances = (logits.double() / temperature).softmax(1) if temperature else best
        return chances.numpy(), values.cpu().numpy()

    def pass_encoder(self, to_model: bool) -> None:
        """If they share one, model and agent each go on from where the other left it.

        Each has a copy, or the dream would change under an agent that is learning in it.
        """
        own = self.model.network.encoder
        for other in (x for x in self.agent.modules() if isinstance(x, Encoder)):
            giver, taker = (other, own) if to_model else (own, other)
            taker.load_state_dict(giver.state_dict())
