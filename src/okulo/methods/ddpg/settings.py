"""Settings of DDPG."""

from typing import Annotated, Literal

from okulo.core.settings.agents import (
    ContinuousSettings,
)
from okulo.core.settings.base import setting
from okulo.core.settings.schedule import AnySchedule
from okulo.core.settings.values import AnyCase, Number


class DDPGSettings(ContinuousSettings):
    """DDPG"""

    noise: Annotated[Literal["gaussian", "ou"], AnyCase] = setting(
        "gaussian", "exploration noise: gaussian, or ou (Ornstein-Uhlenbeck)"
    )
    noise_std: AnySchedule = setting(0.1, "its deviation in half action ranges, or a schedule", live=True)
    ou_theta: Number = setting(
        0.15, "share of the noise forgotten each step", live=True, needs=("noise", "ou"), gt=0, le=1
    )
