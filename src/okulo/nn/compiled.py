"""A whole update as one compiled function: its losses, gradients, optimiser steps and target networks.

torch.compile alone would follow the Python and split it at every gradient. So the function is first traced
to a flat list of operations, in which the weights and moments that it holds are arguments like any other.

That needs private parts of torch. With torch.compile on the loss instead, a run of PPO on CartPole takes 1.9
times as long (benchmarks/own_parts.py).
"""

import copy
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from okulo.core import devices
from okulo.core.errors import OkuloError, UsageError, warn
from okulo.nn import kernels
from okulo.nn.dense import normal
from okulo.nn.tracing import Call, Noise, leaves, mapped

P = ParamSpec("P")
R = TypeVar("R")

_MOST_FUSED_WEIGHTS = 1 << 16


class Compiled(Generic[P, R]):
    """Does what `function` does, up to rounding, if that keeps to the rules in `tracing`."""

    def __init__(self, function: Callable[P, R], device: torch.device) -> None:
        self._function = function
        self._device = device
        self._graphs: dict[tuple[Any, ...], _Graph] = {}

    def __call__(self, *arguments: P.args, **keywords: P.kwargs) -> R:
        call = Call(arguments, keywords)
        tensors = [
            x.contiguous() if isinstance(x, Tensor) else torch.scalar_tensor(x, device=self._device)
            for x in call.values
        ]
        if (graph := self._graphs.get(call.key)) is None:
            graph = self._graphs[call.key] = _Graph(self._function, call, tensors, self._device)
        if call.rng:
            tensors += [normal(call.rng, shape, self._device) for shape in graph.noises]
        return graph.run(tensors)


