"""Settings of A2C."""

from okulo.core.settings.agents import ActorCriticSettings, AgentSettings, RolloutSettings
from okulo.core.settings.optimizer import OptimizerName
from okulo.core.settings.schedule import PositiveSchedule
from okulo.core.settings.values import Count, Number


class A2CSettings(ActorCriticSettings):
    """A2C"""

    optimizer: OptimizerName = AgentSettings.with_default("optimizer", "rmsprop")
    lr: PositiveSchedule = AgentSettings.with_default("lr", 7e-4)
    rollout_steps: Count = RolloutSettings.with_default("rollout_steps", 5)
    gae_lambda: Number = RolloutSettings.with_default("gae_lambda", 1.0)
    normalize_advantages: bool = RolloutSettings.with_default("normalize_advantages", False)
