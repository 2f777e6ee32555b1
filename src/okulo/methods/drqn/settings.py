"""Settings of DRQN."""

from okulo.core.settings.agents import AgentSettings, OffPolicySettings
from okulo.core.settings.base import setting
from okulo.core.settings.values import Count, Number, Sizes
from okulo.methods.dqn.settings import QLearningSettings


class DRQNSettings(QLearningSettings):
    """DRQN"""

    hidden_sizes: Sizes = AgentSettings.with_default("hidden_sizes", (128,))
    batch_size: Count = setting(16, "windows in an update", live=True, ge=1, le=10**6)
    n_step: Count = OffPolicySettings.with_default("n_step", 3)
    tau: Number = OffPolicySettings.with_default("tau", 0.005)
    target_every: Count = QLearningSettings.with_default("target_every", 0)
    lstm_size: Count = setting(128, "width of the LSTM", of_network=True, ge=1, le=16384)
    sequence_steps: Count = setting(8, "steps of a window that are learned from", live=True, ge=1, le=1000)
