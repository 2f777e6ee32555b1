"""Settings of the standard agents."""

from typing import Annotated, Literal, get_args

from okulo.core.settings.base import Settings, setting
from okulo.core.settings.optimizer import OptimizerName, OptimizerSettings
from okulo.core.settings.schedule import AnySchedule, PositiveSchedule, ProbabilitySchedule
from okulo.core.settings.values import AnyCase, Count, Number, RunPath, Sizes

Activation = Annotated[Literal["relu", "tanh"], AnyCase]
BuiltInEncoder = Literal[
    "auto",
    "mlp",
    "cnn",
    "atari",
    "atari-small",
    "patches",
    "points",
    "windows",
    "pooled",
    "planes",
    "wide",
    "simple",
    "resnet",
    "resnet-pooled",
]
ENCODERS = f"images: {', '.join(get_args(BuiltInEncoder))}; cnn fits any size"
_LSTM = ("lstm", True)
_VISION = ("vision", True)
_STANDARDISED = ("normalize_advantages", True)
_PRIORITIZED = ("prioritized", True)


class AgentSettings(OptimizerSettings):
    encoder: Annotated[Literal[BuiltInEncoder, "gnn", "custom"], AnyCase] = setting(
        "auto", f"network for {ENCODERS}. With --vision: gnn or cnn"
    )
    hidden_sizes: Sizes = setting((64, 64), "widths of the dense layers after the encoder", max_length=16)
    activation: Activation = setting("tanh", "activation of the dense layers: relu or tanh")
    normalize_observations: bool = setting(False, "standardise vectors and images by running statistics")
    bfloat16: bool = setting(False, "convolve in 16 bits, for GPUs and CPUs that have them; weights keep 32")
    gamma: Number = setting(0.99, "discount of future rewards", live=True, ge=0, le=1)


class KeypointAgentSettings(Settings):
    """What an agent that can play from keypoints has."""

    vision: RunPath = setting("", "a run of permakey or transporter: play from its keypoints")
    keypoint_std: Number = setting(
        0.15, "width of the blob around a keypoint, in half frames", needs=_VISION, ge=0.001, le=10
    )
    mask_threshold: Number = setting(
        0.2, "features count where that blob is at least this high", needs=_VISION, gt=0, le=1
    )
    keypoint_channels: Count = setting(
        32, "channels of the cnn, or length of the gnn's position code", needs=_VISION, ge=1, le=1024
    )
    graph_rounds: Count = setting(1, "rounds of messages", needs=("encoder", "gnn"), ge=1, le=100)
    batch_norm: bool = setting(False, "batch norm in the encoder of keypoints", needs=_VISION)

    def why_idle(self, name: str) -> str | None:
        if name in ("batch_norm", "keypoint_channels") and getattr(self, "encoder", "") == "custom":
            return "on an encoder from Python"
        if name == "batch_norm" and isinstance(self, PolicyGradientSettings):
            return "on a policy gradient, which must learn from the same policy that acted"
        return super().why_idle(name)


class PolicyGradientSettings(AgentSettings):
    entropy_coef: Number = setting(0.0, "weight of the entropy bonus", live=True, ge=0)


class ReinforceSettings(KeypointAgentSettings, PolicyGradientSettings):
    """REINFORCE"""

    lr: PositiveSchedule = AgentSettings.with_default("lr", 1e-3)
    batch_episodes: Count = setting(4, "finished episodes that an update waits for", live=True, ge=1)


class ActorCriticSettings(PolicyGradientSettings):
    rollout_steps: Count = setting(128, "steps of each env between updates", ge=1, le=10**6)
    gae_lambda: Number = setting(0.95, "GAE's trade of bias (0) against variance (1)", live=True, ge=0, le=1)
    value_coef: Number = setting(0.5, "weight of the squared value error", live=True, ge=0)
    normalize_advantages: bool = setting(True, "standardise advantages in each batch", live=True)
    normalize_rewards: bool = setting(False, "scale rewards by the running deviation of returns")
    reward_gamma: Number = setting(
        0.0, "discount in those returns; 0: --gamma", live=True, needs=("normalize_rewards", True), ge=0, le=1
    )
    noise_hold: Count = setting(1, "steps for which the noise in sampled actions is kept", live=True, ge=1)
    lstm: bool = setting(False, "remember with an LSTM after the dense layers")
    lstm_size: Count = setting(64, "width of the LSTM", needs=_LSTM, ge=1, le=16384)


class TrunksSettings(KeypointAgentSettings, ActorCriticSettings):
    shared_network: bool = setting(False, "policy and value share all but their last layer")


class A2CSettings(TrunksSettings):
    """A2C"""

    optimizer: OptimizerName = AgentSettings.with_default("optimizer", "rmsprop")
    lr: PositiveSchedule = AgentSettings.with_default("lr", 7e-4)
    rollout_steps: Count = ActorCriticSettings.with_default("rollout_steps", 5)
    gae_lambda: Number = ActorCriticSettings.with_default("gae_lambda", 1.0)
    normalize_advantages: bool = ActorCriticSettings.with_default("normalize_advantages", False)


