"""A function captured as the kernels that it calls: on a CPU, what a CUDA graph is on a GPU.

The first call is recorded, and keeps all its tensors. A later call copies its arguments into those, and calls
the same kernels again. That spares it autograd, the modules' Python, all views and most allocations. Nothing
is compiled, so there is no wait, and the result is the same to the last bit.
"""

import functools
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar

import numpy as np
import torch
from torch import Tag, Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from okulo.nn.hooks import GLOBAL_HOOKS
from okulo.nn.numpy_kernels import Step, numpy_steps
from okulo.nn.tracing import Call, Noise, mapped

P = ParamSpec("P")
R = TypeVar("R")

_aten = torch.ops.aten
_MOST_BYTES = 32 << 20  # larger tensors take their time in arithmetic, and new ones find the cache warm
_MOST_OPERATIONS = 3000  # recording a long LSTM would take seconds, again in every round of a population
_READ_ONLY_SHAPES = (_aten.ones_like, _aten.zeros_like, _aten.new_zeros, _aten.new_ones, _aten.new_full)
# torch's own function takes the same arguments as each of these kernels, and parses them faster.
_FUNCTIONS = {
    getattr(_aten, x).default: getattr(torch, x)
    for x in ("exp", "sigmoid", "mm", "addmm", "gather", "convolution")
}


class Captured(Generic[P, R]):
    """Does what `function` does, if that keeps to the rules in `tracing`.

    If it turns out to branch on its data, or to be large, it is simply called.
    """

    def __init__(self, function: Callable[P, R]) -> None:
        self._function = function
        self._graphs: dict[tuple[Any, ...], _Graph | None] = {}

    def __call__(self, *arguments: P.args, **keywords: P.kwargs) -> R:
        if not any(GLOBAL_HOOKS):
            call = Call(arguments, keywords)
            if graph := self._graphs.get(call.key):
                return graph.run(call)
            if call.key not in self._graphs:
                result, self._graphs[call.key] = _capture(self._function, call)
                return result
        return self._function(*arguments, **keywords)


class _Operation(NamedTuple):
    kernel: Any
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    result: Any
    reads: set[int]
    writes: set[int]
    """Both are addresses of storages."""


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.operations: list[_Operation] = []
        self.made: set[int] = set()
        """The storages that operations have made."""
        self._bytes = 0
        self.can_repeat = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would take a second to import its compiler

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        func = _aten.clone.default if func is _aten.lift_fresh.default else func  # it may be changed later
        result = func(*args, **kwargs)
        if not self.can_repeat or Tag.inplace_view in func.tags:
            return result
        given = _storages([args, kwargs])
        made = {address: size for address, size in _storages(result).items() if address not in given}
        self.made.update(made)
        self._bytes += sum(made.values())
        if (
            _depends_on_data(func, args)
            or self._bytes > _MOST_BYTES
            or len(self.operations) > _MOST_OPERATIONS
        ):
            self.can_repeat = False
            self.operations.clear()
        elif writes := {*made, *_storages(_changed(func, args, kwargs))}:  # a view stays valid
            reads = set() if func.overloadpacket in _READ_ONLY_SHAPES else set(given)
            # Aliases, which keep their shapes and hold no autograd graph.
            args, kwargs, kept = tree_map_only(Tensor, Tensor.detach, (args, kwargs, result))
            self.operations.append(_Operation(func, args, kwargs, kept, reads, writes))
        return result


class _Graph(NamedTuple):
    arguments: list[Tensor]
    noise: Noise
    steps: list[Step]
    result: Any

    def run(self, call: Call) -> Any:
        if call.rng:
            for array in self.noise.drawn:
                call.rng.standard_normal(dtype=array.dtype, out=array)
        with torch._C._AutoDispatchBelowADInplaceOrView(), np.errstate(all="ignore"):  # as torch does
            for own, value in zip(self.arguments, call.values, strict=True):
                own.fill_(value) if isinstance(value, float) else own.copy_(value)
            for step in self.steps:
                step()
            return _copied(self.result)


