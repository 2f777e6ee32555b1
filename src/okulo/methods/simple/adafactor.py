"""Adafactor (Shazeer and Stern, 2018), with which the published models were trained."""

import torch
from torch import Tensor, nn

from okulo.core.settings.optimizer import OptimizerSettings
from okulo.core.state import State
from okulo.core.workers import Workers
from okulo.nn.optimizer import Optimizer

_DECAY = 0.8
_TINY = 1e-30
_LEAST_SCALE = 1e-3


class Adafactor(Optimizer):
    """No momentum, and steps in proportion to each parameter's size.

    torch's own would factor a convolution along its kernel's sides, and cap the rate at 1 / sqrt(updates).
    The paper's rate is 1.5 times that cap. So this is kept for its mathematics: it is no faster than torch's
    (benchmarks/own_parts.py).
    """

    def __init__(self, module: nn.Module, workers: Workers) -> None:
        super().__init__(module, workers)
        self._rows = [x.new_zeros(len(x), 1) for x in self._parameters]
        self._columns = [x.new_zeros(1, x[0].numel()) for x in self._parameters]

    @torch.no_grad()
    def _descend(
        self, gradient: Tensor, excess: Tensor | None, lr: float, settings: OptimizerSettings
    ) -> None:
        gradient = gradient if excess is None else gradient.div_(excess)
        share = float(self._updates) ** -_DECAY
        gradients = gradient.split([x.numel() for x in self._parameters])
        for weight, flat, rows, columns in zip(
            self._parameters, gradients, self._rows, self._columns, strict=True
        ):
            gradient = flat.view(len(weight), -1)
            squares = gradient.square() + _TINY
            rows.lerp_(squares.mean(1, keepdim=True), share)
            columns.lerp_(squares.mean(0, keepdim=True), share)
            step = gradient * (rows / rows.mean()).rsqrt() * columns.rsqrt()
            scale = weight.square().mean().sqrt().clamp(min=_LEAST_SCALE)
            weight.sub_((step * (lr * scale / step.square().mean().sqrt().clamp(min=1))).view_as(weight))

    def state_dict(self) -> State:
        moments = enumerate(self._rows + self._columns)
        return {"updates": self._updates} | {f"moment {index}": x for index, x in moments}
