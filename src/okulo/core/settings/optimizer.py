"""Settings of the optimiser."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from okulo.core.settings.base import Settings, setting
from okulo.core.settings.schedule import PositiveSchedule
from okulo.core.settings.values import AnyCase, Number, parse_list

OptimizerName = Annotated[Literal["adam", "rmsprop"], AnyCase]


def _parse_pair(value: Any) -> Any:
    items = parse_list(value)
    if not isinstance(items, list | tuple) or len(items) != 2:
        raise ValueError("must be two numbers, such as 0.9,0.999")
    return items


Betas = Annotated[tuple[Annotated[Number, Field(ge=0, lt=1)], ...], BeforeValidator(_parse_pair)]


class OptimizerSettings(Settings):
    optimizer: OptimizerName = setting("adam", "adam or rmsprop")
    optimizer_eps: Number = setting(1e-5, "added to the optimiser's denominator", live=True, gt=0, le=1)
    lr: PositiveSchedule = setting(3e-4, "learning rate, or a schedule", live=True)
    max_grad_norm: Number = setting(0.5, "longest gradient; 0 turns clipping off", live=True, ge=0)
    weight_decay: Number = setting(
        0.0, "each update shrinks the weights by this times the learning rate, as in AdamW", live=True, ge=0
    )
    adam_betas: Betas = setting(
        (0.9, 0.999), "decay of Adam's averages of the gradient and its square", needs=("optimizer", "adam")
    )
    rmsprop_alpha: Number = setting(
        0.99, "decay of RMSprop's average of squares", live=True, needs=("optimizer", "rmsprop"), ge=0, lt=1
    )
