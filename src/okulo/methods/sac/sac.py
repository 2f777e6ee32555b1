"""Soft actor-critic with a learned entropy weight (Haarnoja et al., 2018, "Algorithms and Applications")."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from okulo.core.metrics import Metrics
from okulo.core.policy import Inputs
from okulo.core.trainer import Context
from okulo.methods.common.continuous import ContinuousAgent
from okulo.methods.common.off_policy import ReplayBatch, UpdateContext
from okulo.methods.sac.settings import SACSettings
from okulo.nn.continuous import SquashedPolicy, critic_loss
from okulo.nn.optimizer import Optimizer, ParameterGroup


class SAC(ContinuousAgent[SACSettings]):
    """Entropy is that of the action in -1..1, so that the target does not depend on the env's units."""

    policy: SquashedPolicy
    policy_class = SquashedPolicy

    def __init__(self, settings: SACSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.log_alpha = nn.ParameterList([torch.tensor([math.log(settings.entropy_coef)])]).to(self.device)
        undecayed = ParameterGroup(self.log_alpha.parameters(), weight_decay=0)
        self.alpha_optimizer = Optimizer(self.log_alpha, self.workers, [undecayed])
        self.saved |= {"log_alpha": self.log_alpha, "alpha_optimizer": self.alpha_optimizer}
        if settings.learn_entropy_coef:
            self.carried["log_alpha"] = self.log_alpha.load_state_dict

    def propose(self, inputs: Inputs, rng: np.random.Generator) -> Tensor:
        return self.policy(self.policy.preprocess(inputs), rng)[0]

    def explore(self) -> np.ndarray:
        return self.proposal().cpu().numpy()

    def update(self, batch: ReplayBatch, context: UpdateContext) -> tuple[Metrics, Tensor]:
        settings = self.settings
        lr = context.lr
        inputs, actor_inputs, next_inputs = self.network_inputs(batch)
        log_alpha = self.log_alpha[0][0]
        alpha = log_alpha.detach().exp()

        # With n_step above 1, the steps inside a window get no entropy bonus.
        with torch.no_grad():
            next_actions, next_log_probs = self.policy(next_inputs, context.rng)
            next_q = self.target_critics.network(next_inputs, next_actions).amin(0)
            targets = batch.targets(next_q - alpha * next_log_probs)
        metrics, errors = critic_loss(self.critics(inputs, batch.actions), targets, batch.weights)
        metrics["gradient_norm"] = self.critic_optimizer.step(metrics["value_loss"], lr, settings)

        actions, log_probs = self.policy(actor_inputs, context.rng)
        metrics["policy_loss"] = (alpha * log_probs - self.critics(actor_inputs, actions).amin(0)).mean()
        self.actor_optimizer.step(metrics["policy_loss"], lr * settings.actor_lr_scale, settings)

        entropy = -log_probs.detach().mean()
        if settings.learn_entropy_coef:
            excess = entropy - settings.target_entropy * actions.shape[1]
            # The paper multiplies by alpha. Its logarithm has the same fixed point and a steadier gradient.
            self.alpha_optimizer.step(log_alpha * excess, lr, settings)
        self.target_critics.sync(settings.tau)
        return metrics | {"entropy": entropy, "entropy_coef": alpha}, errors
