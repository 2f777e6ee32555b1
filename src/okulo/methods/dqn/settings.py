"""Settings of DQN."""

from typing import Annotated, Literal

from okulo.core.settings.agents import (
    AgentSettings,
    HindsightSettings,
    OffPolicySettings,
)
from okulo.core.settings.base import setting
from okulo.core.settings.schedule import PositiveSchedule, ProbabilitySchedule
from okulo.core.settings.values import AnyCase, Count, Number


class QLearningSettings(OffPolicySettings):
    lr: PositiveSchedule = AgentSettings.with_default("lr", 5e-4)
    max_grad_norm: Number = AgentSettings.with_default("max_grad_norm", 10.0)
    batch_size: Count = OffPolicySettings.with_default("batch_size", 64)
    train_every: Count = OffPolicySettings.with_default("train_every", 4)
    tau: Number = OffPolicySettings.with_default("tau", 1.0)
    target_every: Count = setting(
        250, "steps between syncs of the target; 0: after each update", live=True, ge=0
    )
    epsilon: ProbabilitySchedule = setting(
        "linear:1:0.05:10k", "chance of a random action, or a schedule", live=True
    )
    epsilon_hold: Count = setting(1, "a random action is held for 1 to this many steps", live=True, ge=1)
    loss: Annotated[Literal["huber", "squared"], AnyCase] = setting("huber", "huber or squared", live=True)
    double: bool = setting(True, "the online network picks the action that the target values", live=True)
    dueling: bool = setting(
        False, "estimate the state's value and the actions' advantages apart", of_network=True
    )
    noisy: bool = setting(
        False, "learn noise on the dense layers; add --epsilon 0 to explore by it alone", of_network=True
    )
    noisy_std: Number = setting(0.5, "initial noise of a noisy layer", needs=("noisy", True), gt=0, le=100)


class DQNSettings(HindsightSettings, QLearningSettings):
    """DQN"""