class _Undo(TorchDispatchMode):
    """Even a trace without values carries out arithmetic on held tensors alone, as in `count += 1`."""

    def __init__(self) -> None:
        super().__init__()
        self._before: list[tuple[Tensor, Tensor]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func._schema.is_mutable and type(args[0]) in (Tensor, torch.nn.Parameter):
            with _disable_current_modes():
                self._before.append((args[0].detach(), args[0].clone()))
        return func(*args, **kwargs or {})

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        with _disable_current_modes():
            for tensor, values in reversed(self._before):
                tensor.copy_(values)


class _Graph:
    def __init__(
        self, function: Callable[..., Any], call: Call, tensors: list[Tensor], device: torch.device
    ) -> None:
        from torch.fx.experimental.proxy_tensor import make_fx  # it takes seconds to import

        noise = Noise()
        aten = torch.ops.aten
        spelled: Any = {aten.addmm.default: _layer, aten.mm.default: _outer} if device.type == "cpu" else {}
        spelled |= kernels.for_compiler()

        def flat(*given: Tensor) -> list[Tensor]:
            with _Undo():
                result = call.apply(function, given, noise)
            self._result = mapped(result, lambda leaf: isinstance(leaf, Tensor))
            return [leaf.detach() for leaf in leaves((result,), []) if isinstance(leaf, Tensor)]

        try:
            # On tensors without values, so that the trace cannot depend on the data.
            module = make_fx(flat, spelled, "fake", _allow_non_fake_inputs=True)(*tensors)
            self.noises = [array.shape for array in noise.drawn]
            self._held = _lift(module, noise.drawn)
            examples = [*tensors, *(torch.zeros(shape, device=device) for shape in self.noises)]
            self._call = build(module, examples, self._held)
        except Exception as error:
            raise _refusal(error) from error

    def run(self, tensors: list[Tensor]) -> Any:
        outputs = iter(self._call(*tensors, *self._held))
        return mapped(self._result, lambda is_tensor: next(outputs) if is_tensor else None)


def _refusal(error: Exception) -> OkuloError:
    if devices.is_out_of_memory(error):
        return devices.out_of_memory(error)
    reason = str(error).strip().partition("\n")[0]
    return UsageError(f"This network cannot be compiled ({reason}). Use --compile off.")


def _layer(bias: Tensor, rows: Tensor, weights: Tensor, **scales: float) -> Any:
    """Apart, the bias fuses with the activation. For one row, BLAS would take longer to call than to run."""
    if scales:
        return NotImplemented
    is_small = len(rows) == 1 and weights.numel() <= _MOST_FUSED_WEIGHTS
    return ((rows * weights.T).sum(1)[None] if is_small else rows @ weights) + bias


def _outer(left: Tensor, right: Tensor) -> Any:
    """The gradient through a single output, which then fuses with that of the activation."""
    return left * right if left.shape[1] == 1 else NotImplemented


def _lift(module: torch.fx.GraphModule, noises: list[np.ndarray]) -> list[Tensor]:
    """Make arguments of the noises, and then of the tensors that it holds, which are returned.

    Views of one vector become one argument, so that the compiler sees a step change all the weights.
    """
    graph = module.graph
    held: dict[int, tuple[torch.fx.Node, Tensor]] = {}
    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        drawn = {array.ctypes.data: graph.placeholder(f"noise_{x}") for x, array in enumerate(noises)}
        constants = {node: getattr(module, str(node.target)) for node in graph.find_nodes(op="get_attr")}
        for tensor in constants.values():
            if (address := tensor.untyped_storage().data_ptr()) not in drawn and address not in held:
                whole = tensor.detach().new_empty(0).set_(tensor.untyped_storage())
                held[address] = graph.placeholder(f"held_{len(held)}"), whole
    for node, tensor in constants.items():
        address = tensor.untyped_storage().data_ptr()
        with graph.inserting_before(node):
            if address in drawn:
                own = drawn[address]
            elif tensor.is_contiguous() and tensor.numel() == held[address][1].numel():
                own = graph.call_function(torch.ops.aten.view.default, (held[address][0], tensor.shape))
            else:
                layout = tensor.shape, tensor.stride(), tensor.storage_offset()
                own = graph.call_function(torch.ops.aten.as_strided.default, (held[address][0], *layout))
        node.replace_all_uses_with(own)
        graph.erase_node(node)
    for name in {str(node.target) for node in constants}:  # the compiler would make arguments of them too
        delattr(module, name)
    graph.set_codegen(torch.fx.graph.CodeGen())  # plain arguments
    module.recompile()
    return [whole for _, whole in held.values()]


def build(module: torch.fx.GraphModule, examples: list[Tensor], held: list[Tensor]) -> Callable[..., Any]:
    """On CUDA as a CUDA graph. Elsewhere by torch.compile's back end alone, which spares its guards."""
    if not held[0].is_cuda:
        return _build_for_cpu(module, [*examples, *held])
    graphed = torch.compile(module, fullgraph=True, dynamic=False, mode="reduce-overhead")
    for tensor in held:
        torch._dynamo.mark_static_address(tensor)

    def replay(*tensors: Tensor) -> list[Tensor]:
        torch.compiler.cudagraph_mark_step_begin()
        try:
            return [output.clone() for output in graphed(*tensors)]  # the next replay overwrites them
        except torch._dynamo.exc.TorchDynamoException as error:  # it compiles only at the first call
            raise _refusal(error) from error

    return replay


def _build_for_cpu(module: torch.fx.GraphModule, examples: list[Any]) -> Callable[..., Any]:
    from torch import _inductor
    from torch._inductor import utils
    from torch._inductor.runtime.cache_dir_utils import cache_dir

    for node in module.graph.find_nodes(op="placeholder"):
        node.meta.clear()  # or the C++ wrapper would take the trace's own for examples, and lack the rest
    options = {"cpp_wrapper": True, "size_asserts": False}
    options |= {"pattern_matcher": False}  # which would join the bias again
    # Any compiler that takes torch's headers knows these, and torch takes seconds to try each one out.
    options |= {"cpp.vec_isa_ok": True} if torch.backends.cpu.get_cpu_capability().startswith("AVX") else {}
    try:
        return _inductor.compile(copy.deepcopy(module), examples, options)
    except Exception:
        # A kill can leave a half-written file in torch's cache. Other programs use that, so it is left alone.
        with utils.fresh_cache():
            function = _inductor.compile(module, examples, options)
    warn(f"torch's cache seems damaged, so compiling went without it. To start faster, delete {cache_dir()}.")
    return function
