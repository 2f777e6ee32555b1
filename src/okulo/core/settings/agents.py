"""Settings that several agents share."""

from typing import Annotated, Literal, get_args

from okulo.core.settings.base import Settings, setting
from okulo.core.settings.optimizer import OptimizerSettings
from okulo.core.settings.schedule import PositiveSchedule, ProbabilitySchedule
from okulo.core.settings.values import AnyCase, Count, Number, Sizes

Activation = Annotated[Literal["relu", "tanh"], AnyCase]
BuiltInEncoder = Literal[
    "auto",
    "mlp",
    "cnn",
    "atari",
    "atari-small",
    "padded",
    "padded-small",
    "compact",
    "patches",
    "points",
    "windows",
    "pooled",
    "planes",
    "grid",
    "wide",
    "simple",
    "resnet",
    "resnet-pooled",
    "resnet-small",
    "resnet-wide",
]
ENCODERS = f"images: {', '.join(get_args(BuiltInEncoder))}; cnn fits any size"
WITH_LSTM = ("lstm", True)
_PRIORITIZED = ("prioritized", True)


class AgentSettings(OptimizerSettings):
    encoder: Annotated[Literal[BuiltInEncoder, "gnn", "scatter", "custom"], AnyCase] = setting(
        "auto", f"network for {ENCODERS}", of_network=True
    )
    hidden_sizes: Sizes = setting(
        (64, 64), "widths of the dense layers after the encoder", of_network=True, max_length=16
    )
    activation: Activation = setting("tanh", "activation of the dense layers: relu or tanh", of_network=True)
    normalize_observations: bool = setting(
        False, "standardise vectors and images by running statistics", of_network=True
    )
    bfloat16: bool = setting(False, "convolve in 16 bits, for GPUs and CPUs that have them; weights keep 32")
    gamma: Number = setting(0.99, "discount of future rewards", live=True, ge=0, le=1)


class PolicyGradientSettings(AgentSettings):
    entropy_coef: Number = setting(0.0, "weight of the entropy bonus", live=True, ge=0)


class RolloutSettings(PolicyGradientSettings):
    rollout_steps: Count = setting(128, "steps of each env between updates", ge=1, le=10**6)
    gae_lambda: Number = setting(0.95, "GAE's trade of bias (0) against variance (1)", live=True, ge=0, le=1)
    value_coef: Number = setting(0.5, "weight of the squared value error", live=True, ge=0)
    normalize_advantages: bool = setting(True, "standardise advantages in each batch", live=True)
    normalize_rewards: bool = setting(False, "scale rewards by the running deviation of returns")
    reward_gamma: Number = setting(
        0.0, "discount in those returns; 0: --gamma", live=True, needs=("normalize_rewards", True), ge=0, le=1
    )
    noise_hold: Count = setting(1, "steps for which the noise in sampled actions is kept", live=True, ge=1)
    lstm: bool = setting(False, "remember with an LSTM after the dense layers", of_network=True)
    lstm_size: Count = setting(64, "width of the LSTM", needs=WITH_LSTM, of_network=True, ge=1, le=16384)


class GaussianSettings(Settings):
    initial_std: Number = setting(
        1.0, "deviation of continuous actions at first, in half ranges", gt=0, le=100
    )


class ActorCriticSettings(GaussianSettings, RolloutSettings):
    shared_network: bool = setting(False, "policy and value share all but their last layer", of_network=True)


class OffPolicySettings(AgentSettings):
    hidden_sizes: Sizes = AgentSettings.with_default("hidden_sizes", (256, 256))
    activation: Activation = AgentSettings.with_default("activation", "relu")
    optimizer_eps: Number = AgentSettings.with_default("optimizer_eps", 1e-8)
    lr: PositiveSchedule = AgentSettings.with_default("lr", 1e-3)
    max_grad_norm: Number = AgentSettings.with_default("max_grad_norm", 0.0)
    buffer_size: Count = setting(100_000, "observations in each worker's replay buffer", ge=1)
    batch_size: Count = setting(256, "transitions in an update", live=True, ge=1, le=10**6)
    learning_starts: Count = setting(1000, "steps of random play before the first update", ge=0)
    train_every: Count = setting(1, "steps between rounds of updates", live=True, ge=1, le=10**6)
    gradient_steps: Count = setting(1, "updates in a round", live=True, ge=1, le=10**6)
    replay_ratio: Number = setting(
        0.0, "updates for each step, in place of --gradient-steps; 0: use that", live=True, ge=0, le=1000
    )
    tau: Number = setting(0.005, "share of the way that a sync moves the target", live=True, gt=0, le=1)
    n_step: Count = setting(1, "rewards summed before the target bootstraps", live=True, ge=1, le=1000)
    prioritized: bool = setting(False, "replay surprising transitions more often")
    priority_alpha: Number = setting(0.6, "exponent of the priorities", needs=_PRIORITIZED, ge=0, le=1)
    priority_beta: ProbabilitySchedule = setting(
        "linear:0.4:1", "exponent of the importance weights, or a schedule", live=True, needs=_PRIORITIZED
    )

    def why_idle(self, name: str) -> str | None:
        return (
            "with --replay-ratio"
            if name == "gradient_steps" and self.replay_ratio
            else super().why_idle(name)
        )


class HindsightSettings(Settings):
    her: bool = setting(False, "hindsight replay, for envs with goals")
    her_share: Number = setting(
        0.8,
        "share of a batch whose goals are replaced by ones reached later",
        needs=("her", True),
        gt=0,
        le=1,
    )


class ShiftSettings(Settings):
    random_shift: Count = setting(0, "shift each replayed image by up to so many pixels", ge=0, le=64)
    random_brightness: Number = setting(
        0.0, "scale each replayed image by 1 plus normal noise of this deviation", ge=0, le=0.5
    )


class ContinuousSettings(ShiftSettings, HindsightSettings, OffPolicySettings):
    shared_encoder: bool = setting(
        False, "the critics train one encoder of images, which the actor reads too", of_network=True
    )
    actor_lr_scale: Number = setting(1.0, "the actor's learning rate as a multiple of --lr", live=True, gt=0)
