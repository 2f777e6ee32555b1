"""Muon (Jordan et al., 2024) for the hidden convolutions, and Adam for the rest.

Its steps are as long in a rare direction of the gradient as in a common one, which favours rare events.

torch.optim.Muon takes only matrices, and iterates in bfloat16. On a CPU without bfloat16 arithmetic, an
update of the world model then takes 2.7 times as long (benchmarks/own_parts.py).
"""

import torch
from torch import Tensor, nn

from okulo.core.settings.optimizer import OptimizerSettings
from okulo.core.workers import Workers
from okulo.nn.optimizer import Optimizer

_QUINTIC = (3.4445, -4.775, 2.0315)
_ITERATIONS = 5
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
        self._kernels = {
            layer.weight
            for layer in module.modules()
            if isinstance(layer, nn.Conv2d)
            or (isinstance(layer, nn.ConvTranspose2d) and layer.kernel_size[0] > 2)
        }

    @torch.no_grad()
    def _descend(
        self, gradient: Tensor, excess: Tensor | None, lr: float, settings: OptimizerSettings
    ) -> None:
        """Adam steps on all weights, and keeps the momentum. The kernels' steps are then replaced."""
        gradient = gradient if excess is None else gradient.div_(excess)
        before = self.flat
        super()._descend(gradient, None, lr, settings)
        sizes = [x.numel() for x in self._parameters]
        parts = (x.split(sizes) for x in (before, gradient, self._mean))
        for weight, old, own_gradient, mean in zip(self._parameters, *parts, strict=True):
            if weight in self._kernels:
                momentum = own_gradient.lerp(mean, settings.adam_betas[0]).view(len(weight), -1)  # Nesterov's
                step = orthogonalized(momentum).flatten() * (_STEP * max(momentum.shape) ** 0.5)
                weight.copy_((old - lr * step).view_as(weight))
