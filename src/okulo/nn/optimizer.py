"""Gradient steps and target networks, on one flat vector of parameters.

Small networks spend their time dispatching operations. Flat, a step takes a handful whatever the number of
layers, and workers exchange one message.
"""

import copy
import math
from collections.abc import Iterable, Sequence
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

from okulo.core.settings.optimizer import OptimizerSettings
from okulo.core.state import State
from okulo.core.workers import Workers

M = TypeVar("M", bound=nn.Module)

_ADAM_BETAS = (0.9, 0.999)
_RMSPROP_DECAY = 0.99


def _flatten(parameters: Sequence[Tensor]) -> Tensor:
    """Make the parameters views of one vector, and return it. Two agents that train one policy share it."""
    flat = torch.cat([parameter.detach().reshape(-1) for parameter in parameters])
    storage = parameters[0].untyped_storage()
    is_shared = all(parameter.untyped_storage().data_ptr() == storage.data_ptr() for parameter in parameters)
    if is_shared and storage.nbytes() == flat.nbytes:
        flat = flat.new_empty(0).set_(storage).copy_(flat)
    for parameter, view in zip(parameters, flat.split([p.numel() for p in parameters]), strict=True):
        parameter.data = view.view_as(parameter)
    return flat


def _shorten_lookups(module: nn.Module) -> None:
    """Torch finds a layer or weight only after Python's own search has failed. A small network feels it."""
    for layer in module.modules():
        vars(layer).update(layer._modules | layer._parameters)


class Optimizer:
    """Adam or RMSprop, as torch defines them, on the workers' mean gradient.

    It holds no learning rate, so restoring a state cannot undo a changed setting.
    """

    def __init__(self, module: nn.Module, workers: Workers) -> None:
        self._workers = workers
        self._parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        self.flat = _flatten(self._parameters)
        _shorten_lookups(module)
        self._mean, self._square = torch.zeros_like(self.flat), torch.zeros_like(self.flat)
        self._updates = torch.zeros((), device=self.flat.device)
        self._batch_norms = [
            statistic
            for layer in module.modules()
            for name, statistic in layer.named_buffers(recurse=False)
            if name in ("running_mean", "running_var")
        ]
        if workers.size > 1:  # all start from worker 0's weights
            for tensor in module.state_dict().values():
                workers.sum_(tensor.zero_() if workers.rank else tensor)

    def step(self, loss: Tensor | Iterable[Tensor], lr: float, settings: OptimizerSettings) -> Tensor:
        """Descend `loss`, in this module's parameters only. Returns the gradient's norm before clipping.

        Several losses are summed. From a generator, only one graph is in memory at a time.
        """
        gradient = self.flat
        for index, term in enumerate([loss] if isinstance(loss, Tensor) else loss):
            parts = torch.autograd.grad(term, self._parameters, materialize_grads=True)
            own = torch._utils._flatten_dense_tensors(parts)  # one call for all of the views and their join
            gradient = gradient.add_(own) if index else own
        if self._workers.size > 1:
            for tensor in (gradient, *self._batch_norms):
                self._workers.sum_(tensor).div_(self._workers.size)
        norm = torch.linalg.vector_norm(gradient)
        excess = (norm / settings.max_grad_norm).clamp_(min=1) if settings.max_grad_norm else None
        self._updates.add_(1)
        self._descend(gradient, excess, lr, settings)
        return norm

    def _descend(
        self, gradient: Tensor, excess: Tensor | None, lr: float, settings: OptimizerSettings
    ) -> None:
        """The gradient is to be divided by `excess`, which the fused kernel does on its way."""
        if excess is not None and (settings.optimizer != "adam" or isinstance(lr, Tensor)):
            gradient.div_(excess)
        if settings.optimizer == "adam" and isinstance(lr, Tensor):  # a compiler fuses these by itself
            self._mean.lerp_(gradient, 1 - _ADAM_BETAS[0])
            self._square.lerp_(gradient.square(), 1 - _ADAM_BETAS[1])
            # The compiler moves an exp out of the loop over the weights, and would leave an expm1 inside.
            first, second = (1 - (self._updates.double() * math.log(beta)).exp() for beta in _ADAM_BETAS)
            spread = self._square.sqrt() * second.rsqrt().float() + settings.optimizer_eps
            self.flat.sub_((lr / first).float() * self._mean / spread)
        elif settings.optimizer == "adam":
            # The kernel behind torch.optim.Adam(fused=True), whose constructor takes over a second to
            # import the compiler.
            torch._fused_adam_(
                [self.flat], [gradient], [self._mean], [self._square], [], [self._updates],
                lr=lr, beta1=_ADAM_BETAS[0], beta2=_ADAM_BETAS[1], eps=settings.optimizer_eps,
                weight_decay=0.0, amsgrad=False, maximize=False, grad_scale=excess,
            )  # fmt: skip
        else:
            self._square.lerp_(gradient.square(), 1 - _RMSPROP_DECAY)
            self.flat.sub_(lr * gradient / self._square.sqrt().add_(settings.optimizer_eps))

    def reset(self) -> None:
        """Forget the moments. Else a part that has had no gradient yet takes steps several times too long."""
        for tensor in self.state_dict().values():
            tensor.zero_()

    def state_dict(self) -> State:
        return {"mean": self._mean, "square": self._square, "updates": self._updates}

    def load_state_dict(self, state: State) -> None:
        for name, tensor in self.state_dict().items():
            tensor.copy_(state[name])


class Target(Generic[M]):
    """A copy of a network that no gradient reaches, and that only `sync` changes."""

    def __init__(self, online: M, optimizer: Optimizer) -> None:
        self.network = copy.deepcopy(online)
        self._flat = _flatten([p for p in self.network.parameters() if p.requires_grad])
        self.network.requires_grad_(False)
        self._online_flat = optimizer.flat
        self._buffers = list(zip(self.network.buffers(), online.buffers(), strict=True))

    def sync(self, tau: float) -> None:
        """target += tau * (online - target)"""
        self._flat.lerp_(self._online_flat, tau)
        for own, online in self._buffers:
            own.copy_(online)

    def state_dict(self) -> State:
        return dict(self.network.state_dict())

    def load_state_dict(self, state: State) -> None:
        self.network.load_state_dict(state)
