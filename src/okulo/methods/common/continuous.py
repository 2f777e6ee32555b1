"""The critics, and the way from pixels to them, that DDPG, TD3 and SAC share."""

from typing import TypeVar

import torch

from okulo.core.policy import Inputs
from okulo.core.settings.agents import ContinuousSettings
from okulo.core.trainer import Context, initialising
from okulo.methods.common.off_policy import OffPolicyAgent, ReplayBatch
from okulo.nn.continuous import FEATURES, ContinuousActor, Critics
from okulo.nn.optimizer import Optimizer, ParameterGroup, Target

S = TypeVar("S", bound=ContinuousSettings)


class ContinuousAgent(OffPolicyAgent[S]):
    """With `shared_encoder` and `random_shift`, it learns from pixels like DrQ-v2 (Yarats et al., 2022)."""

    num_critics = 2
    policy: ContinuousActor

    def __init__(self, settings: S, context: Context) -> None:
        super().__init__(settings, context)
        with initialising(context.seed, "critics"):
            self.critics = Critics(self.num_critics, settings, self.policy, context.encoder).to(self.device)
        of_critics = [ParameterGroup(self.policy.encoder.parameters(), lr_scale=0)] * settings.shared_encoder
        self.actor_optimizer = Optimizer(self.policy, self.workers, of_critics)
        self.critic_optimizer = Optimizer(self.critics, self.workers)
        self.target_critics = Target(self.critics, self.critic_optimizer)
        self.saved |= {
            "critics": self.critics,
            "actor_optimizer": self.actor_optimizer,
            "critic_optimizer": self.critic_optimizer,
            "target_critics": self.target_critics,
        }
        self.carried = {"critics": self._carry_critics}

    def sync_target(self) -> None:
        self.target_critics.sync(1.0)

    def network_inputs(self, batch: ReplayBatch) -> tuple[Inputs, Inputs, Inputs]:
        """Those for the critics' loss, for the actor's loss, and for the next state."""
        inputs, next_inputs = map(self.preprocessed, (batch.inputs, batch.next_inputs))
        if not self.settings.shared_encoder:
            return inputs, inputs, next_inputs
        features = self.policy.encoder(inputs)
        with torch.no_grad():
            next_features = self.policy.encoder(next_inputs)
        return {FEATURES: features}, {FEATURES: features.detach()}, {FEATURES: next_features}

    def _carry_critics(self, weights: dict[str, torch.Tensor]) -> None:
        """A shared encoder stays that of the policy, which may be from another step."""
        own = self.policy.encoder.state_dict(prefix="encoder.") if self.settings.shared_encoder else {}
        self.critics.load_state_dict(weights | own)
