"""Settings of TD3."""

from okulo.core.settings.base import setting
from okulo.core.settings.values import Count, Number
from okulo.methods.ddpg.settings import DDPGSettings


class TD3Settings(DDPGSettings):
    """TD3"""

    policy_delay: Count = setting(2, "critic updates for each update of actor and targets", live=True, ge=1)
    target_noise: Number = setting(0.2, "deviation of the noise on the target's action", live=True, ge=0)
    target_noise_clip: Number = setting(0.5, "bound of that noise", live=True, ge=0)
