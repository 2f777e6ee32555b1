"""Twin delayed DDPG (Fujimoto et al., 2018)."""

import torch
from torch import Tensor

from okulo.core.metrics import Metrics
from okulo.methods.common.off_policy import ReplayBatch, UpdateContext
from okulo.methods.ddpg.deterministic import DeterministicAgent
from okulo.methods.td3.settings import TD3Settings
from okulo.nn.continuous import critic_loss
from okulo.nn.dense import normal


class TD3(DeterministicAgent[TD3Settings]):
    """The lower of two critics, at a smoothed action, sets the target; the actor learns less often."""

    @property
    def cycle(self) -> int:
        return self.settings.policy_delay

    def update(self, batch: ReplayBatch, context: UpdateContext) -> tuple[Metrics, Tensor]:
        settings = self.settings
        lr = context.lr
        inputs, actor_inputs, next_inputs = self.network_inputs(batch)

        with torch.no_grad():
            noise = settings.target_noise * normal(context.rng, batch.actions.shape, self.device)
            noise = noise.clamp(-settings.target_noise_clip, settings.target_noise_clip)
            next_actions = (self.target_actor.network(next_inputs) + noise).clamp(-1, 1)
            targets = batch.targets(self.target_critics.network(next_inputs, next_actions).amin(0))
        metrics, errors = critic_loss(self.critics(inputs, batch.actions), targets, batch.weights)
        metrics["gradient_norm"] = self.critic_optimizer.step(metrics["value_loss"], lr, settings)

        if context.ends_cycle:
            metrics["policy_loss"] = -self.critics(
                actor_inputs, self.policy(actor_inputs), only_first=True
            ).mean()
            self.actor_optimizer.step(metrics["policy_loss"], lr * settings.actor_lr_scale, settings)
            self.sync_targets()
        return metrics, errors