def _capture(function: Callable[..., Any], call: Call) -> tuple[Any, _Graph | None]:
    """The call's result, and what repeats it."""
    # As doubles, floats give the same results in arithmetic as they do in Python.
    arguments = [
        x.detach().clone() if isinstance(x, Tensor) else torch.tensor(x, dtype=torch.float64)
        for x in call.values
    ]
    noise = Noise(call.rng)
    with _Recorder() as recorder:
        result = call.apply(function, arguments, noise)
    result = mapped(result, lambda x: x.detach() if isinstance(x, Tensor) else x)
    if not recorder.can_repeat:
        return result, None
    operations = _without_constants(_without_unread(recorder, set(_storages(result))), recorder.made)
    steps = [step for operation in operations for step in _steps(operation)]
    return _copied(result), _Graph(arguments, noise, steps, result)


def _copied(result: Any) -> Any:
    return mapped(result, lambda x: x.clone() if isinstance(x, Tensor) else x)


def _storages(nest: Any) -> dict[int, int]:
    """Their sizes, by their addresses."""
    storages = [x.untyped_storage() for x in tree_leaves(nest) if isinstance(x, Tensor) and x.numel()]
    return {storage.data_ptr(): storage.nbytes() for storage in storages}


def _changed(kernel: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
    formal = kernel._schema.arguments
    given = dict(zip((x.name for x in formal), arguments, strict=False)) | keywords
    return [given.get(x.name) for x in formal if x.is_write]


def _depends_on_data(kernel: Any, arguments: tuple[Any, ...]) -> bool:
    if kernel is _aten.index.Tensor:
        return any(x is not None and x.dtype in (torch.bool, torch.uint8) for x in arguments[1])
    tags = Tag.data_dependent_output, Tag.dynamic_output_shape, Tag.nondeterministic_seeded
    return any(tag in kernel.tags for tag in tags)


def _without_unread(recorder: _Recorder, results: set[int]) -> list[_Operation]:
    read = set(results)
    kept = []
    for operation in reversed(recorder.operations):
        if any(x in read or x not in recorder.made for x in operation.writes):
            kept.append(operation)
            read |= operation.reads
    return kept[::-1]


def _without_constants(operations: list[_Operation], made: set[int]) -> list[_Operation]:
    """What is computed from no argument and no held tensor, and never changed, is still there."""
    changed = {x for operation in operations for x in operation.writes & operation.reads}
    constant = set[int]()
    for operation in operations:
        if operation.reads <= constant and operation.writes <= made - changed:
            constant |= operation.writes
    return [operation for operation in operations if not operation.writes <= constant]


def _steps(operation: _Operation) -> list[Step]:
    """They repeat the operation, into the tensors that it gave."""
    kernel, arguments, keywords, result, *_ = operation
    in_numpy = [] if keywords else numpy_steps(kernel.overloadpacket.__name__, arguments, result)
    return in_numpy or [_torch_step(operation)]


def _torch_step(operation: _Operation) -> Step:
    kernel, arguments, keywords, result, *_ = operation
    if kernel._schema.is_mutable:
        return functools.partial(kernel._op, *arguments, **keywords)
    if kernel.overloadpacket in (_aten.clone, _aten._to_copy):
        return functools.partial(result.copy_, arguments[0])
    results = result if isinstance(result, tuple | list) else [result]
    # The mean of a loss would resize `out`, to hold its terms.
    is_mean_loss = kernel.overloadpacket.__name__.endswith("_loss") and not results[0].ndim
    if not is_mean_loss and (into := _out_variant(kernel)):
        names = [x.name for x in into._schema.arguments if x.is_out]
        if len(names) == len(results) and all(x is not None for x in results):
            outputs = dict(zip(names, results, strict=True))
            function = _FUNCTIONS.get(kernel, into._op)
            return functools.partial(function, *arguments, **keywords, **outputs)

    compute = _FUNCTIONS.get(kernel, kernel._op)

    def compute_and_copy() -> None:
        new = compute(*arguments, **keywords)
        for own, value in zip(results, new if results is result else [new], strict=True):
            if own is not None:
                own.copy_(value)

    return compute_and_copy


@functools.cache
def _out_variant(kernel: Any) -> Any:
    """The form of the kernel that takes `out=`, or None. One that torch has generated only copies, slowly."""

    def inputs(overload: Any) -> list[tuple[str, Any]]:
        return [(x.name, x.type) for x in overload._schema.arguments if not x.is_out]

    packet = kernel.overloadpacket
    others = (getattr(packet, name) for name in packet.overloads())
    found = next((x for x in others if x._schema.is_mutable and inputs(x) == inputs(kernel)), None)
    return None if found is None or Tag.generated in found.tags else found
