"""Settings of the optimiser."""

from typing import Annotated, Literal

from okulo.core.settings.base import Settings, setting
from okulo.core.settings.schedule import PositiveSchedule
from okulo.core.settings.values import AnyCase, Number

OptimizerName = Annotated[Literal["adam", "rmsprop"], AnyCase]


class OptimizerSettings(Settings):
    optimizer: OptimizerName = setting("adam", "adam or rmsprop")
    optimizer_eps: Number = setting(1e-5, "added to the optimiser's denominator", live=True, gt=0, le=1)
    lr: PositiveSchedule = setting(3e-4, "learning rate, or a schedule", live=True)
    max_grad_norm: Number = setting(0.5, "longest gradient; 0 turns clipping off", live=True, ge=0)
