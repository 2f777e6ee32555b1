"""Muon (Jordan et al., 2024) for the hidden convolutions, and Adam for the rest.

Its steps are as long in a rare direction of the gradient as in a common one, which favours rare events.
"""

import torch
from torch import Tensor, nn

from okulo.core.settings.optimizer import OptimizerSettings
from okulo.core.workers import Workers
from okulo.nn.optimizer import Optimizer

_QUINTIC, _ITERATIONS = (3.4445, -4.775, 2.0315), 5
_STEP = 0.25  # root mean square of a step, in learning rates: about Adam's


def orthogonalized(matrix: Tensor) -> Tensor:
    """The same singular vectors, with singular values near 1, by Newton and Schulz's iteration."""
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(_ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(
            x, torch.addmm(gram, gram, gram, beta=_QUINTIC[1], alpha=_QUINTIC[2]), x, beta=_QUINTIC[0]
        )
    return x


class Muon(Optimizer):
    def __init__(self, module: nn.Module, workers: Workers) -> None:
        super().__init__(module, workers)
        self._weights = [
            layer.weight
            for layer in module.modules()
            if isinstance(layer, nn.Conv2d)
            or (isinstance(layer, nn.ConvTranspose2d) and layer.kernel_size[0] > 2)
        ]

    def _descend(
        self, gradient: Tensor, excess: Tensor | None, lr: float, settings: OptimizerSettings
    ) -> None:
        gradient = gradient if excess is None else gradient.div_(excess)
        before = self.flat.clone()
        super()._descend(gradient, None, lr, settings)
        for weight in self._weights:
            own = slice(start := int(weight.storage_offset()), start + weight.numel())
            momentum = gradient[own].lerp(self._mean[own], 0.9).view(len(weight), -1)  # Nesterov's
            step = orthogonalized(momentum).flatten() * (_STEP * max(momentum.shape) ** 0.5)
            self.flat[own] = before[own] - lr * step
