"""Gradient steps and target networks, on one flat vector of parameters.

Small networks spend their time dispatching operations. Flat, a step takes a handful whatever the number of
layers, and workers exchange one message. With torch.optim.Adam, the default run of PPO on CartPole takes 1.15
times as long (benchmarks/own_parts.py).
"""

import copy
import math
import weakref
from collections.abc import Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from okulo.core.settings.optimizer import OptimizerSettings
from okulo.core.state import State
from okulo.core.workers import Workers

M = TypeVar("M", bound=nn.Module)

_flat_storages: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()


class ParameterGroup(NamedTuple):
    """Parameters that an `Optimizer` treats apart from the rest."""

    parameters: Iterable[Tensor]
    lr_scale: float = 1.0
    """Multiplies the learning rate of each step."""
    weight_decay: float | None = None
    """Replaces the setting, unless it is None."""


class _Segment(NamedTuple):
    """Parameters of one group that are adjacent in memory, and their moments. Usually one holds them all."""

    weights: Tensor
    mean: Tensor
    square: Tensor
    lr_scale: float
    weight_decay: float | None


def _concatenated(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([x if x.ndim == 1 else x.ravel() for x in tensors])


def _flatten(parameters: Sequence[Tensor]) -> Tensor:
    """Make the parameters views of one new vector, and return it."""
    flat = _concatenated(parameter.detach() for parameter in parameters)
    for parameter, view in zip(parameters, flat.split([p.numel() for p in parameters]), strict=True):
        parameter.data = view.view_as(parameter)
    _flat_storages.add(flat.untyped_storage())
    return flat


def _laid_out_by_cudnn(module: nn.Module) -> set[Tensor]:
    """An RNN has its weights in one buffer of cuDNN's. Moved out of it, they would be copied at each call."""
    rnns = [layer for layer in module.modules() if isinstance(layer, nn.RNNBase)]
    return {parameter for rnn in rnns for parameter in rnn.parameters() if parameter.is_cuda}


def _groups_of(parameters: Sequence[Tensor], groups: Iterable[ParameterGroup]) -> list[ParameterGroup]:
    """Each parameter's group."""
    rest = ParameterGroup(())
    found = dict.fromkeys(parameters, rest)
    for index, group in enumerate(groups):
        if not (group.lr_scale >= 0 and (group.weight_decay or 0) >= 0):
            raise ValueError(f"Parameter group {index} needs an lr_scale and a weight_decay of at least 0.")
        for parameter in [group.parameters] if isinstance(group.parameters, Tensor) else group.parameters:
            if not parameter.requires_grad:
                continue
            if parameter not in found:
                raise ValueError(f"Parameter group {index} has a parameter that is not the module's.")
            if found[parameter] is not rest and found[parameter] is not group:
                raise ValueError(f"Parameter group {index} has a parameter that is in an earlier group.")
            found[parameter] = group
    return list(found.values())


class Optimizer:
    """AdamW or RMSprop, as torch defines them, on the workers' mean gradient.

    It holds no settings, so restoring a state cannot undo a changed one. Several optimisers may share
    parameters. Unlike in torch.optim, a parameter that the loss does not reach has a gradient of zero, so its
    momentum and weight decay still act. After each step it calls `after_optimizer_step()` of each layer that
    has such a method.
    """

    def __init__(self, module: nn.Module, workers: Workers, groups: Iterable[ParameterGroup] = ()) -> None:
        self._workers = workers
        self._parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        # Those that are flat already must stay where they are, since another optimiser updates that memory.
        laid_out = _laid_out_by_cudnn(module)
        if new := [
            x for x in self._parameters if x.untyped_storage() not in _flat_storages and x not in laid_out
        ]:
            _flatten(new)
        self._addresses = [parameter.data_ptr() for parameter in self._parameters]
        self._views = [parameter.detach() for parameter in self._parameters]
        self._mean = self._views[0].new_zeros(sum(x.numel() for x in self._views))
        self._square = torch.zeros_like(self._mean)
        self._updates = torch.zeros((), device=self._mean.device)
        self._one = torch.ones_like(self._updates)  # torch would convert a Python number at each step
        self._segments = self._find_segments(_groups_of(self._parameters, groups))
        self._batch_norms = [
            statistic
            for layer in module.modules()
            for name, statistic in layer.named_buffers(recurse=False)
            if name in ("running_mean", "running_var")
        ]
        self._after_step = [
            hook for x in module.modules() if (hook := getattr(x, "after_optimizer_step", None))
        ]
        if workers.size > 1:  # all start from worker 0's weights
            for tensor in module.state_dict().values():
                workers.sum_(tensor.zero_() if workers.rank else tensor)

    def _find_segments(self, groups: Sequence[ParameterGroup]) -> list[_Segment]:
        spans: list[tuple[Tensor, ParameterGroup]] = []
        for view, group in zip(self._views, groups, strict=True):
            weights = view.view(-1)
            if spans and spans[-1][1] is group and _follows(weights, spans[-1][0]):
                earlier, _ = spans.pop()
                weights = earlier.as_strided([len(earlier) + len(weights)], [1])
            spans.append((weights, group))
        sizes = [len(weights) for weights, _ in spans]
        moments = zip(self._mean.split(sizes), self._square.split(sizes), strict=True)
        return [
            _Segment(weights, mean, square, group.lr_scale, group.weight_decay)
            for (weights, group), (mean, square) in zip(spans, moments, strict=True)
        ]

    @property
    def weights(self) -> list[Tensor]:
        """Views of all the weights, in the module's order, as few vectors as possible."""
        return [segment.weights for segment in self._segments]

    @property
    def flat(self) -> Tensor:
        """A copy of all the weights, as one vector."""
        return torch.cat(self.weights)

    def step(self, loss: Tensor | Iterable[Tensor], lr: float, settings: OptimizerSettings) -> Tensor:
        """Descend `loss`, in this module's parameters only. Returns the gradient's norm before clipping.

        Several losses are summed. From a generator, only one graph is in memory at a time.
        """
        gradient = None
        for term in [loss] if isinstance(loss, Tensor) else loss:
            own = self.gradient(term)
            gradient = own if gradient is None else gradient.add_(own)
        if gradient is None:
            raise ValueError("An optimiser's step needs at least one loss.")
        return self.apply(gradient, lr, settings)

    def gradient(self, loss: Tensor) -> Tensor:
        """As one vector. It changes nothing, so several threads may call it at once."""
        return _concatenated(torch.autograd.grad(loss, self._parameters, materialize_grads=True))

    def apply(self, gradient: Tensor, lr: float, settings: OptimizerSettings) -> Tensor:
        """The rest of `step`. It may overwrite `gradient`."""
        if self._workers.size > 1:
            for tensor in (gradient, *self._batch_norms):
                self._workers.sum_(tensor).div_(self._workers.size)
        norm = torch.linalg.vector_norm(gradient)
        excess = _excess(norm, settings.max_grad_norm, is_traced=isinstance(lr, Tensor))
        if list(map(Tensor.data_ptr, self._parameters)) != self._addresses:
            self._reattach()
        self._updates.add_(self._one)
        self._descend(gradient, excess, lr, settings)
        for callback in self._after_step:
            callback()
        return norm

    def _reattach(self) -> None:
        """`parameter.data = ...`, as in a max-norm constraint, moves a parameter out of the flat vector."""
        for parameter, view in zip(self._parameters, self._views, strict=True):
            if (parameter.dtype, parameter.device) != (view.dtype, view.device):
                raise RuntimeError("Move a module to its device and dtype before making its Optimizer.")
            parameter.data = view.copy_(parameter.detach())

    def _descend(
        self, gradient: Tensor, excess: Tensor | None, lr: float, settings: OptimizerSettings
    ) -> None:
        """Change the weights. The gradient is yet to be divided by `excess`."""
        is_adam = settings.optimizer == "adam"
        segments = self._segments
        parts = gradient.split([len(x.mean) for x in segments]) if len(segments) > 1 else [gradient]
        for segment, part in zip(segments, parts, strict=True):
            own_lr = lr if segment.lr_scale == 1 else lr * segment.lr_scale
            decay = settings.weight_decay if segment.weight_decay is None else segment.weight_decay
            # The compiler traces tensors without values. Off the CPU, the kernel needs the rate as a float.
            is_fused = is_adam and type(part) is Tensor and (part.is_cpu or not isinstance(lr, Tensor))
            scale = excess if is_fused and not part.is_mps else None  # before torch 2.13, MPS ignores it
            if excess is not scale:
                part.div_(excess)  # type: ignore[arg-type]
            if is_fused:
                _fused_adam(segment, part, scale, self._updates, own_lr, decay, settings)
                continue
            if decay:
                segment.weights.mul_(1 - own_lr * decay)
            if is_adam:
                _traced_adam(segment, part, self._updates, own_lr, settings)
            else:
                _rmsprop(segment, part, own_lr, settings)

    def reset(self) -> None:
        """Forget the moments. Else a part that has had no gradient yet takes steps several times too long."""
        for tensor in self.state_dict().values():
            tensor.zero_()

    def state_dict(self) -> State:
        return {"mean": self._mean, "square": self._square, "updates": self._updates}

    def load_state_dict(self, state: State) -> None:
        for name, tensor in self.state_dict().items():
            tensor.copy_(state[name])


def _excess(norm: Tensor, limit: float, is_traced: bool) -> Tensor | None:
    """What to divide the gradient by, to clip it. None stands for 1."""
    if not limit:
        return None
    # A trace cannot branch on the norm. To read it, a GPU would have to catch up.
    if is_traced or type(norm) is not Tensor or not norm.is_cpu:
        return (norm / limit).clamp_(min=1)
    return None if norm.item() <= limit else norm / limit


def _follows(later: Tensor, earlier: Tensor) -> bool:
    is_same_vector = later.untyped_storage().data_ptr() == earlier.untyped_storage().data_ptr()
    return is_same_vector and later.storage_offset() == earlier.storage_offset() + len(earlier)


def _fused_adam(
    segment: _Segment,
    gradient: Tensor,
    excess: Tensor | None,
    updates: Tensor,
    lr: float,
    decay: float,
    settings: OptimizerSettings,
) -> None:
    """The kernel behind torch.optim.AdamW(fused=True), which also divides by `excess`.

    It is private. The public `torch.optim.adam.adam` around it is measurably slower: see docs/speed.md.
    """
    beta1, beta2 = settings.adam_betas
    torch._fused_adamw_(
        [segment.weights], [gradient], [segment.mean], [segment.square], [], [updates],
        lr=lr, beta1=beta1, beta2=beta2, eps=settings.optimizer_eps, weight_decay=decay,
        amsgrad=False, maximize=False, grad_scale=excess,
    )  # fmt: skip


def _traced_adam(
    segment: _Segment, gradient: Tensor, updates: Tensor, lr: float, settings: OptimizerSettings
) -> None:
    """Adam in plain operations, which a compiler fuses with those that make the gradient."""
    betas = settings.adam_betas
    segment.mean.lerp_(gradient, 1 - betas[0])
    segment.square.lerp_(gradient.square(), 1 - betas[1])
    # 1 - beta ** updates. The compiler moves an exp out of the loop over the weights, but not an expm1.
    # That needs doubles, which MPS lacks.
    logs = [math.log(x) if x else -math.inf for x in betas]
    first, second = (
        -(updates * x).expm1() if updates.is_mps else 1 - (updates.double() * x).exp() for x in logs
    )
    spread = segment.square.sqrt() * second.rsqrt().float() + settings.optimizer_eps
    segment.weights.sub_((lr / first).float() * segment.mean / spread)


def _rmsprop(segment: _Segment, gradient: Tensor, lr: float, settings: OptimizerSettings) -> None:
    segment.square.lerp_(gradient.square(), 1 - settings.rmsprop_alpha)
    segment.weights.sub_(lr * gradient / segment.square.sqrt().add_(settings.optimizer_eps))


class Target(Generic[M]):
    """A copy of a network that no gradient reaches, and that only `sync` changes."""

    def __init__(self, online: M, optimizer: Optimizer) -> None:
        self.network = copy.deepcopy(online)
        own, theirs = ([p for p in x.parameters() if p.requires_grad] for x in (self.network, online))
        self.network.requires_grad_(False)
        if _laid_out_by_cudnn(online):
            for layer in self.network.modules():
                if isinstance(layer, nn.RNNBase):
                    layer.flatten_parameters()
            self._weights = [(x.detach(), y.detach()) for x, y in zip(own, theirs, strict=True)]
        else:
            own_weights = _flatten(own).split([len(x) for x in optimizer.weights])
            self._weights = list(zip(own_weights, optimizer.weights, strict=True))
        self._buffers = list(zip(self.network.buffers(), online.buffers(), strict=True))

    def sync(self, tau: float) -> None:
        """target += tau * (online - target)"""
        for own, online in self._weights:
            own.lerp_(online, tau)
        for own, online in self._buffers:
            own.copy_(online)

    def state_dict(self) -> State:
        return dict(self.network.state_dict())

    def load_state_dict(self, state: State) -> None:
        self.network.load_state_dict(state)
