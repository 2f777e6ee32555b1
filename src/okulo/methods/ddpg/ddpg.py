"""Deep deterministic policy gradient (Lillicrap et al., 2016)."""

import torch
from torch import Tensor

from okulo.core.metrics import Metrics
from okulo.methods.common.off_policy import ReplayBatch, UpdateContext
from okulo.methods.ddpg.deterministic import DeterministicAgent
from okulo.methods.ddpg.settings import DDPGSettings
from okulo.nn.continuous import critic_loss


class DDPG(DeterministicAgent[DDPGSettings]):
    """Without the paper's batch normalisation and weight decay, as in Fujimoto et al. (2018)."""

    num_critics = 1

    def update(self, batch: ReplayBatch, context: UpdateContext) -> tuple[Metrics, Tensor]:
        settings = self.settings
        lr = context.lr
        inputs, actor_inputs, next_inputs = self.network_inputs(batch)

        with torch.no_grad():
            next_actions = self.target_actor.network(next_inputs)
            targets = batch.targets(self.target_critics.network(next_inputs, next_actions)[0])
        metrics, errors = critic_loss(self.critics(inputs, batch.actions), targets, batch.weights)
        metrics["gradient_norm"] = self.critic_optimizer.step(metrics["value_loss"], lr, settings)

        metrics["policy_loss"] = -self.critics(actor_inputs, self.policy(actor_inputs)).mean()
        self.actor_optimizer.step(metrics["policy_loss"], lr * settings.actor_lr_scale, settings)
        self.sync_targets()
        return metrics, errors
