"""Proximal policy optimisation with the clipped objective (Schulman et al., 2017)."""

import functools
import itertools
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from okulo.buffers import Collector, Rollout, standardize
from okulo.core import Context, LossTerm, RolloutBatch, StepResult
from okulo.core.metrics import Metrics, average
from okulo.methods.common.agent import Agent, weakly
from okulo.methods.ppo.chunking import ChunkedLoss, chunk_size
from okulo.methods.ppo.settings import ProximalSettings
from okulo.nn import ActorCritic
from okulo.nn.actor_critic import ValuingPolicy
from okulo.nn.optimizer import Optimizer


class PPO(Agent[ProximalSettings]):
    policy: ValuingPolicy
    policy_class = ActorCritic

    def __init__(self, settings: ProximalSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.collector = Collector(self.policy, context, weakly(self.step_envs), self.rng, self.compiled)
        self.optimizer = Optimizer(self.policy, self.workers)
        self.loss_terms: list[LossTerm] = [make(settings, context) for make in context.loss_terms]
        self.saved |= {"collector": self.collector, "optimizer": self.optimizer}
        self.saved |= {f"extension{index or ''}": term for index, term in enumerate(self.loss_terms)}
        self.carried = {"collector": self.collector.start_from}
        self._chunk_size = chunk_size(self.policy, self.device)
        self._update = self.compiled(self.update)

    def train_step(self, length: int = 0) -> StepResult:
        """One rollout, of `length` steps in each env if that is given."""
        # Read before collecting, so that a schedule which ends at 0 does not waste the last rollout.
        lr = self.now(self.settings.lr)
        clip_range = self.now(self.settings.clip_range)
        rollout = self.collector.collect(self.settings, length)
        return StepResult(self.learn(rollout, clip_range, lr), rollout.episodes)

    def learn(self, rollout: Rollout, clip_range: float, lr: float) -> dict[str, float]:
        """`epochs` passes over the rollout."""
        settings = self.settings
        figures = rollout.about_values() | {"lr": lr, "clip_range": clip_range}
        for term in self.loss_terms:
            figures |= term.start_rollout(rollout.steps)
        rollout = replace(rollout, steps=self._standardized(rollout.steps, over="rollout"))

        updates: list[Metrics] = []
        sequence_steps = settings.sequence_steps if self.policy.rnn_state_size else 1
        epochs = (
            rollout.minibatches(settings.batch_size, sequence_steps, self.rng) for _ in range(settings.epochs)
        )
        for batch in itertools.chain.from_iterable(epochs):
            for term in self.loss_terms:
                batch = term.prepare(batch)
            updates += (latest := self._update(batch, clip_range, lr))
            if settings.target_kl and self._has_moved_too_far(latest):
                break
        # Only now, or the first ratio of an update would not be 1.
        self.policy.preprocess.update(rollout.steps.inputs, self.workers)

        ratios = torch.cat([metrics.pop("ratios") for metrics in updates if "ratios" in metrics])
        figures["approx_kl"] = _approx_kl(ratios)
        if settings.target_kl:
            figures["gradient_steps"] = sum("gradient_norm" in metrics for metrics in updates)
        figures["clip_fraction"] = float(((ratios - 1).abs() > clip_range).float().mean())
        return average(updates) | figures

    def update(self, batch: RolloutBatch, clip_range: float, lr: float) -> tuple[Metrics, ...]:
        """One gradient step."""
        batch = self._standardized(batch, over="batch")
        loss = ChunkedLoss(functools.partial(self.loss, clip_range=clip_range), batch, self._chunk_size)
        gradient_norm = self.optimizer.step(iter(loss), lr, self.settings)
        return *loss.metrics, {"gradient_norm": gradient_norm}

    def loss(self, batch: RolloutBatch, clip_range: float) -> tuple[Tensor, Metrics]:
        """Equation 9 of the paper, negated, plus the terms of any add-ons."""
        settings = self.settings
        head = self.policy.head
        dist_params, values, _ = self.policy(batch.inputs, batch.rnn_state, batch.first)

        ratios = (head.log_prob(dist_params, batch.actions) - batch.log_probs).exp()
        clipped_ratios = ratios.clamp(1 - clip_range, 1 + clip_range)
        policy_loss = -torch.min(ratios * batch.advantages, clipped_ratios * batch.advantages).mean()

        if settings.value_clip:
            clipped = batch.values + (values - batch.values).clamp(-settings.value_clip, settings.value_clip)
            value_loss = torch.max(
                (values - batch.returns).square(), (clipped - batch.returns).square()
            ).mean()
        else:
            value_loss = F.mse_loss(values, batch.returns)

        entropy = head.entropy(dist_params if settings.entropy_coef else dist_params.detach())
        loss = policy_loss.add(value_loss, alpha=settings.value_coef)
        if settings.entropy_coef:
            loss = loss.sub(entropy, alpha=settings.entropy_coef)
        metrics = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy, "ratios": ratios}
        for term in self.loss_terms:
            term_loss, term_metrics = term.loss(self.policy, batch, dist_params, values)
            loss = loss + term_loss
            metrics |= term_metrics
        return loss, metrics

    def _has_moved_too_far(self, latest: tuple[Metrics, ...]) -> bool:
        """In any worker, since all must take the same number of steps."""
        ratios = torch.cat([metrics["ratios"] for metrics in latest if "ratios" in metrics])
        return self.workers.total(_approx_kl(ratios) > 1.5 * self.settings.target_kl) > 0

    def _standardized(self, batch: RolloutBatch, over: str) -> RolloutBatch:
        is_due = self.settings.normalize_advantages and self.settings.advantages_over == over
        return batch._replace(advantages=standardize(batch.advantages)) if is_due else batch


def _approx_kl(ratios: Tensor) -> float:
    ratios = ratios.detach()
    return float((ratios - 1 - ratios.clamp(min=1e-30).log()).mean())
