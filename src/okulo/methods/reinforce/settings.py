"""Settings of REINFORCE."""

from okulo.core.settings.agents import AgentSettings, GaussianSettings, PolicyGradientSettings
from okulo.core.settings.base import setting
from okulo.core.settings.schedule import PositiveSchedule
from okulo.core.settings.values import Count


class ReinforceSettings(GaussianSettings, PolicyGradientSettings):
    """REINFORCE"""

    lr: PositiveSchedule = AgentSettings.with_default("lr", 1e-3)
    batch_episodes: Count = setting(4, "finished episodes that an update waits for", live=True, ge=1)
