"""Settings of PPO."""

from typing import Annotated, Literal

from okulo.core.settings.agents import (
    WITH_LSTM,
    ActorCriticSettings,
    RolloutSettings,
)
from okulo.core.settings.base import setting
from okulo.core.settings.schedule import PositiveSchedule
from okulo.core.settings.values import AnyCase, Count, Number

_STANDARDISED = ("normalize_advantages", True)


class ProximalSettings(RolloutSettings):
    epochs: Count = setting(10, "passes over each rollout", live=True, ge=1, le=10_000)
    batch_size: Count = setting(64, "most steps in a minibatch", live=True, ge=1)
    clip_range: PositiveSchedule = setting(0.2, "free change of probability ratio, or a schedule", live=True)
    target_kl: Number = setting(
        0.0, "end an update once a batch's KL divergence passes 1.5 times this; 0: never", live=True, ge=0
    )
    value_clip: Number = setting(0.0, "free change of a value in an update; 0: any", live=True, ge=0)
    advantages_over: Annotated[Literal["batch", "rollout"], AnyCase] = setting(
        "batch", "standardise them over each batch, or over the rollout", live=True, needs=_STANDARDISED
    )
    sequence_steps: Count = setting(
        16,
        "steps that gradients go back through the LSTM; raised until it divides the rollout",
        needs=WITH_LSTM,
        ge=1,
    )


class PPOSettings(ProximalSettings, ActorCriticSettings):
    """PPO"""

    async_rollouts: bool = setting(False, "collect the next rollout while learning from the last one")
