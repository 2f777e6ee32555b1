"""Settings of SAC."""

from okulo.core.settings.agents import ContinuousSettings, OffPolicySettings
from okulo.core.settings.base import setting
from okulo.core.settings.values import Count, Number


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
