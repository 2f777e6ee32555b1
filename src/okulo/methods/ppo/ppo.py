"""Proximal policy optimisation with the clipped objective (Schulman et al., 2017)."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from okulo.buffers.rollouts import Batch, Collector, rollout_bytes, standardize
from okulo.core.policy import Inputs
from okulo.core.settings.agents import ProximalSettings
from okulo.core.trainer import Context, StepResult
from okulo.methods.common.agent import Agent, Metrics, average
from okulo.nn.actor_critic import ActorCritic, ValuingPolicy
from okulo.nn.encoders import Encoder
from okulo.nn.optimizer import Optimizer


def clipped_surrogate(ratios: Tensor, advantages: Tensor, clip_range: float) -> Tensor:
    """-mean(min(r A, clip(r, 1 - c, 1 + c) A)), for r and A of shape [B]."""
    assert ratios.shape == advantages.shape
    # Choosing outside the graph leaves the backward pass fewer operations.
    free, clipped = ratios * advantages, ratios.detach().clamp(1 - clip_range, 1 + clip_range) * advantages
    return -free.where(free <= clipped, clipped).mean()


def clipped_value_error(values: Tensor, before: Tensor, returns: Tensor, clip: float) -> Tensor:
    """mean(max((V - R)^2, (V' - R)^2)), where V' is V kept within `clip` of its value in the rollout."""
    held = before + (values - before).clamp(-clip, clip)
    return torch.maximum((values - returns).square(), (held - returns).square()).mean()


class PPO(Agent[ProximalSettings]):
    """A unit of work is one rollout and `epochs` passes over it."""

    policy: ValuingPolicy
    make_policy = staticmethod(ActorCritic)
    memory_bytes = staticmethod(rollout_bytes)

    def __init__(self, settings: ProximalSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.collector = Collector(self.policy, context, self.play, self.rng, self.compiled)
        self.optimizer = Optimizer(self.policy, self.workers)
        self.saved |= {"collector": self.collector, "optimizer": self.optimizer}
        self.loss_term = context.loss_term and context.loss_term(settings, context)
        self.saved |= {"extension": self.loss_term} if self.loss_term else {}
        sizes = [x.at_once for x in self.policy.modules() if isinstance(x, Encoder) and x.at_once]
        self._at_once = min(sizes, default=0) if self.device.type == "cpu" else 0
        self._update = self.compiled(self.update)

    @staticmethod
    def updates_a_step(settings: ProximalSettings, num_envs: int) -> float:
        return settings.epochs / settings.batch_size

    def train_step(self) -> StepResult:
        settings = self.settings
        # Read before collecting, so that a schedule which ends at 0 does not waste the last rollout.
        lr, clip_range = self.now(settings.lr), self.now(settings.clip_range)
        rollout = self.collector.collect(settings)
        length = settings.sequence_steps if self.policy.rnn_state_size else 1
        diagnostics = rollout.about_values()
        if self.loss_term:
            diagnostics |= self.loss_term.begin(settings, rollout.steps.returns)
        rollout = replace(rollout, steps=self._standardized(rollout.steps, "rollout"))

        updates: list[Metrics] = []
        ratios: list[Tensor] = []
        for _ in range(settings.epochs):
            for batch in rollout.minibatches(settings.batch_size, length, self.rng):
                if self.loss_term:
                    inputs, others = self.loss_term.views(batch.inputs)
                    batch = batch._replace(inputs=inputs, others=others)
                metrics, own_ratios = self._update(batch, clip_range, lr)
                updates += metrics
                ratios += own_ratios
        # Only now, or the first ratio of an update would not be 1.
        self.policy.preprocess.update(rollout.steps.inputs, self.workers)

        ratio = torch.cat(ratios)
        diagnostics |= {
            "approx_kl": float((ratio - 1 - ratio.clamp(min=1e-30).log()).mean()),
            "clip_fraction": float(((ratio - 1).abs() > clip_range).float().mean()),
        }
        return StepResult(
            average(updates) | diagnostics | {"lr": lr, "clip_range": clip_range}, rollout.episodes
        )

    def update(
        self, batch: Batch, clip_range: float, lr: float
    ) -> tuple[tuple[Metrics, ...], tuple[Tensor, ...]]:
        """One gradient step. Gives the metrics and the ratios of each piece of the batch."""
        batch, terms, ratios = self._standardized(batch, "batch"), [], []

        def losses() -> Iterator[Tensor]:
            for piece, share in batch.pieces(self._at_once) if self._at_once else [(batch, 1.0)]:
                loss, metrics, ratio = self.loss(piece, clip_range)
                terms.append(metrics)
                ratios.append(ratio)
                yield loss if share == 1 else loss * share

        norm = self.optimizer.step(losses(), lr, self.settings)
        return (*terms, {"gradient_norm": norm}), tuple(ratios)

    def loss(self, batch: Batch, clip_range: float) -> tuple[Tensor, Metrics, Tensor]:
        """The loss, its terms, and each step's ratio of new to old probability."""
        settings, head = self.settings, self.policy.head

        def forward(inputs: Inputs) -> tuple[Tensor, Tensor]:
            return self.policy(inputs, batch.rnn_state, batch.first)[:2]

        dist_params, values = forward(batch.inputs)
        ratios = (head.log_prob(dist_params, batch.actions) - batch.log_probs).exp()
        policy_loss = clipped_surrogate(ratios, batch.advantages, clip_range)
        if settings.value_clip:
            value_loss = clipped_value_error(values, batch.values, batch.returns, settings.value_clip)
        else:
            value_loss = F.mse_loss(values, batch.returns)
        entropy = head.entropy(dist_params if settings.entropy_coef else dist_params.detach())
        loss = policy_loss.add(value_loss, alpha=settings.value_coef).sub(
            entropy, alpha=settings.entropy_coef
        )
        terms = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}
        if self.loss_term and batch.others:
            more = self.loss_term.loss(forward, batch.others, head, dist_params, values)
            loss, terms = loss + more[0], terms | more[1]
        return loss, {name: term.detach() for name, term in terms.items()}, ratios.detach()

    def pictures(self) -> Iterator[tuple[str, np.ndarray]]:
        return self.loss_term.pictures() if self.loss_term else iter(())

    def _standardized(self, batch: Batch, extent: str) -> Batch:
        is_due = self.settings.normalize_advantages and self.settings.advantages_over == extent
        return batch._replace(advantages=standardize(batch.advantages)) if is_due else batch
