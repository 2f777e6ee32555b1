"""Advantage actor-critic: the synchronous form of A3C (Mnih et al., 2016)."""

from torch import Tensor
from torch.nn import functional as F

from okulo.buffers import Collector, standardize
from okulo.core import RolloutBatch
from okulo.core.metrics import Metrics, average
from okulo.core.settings.agents import RolloutSettings
from okulo.core.trainer import Context, StepResult
from okulo.methods.common.agent import Agent, weakly
from okulo.nn.actor_critic import ActorCritic, ValuingPolicy
from okulo.nn.optimizer import Optimizer


class A2C(Agent[RolloutSettings]):
    """A `train_step` is one rollout and one gradient step on all of it."""

    policy: ValuingPolicy
    policy_class = ActorCritic

    def __init__(self, settings: RolloutSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.collector = Collector(self.policy, context, weakly(self.step_envs), self.rng, self.compiled)
        self.optimizer = Optimizer(self.policy, self.workers)
        self.saved |= {"collector": self.collector, "optimizer": self.optimizer}
        self.carried = {"collector": self.collector.start_from}
        self._update = self.compiled(self.update)

    def train_step(self) -> StepResult:
        lr = self.now(self.settings.lr)
        rollout = self.collector.collect(self.settings)
        metrics = self._update(rollout.whole(), lr)
        self.policy.preprocess.update(rollout.steps.inputs, self.workers)
        diagnostics = rollout.about_values() | {"lr": lr}
        return StepResult(average([metrics]) | diagnostics, rollout.episodes)

    def update(self, batch: RolloutBatch, lr: float) -> Metrics:
        loss, metrics = self.loss(batch)
        return metrics | {"gradient_norm": self.optimizer.step(loss, lr, self.settings)}

    def loss(self, batch: RolloutBatch) -> tuple[Tensor, Metrics]:
        """-mean(A log pi(a|s)) + value_coef mean((V - R)^2) - entropy_coef H"""
        settings = self.settings
        head = self.policy.head
        dist_params, values, _ = self.policy(batch.inputs, batch.rnn_state, batch.first)
        advantages = standardize(batch.advantages) if settings.normalize_advantages else batch.advantages

        policy_loss = -(advantages * head.log_prob(dist_params, batch.actions)).mean()
        value_loss = F.mse_loss(values, batch.returns)
        entropy = head.entropy(dist_params)
        loss = policy_loss + settings.value_coef * value_loss - settings.entropy_coef * entropy
        return loss, {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}
