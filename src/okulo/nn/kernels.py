"""A dense layer, in the way that is fastest on this processor.

torch leaves products and tanh to MKL, which is tuned for Intel's processors. On AMD's it uses no AVX-512, and
is slow for tanh and for thin matrices (benchmarks/own_parts.py).
"""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

_PROCESSOR = torch.cpu.get_capabilities().get("cpu_name", "")
AVOIDS_MKL = "AMD" in _PROCESSOR and torch.backends.mkldnn.is_available()
HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
# Below these, the longer way costs more than it saves.
_FEWEST_PRODUCTS = 1 << 21
_FEWEST_THIN_PRODUCTS = 1 << 23
_FEWEST_OUTPUTS = 1 << 14
_FEWEST_TANHS = 1 << 12
_THIN = 32
_FEW_COLUMNS = range(2, 16)
_ACTIVATIONS_INPLACE = {"relu": torch.relu_, "tanh": torch.tanh_}


def dense(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str = "none") -> Tensor:
    """activation(F.linear(x, weight, bias))"""
    if AVOIDS_MKL and _has_faster_way(x, weight, activation):
        return _Dense.apply(x, weight, bias, activation)
    y = F.linear(x, weight, bias)
    return y if activation == "none" else _ACTIVATIONS_INPLACE[activation](y)


def _has_faster_way(x: Tensor, weight: Tensor, activation: str) -> bool:
    if torch.compiler.is_compiling() or torch._C._is_tracing() or x.ndim != 2:
        return False
    rows, inputs = x.shape
    outputs = rows * weight.shape[0]
    gains = (
        _suits_onednn(rows, *weight.shape)
        or (outputs >= _FEWEST_OUTPUTS and inputs in _FEW_COLUMNS)
        or (outputs >= _FEWEST_TANHS and activation == "tanh")
    )
    return (
        gains
        and x.is_cpu
        and x.dtype is weight.dtype is torch.float32
        and not (torch.is_autocast_enabled("cpu") or torch._C._are_functorch_transforms_active())
    )


def _suits_onednn(rows: int, outputs: int, inputs: int) -> bool:
    products = rows * outputs * inputs
    if HAS_AVX512:
        return products >= _FEWEST_PRODUCTS
    return products >= _FEWEST_THIN_PRODUCTS and min(rows, outputs, inputs) <= _THIN


def _product(left: Tensor, right: Tensor) -> Tensor:
    """MKL is several times faster for a result of few rows than for one of few columns."""
    if right.shape[1] in _FEW_COLUMNS and left.numel() >= _FEWEST_OUTPUTS:
        return (right.T @ left.T).T
    return dense(left, right.T, None)


def _tanh_(y: Tensor) -> Tensor:
    """tanh(y) = 2 sigmoid(2 y) - 1, within 2e-7."""
    return torch.add(y.new_full((), -1), y.add_(y).sigmoid_(), alpha=2, out=y)


def for_compiler() -> dict[Any, Any]:
    """torch compiles oneDNN's layer only with constant weights. Under another name, it simply calls it."""
    return {torch.ops.mkldnn._linear_pointwise.default: _renamed()} if AVOIDS_MKL else {}


@functools.cache
def _renamed() -> Any:
    kernel = torch.ops.mkldnn._linear_pointwise.default
    torch.library.define("okulo::dense", str(kernel._schema).removeprefix(kernel._schema.name))
    torch.library.impl("okulo::dense", "CPU", kernel._op)
    torch.library.register_fake("okulo::dense", lambda x, weight, *_: x.new_empty(len(x), len(weight)))
    return torch.ops.okulo.dense.default


class _Dense(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None, activation: str) -> Tensor:
        if _suits_onednn(len(x), *weight.shape):  # without its activations: its ReLU turns a NaN into 0
            y = torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")
        else:
            y = F.linear(x, weight, bias)
        y = y.relu_() if activation == "relu" else _tanh_(y) if activation == "tanh" else y
        context.activation = activation
        context.save_for_backward(x, weight, None if activation == "none" else y)
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, y = context.saved_tensors
        if context.activation == "relu":
            gradient = torch.ops.aten.threshold_backward(gradient, y, 0)
        elif context.activation == "tanh":
            gradient = torch.ops.aten.tanh_backward(gradient, y)
        for_x, for_weight, for_bias, _ = context.needs_input_grad
        return (
            _product(gradient, weight) if for_x else None,
            _product(gradient.T, x) if for_weight else None,
            gradient.sum(0) if for_bias else None,
            None,
        )