class ProximalSettings(ActorCriticSettings):
    epochs: Count = setting(10, "passes over each rollout", live=True, ge=1, le=10_000)
    batch_size: Count = setting(64, "most steps in a minibatch", live=True, ge=1)
    clip_range: PositiveSchedule = setting(0.2, "free change of probability ratio, or a schedule", live=True)
    value_clip: Number = setting(0.0, "free change of a value in an update; 0: any", live=True, ge=0)
    advantages_over: Annotated[Literal["batch", "rollout"], AnyCase] = setting(
        "batch", "standardise them over each batch, or over the rollout", live=True, needs=_STANDARDISED
    )
    sequence_steps: Count = setting(
        16,
        "steps that gradients go back through the LSTM; raised until it divides the rollout",
        needs=_LSTM,
        ge=1,
    )


class PPOSettings(ProximalSettings, TrunksSettings):
    """PPO"""


class OffPolicySettings(KeypointAgentSettings, AgentSettings):
    hidden_sizes: Sizes = AgentSettings.with_default("hidden_sizes", (256, 256))
    activation: Activation = AgentSettings.with_default("activation", "relu")
    optimizer_eps: Number = AgentSettings.with_default("optimizer_eps", 1e-8)
    lr: PositiveSchedule = AgentSettings.with_default("lr", 1e-3)
    max_grad_norm: Number = AgentSettings.with_default("max_grad_norm", 0.0)
    buffer_size: Count = setting(100_000, "observations in each worker's replay memory", ge=1)
    batch_size: Count = setting(256, "transitions in an update", live=True, ge=1, le=10**6)
    learning_starts: Count = setting(1000, "steps of random play before the first update", ge=0)
    train_every: Count = setting(1, "steps between rounds of updates", live=True, ge=1, le=10**6)
    gradient_steps: Count = setting(1, "updates in a round", live=True, ge=1, le=10**6)
    tau: Number = setting(0.005, "share of the way that a sync moves the target", live=True, gt=0, le=1)
    n_step: Count = setting(1, "rewards summed before the target bootstraps", live=True, ge=1, le=1000)
    prioritized: bool = setting(False, "replay surprising transitions more often")
    priority_alpha: Number = setting(0.6, "exponent of the priorities", needs=_PRIORITIZED, ge=0, le=1)
    priority_beta: ProbabilitySchedule = setting(
        "linear:0.4:1", "exponent of the importance weights, or a schedule", live=True, needs=_PRIORITIZED
    )


class DQNSettings(OffPolicySettings):
    """DQN"""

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
    dueling: bool = setting(False, "estimate the state's value and the actions' advantages apart")
    noisy: bool = setting(False, "learn noise on the dense layers; add --epsilon 0 to explore by it alone")
    noisy_std: Number = setting(0.5, "initial noise of a noisy layer", needs=("noisy", True), gt=0, le=100)


class DRQNSettings(DQNSettings):
    """DRQN"""

    hidden_sizes: Sizes = AgentSettings.with_default("hidden_sizes", (128,))
    batch_size: Count = setting(16, "windows in an update", live=True, ge=1, le=10**6)
    n_step: Count = OffPolicySettings.with_default("n_step", 3)
    tau: Number = OffPolicySettings.with_default("tau", 0.005)
    target_every: Count = DQNSettings.with_default("target_every", 0)
    lstm_size: Count = setting(128, "width of the LSTM", ge=1, le=16384)
    sequence_steps: Count = setting(8, "steps of a window that are learned from", live=True, ge=1, le=1000)


class ContinuousSettings(OffPolicySettings):
    actor_lr_scale: Number = setting(1.0, "the actor's learning rate as a multiple of --lr", live=True, gt=0)


class DDPGSettings(ContinuousSettings):
    """DDPG"""

    noise: Annotated[Literal["gaussian", "ou"], AnyCase] = setting(
        "gaussian", "exploration noise: gaussian, or ou (Ornstein-Uhlenbeck)"
    )
    noise_std: AnySchedule = setting(0.1, "its deviation in half action ranges, or a schedule", live=True)
    ou_theta: Number = setting(
        0.15, "share of the noise forgotten each step", live=True, needs=("noise", "ou"), gt=0, le=1
    )


class TD3Settings(DDPGSettings):
    """TD3"""

    policy_delay: Count = setting(2, "critic updates for each update of actor and targets", live=True, ge=1)
    target_noise: Number = setting(0.2, "deviation of the noise on the target's action", live=True, ge=0)
    target_noise_clip: Number = setting(0.5, "bound of that noise", live=True, ge=0)


class SACSettings(ContinuousSettings):
    """SAC"""

    learning_starts: Count = OffPolicySettings.with_default("learning_starts", 100)
    entropy_coef: Number = setting(1.0, "weight of the entropy bonus; where it starts, if learned", gt=0)
    learn_entropy_coef: bool = setting(True, "adjust that weight to reach --target-entropy")
    target_entropy: Number = setting(
        -1.0,
        "entropy to aim for, per action dimension",
        live=True,
        needs=("learn_entropy_coef", True),
        le=0.69,
    )
