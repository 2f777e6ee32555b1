"""Settings of DQN."""

from typing import Annotated, Literal, Self

from pydantic import model_validator

from okulo.core.settings.agents import (
    AgentSettings,
    HindsightSettings,
    OffPolicySettings,
    ShiftSettings,
)
from okulo.core.settings.base import Settings, setting
from okulo.core.settings.schedule import PositiveSchedule, ProbabilitySchedule
from okulo.core.settings.values import AnyCase, Count, Number

USUAL_LIMIT = 10.0
_OF_A_DISTRIBUTION = ("atoms", "value_limit")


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
    layer_norm: bool = setting(False, "standardise each dense layer before its activation", of_network=True)
    distribution: Annotated[Literal["none", "c51", "hl-gauss"], AnyCase] = setting(
        "none", "learn a value as a distribution over atoms: none, c51 or hl-gauss", of_network=True
    )
    atoms: Count = setting(51, "atoms of that distribution", of_network=True, ge=2, le=1000)
    value_limit: Number = setting(
        0.0,
        f"the atoms span minus to plus this; 0: from {USUAL_LIMIT:g}, widened as returns need",
        of_network=True,
        ge=0,
    )
    target_std: Number = setting(
        0.75, "deviation of a target's Gaussian, in bins", needs=("distribution", "hl-gauss"), ge=0.05, le=100
    )
    act_with_target: bool = setting(False, "the target network plays, and is the one evaluated and saved")

    def why_idle(self, name: str) -> str | None:
        if name in _OF_A_DISTRIBUTION and self.distribution == "none":
            return "without --distribution"
        if name == "loss" and self.distribution != "none":
            return "with --distribution, whose loss is a cross-entropy"
        return super().why_idle(name)


class EfficiencySettings(Settings):
    n_step_start: Count = setting(
        0, "--n-step starts from this, and is annealed; 0: it is not", ge=0, le=1000
    )
    gamma_start: Number = setting(0.0, "--gamma starts from this, and is annealed; 0: it is not", ge=0, lt=1)
    anneal_steps: Count = setting(10_000, "steps that they take, from the start and from each reset", ge=1)
    reset_every: Count = setting(0, "steps between resets of the network; 0: none", ge=0)
    reset_keep: Number = setting(
        0.5, "share of the encoder's weights that a reset keeps", needs=("reset_every", True), ge=0, le=1
    )
    spr_weight: Number = setting(0.0, "weight of SPR's self-prediction loss", of_network=True, ge=0)
    spr_steps: Count = setting(5, "steps that it predicts", needs=("spr_weight", True), ge=1, le=100)


class DQNSettings(EfficiencySettings, ShiftSettings, HindsightSettings, QLearningSettings):
    """DQN"""

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.her and (self.n_step_start > 1 or self.spr_weight):
            raise ValueError(
                "--her changes the goal of single steps: leave out --n-step-start and --spr-weight."
            )
        if self.gamma_start and self.gamma == 1:
            raise ValueError(
                "--gamma-start needs a --gamma below 1, since 1 - gamma shrinks in equal ratios."
            )
        if self.spr_weight and not self.hidden_sizes:
            raise ValueError("--spr-weight needs a dense layer: give --hidden-sizes.")
        return self

    @property
    def anneals(self) -> bool:
        return bool(self.n_step_start or self.gamma_start)

    def horizon_after(self, steps: int) -> tuple[int, float]:
        """n and gamma, after so many steps of annealing. n and 1 - gamma change in equal ratios."""
        done = min(1.0, max(0, steps) / self.anneal_steps)
        n_step = (self.n_step_start or self.n_step) ** (1 - done) * self.n_step**done
        shortfall = (1 - (self.gamma_start or self.gamma)) ** (1 - done) * (1 - self.gamma) ** done
        return round(n_step), 1 - shortfall

    def why_idle(self, name: str) -> str | None:
        if name == "anneal_steps" and not self.anneals:
            return "without --n-step-start or --gamma-start"
        return super().why_idle(name)
