"""NumPy's functions in place of torch's kernels, for the small tensors of a captured update.

NumPy starts an operation several times sooner. Only operations whose result IEEE 754 fixes are here, so the
numbers stay torch's. A sum, a product of matrices or an `exp` would round differently.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

Step = Callable[[], object]

_MOST_ELEMENTS = 1 << 14  # beyond this, the start no longer counts, and torch may use several threads
_DTYPES: dict[torch.dtype, Any] = {
    torch.float32: np.float32,
    torch.float64: np.float64,
    torch.int64: np.int64,
    torch.bool: np.bool_,
}
_UNARY = {"neg": np.negative, "abs": np.absolute}
_BINARY: dict[str, np.ufunc] = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
_BINARY |= {"minimum": np.minimum, "maximum": np.maximum, "logical_and": np.logical_and}
_BINARY |= {"eq": np.equal, "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}


def numpy_steps(name: str, arguments: tuple[Any, ...], result: Any) -> list[Step]:
    """What repeats torch's kernel of that name, into `result`. Empty if NumPy is not fit to."""
    tensors = [x for x in tree_leaves((arguments, result)) if isinstance(x, Tensor)]
    if not isinstance(result, Tensor) or not all(map(_suits, tensors)):
        return []
    out = result.numpy()
    match name.removesuffix("_"), arguments:
        case own, [x] if own in _UNARY:
            return [partial(_UNARY[own], x.numpy(), out)]
        case own, [x, y] if own in _BINARY:
            return _binary(_BINARY[own], x, y, result)
        case "relu", [x]:
            return _binary(np.maximum, x, 0, result)
        case "rsub", [x, y]:
            return _binary(np.subtract, y, x, result)
        case "pow", [x, int() | float() as exponent] if exponent == 2:
            return _binary(np.multiply, x, x, result)
        case "clamp", [x, low] if low is not None and x.dtype is result.dtype:
            return _binary(np.maximum, x, low, result)
        case "clamp", [x, low, high] if low is not None and high is not None and x.dtype is result.dtype:
            above, below = _binary(np.maximum, x, low, result), _binary(np.minimum, result, high, result)
            return above + below if above and below else []
        case "clone", [x]:
            return [partial(out.__setitem__, ..., x.numpy())]
        case "where", [mask, x, y] if x.dtype is y.dtype:
            return [partial(out.__setitem__, ..., y.numpy()), _masked_copy(out, x.numpy(), mask)]
        case "masked_fill", [_, mask, int() | float() as value] if name.endswith("_"):
            return [_masked_copy(out, np.array(value, out.dtype), mask)]
        case "cat", [parts, *axis] if all(x.dtype is result.dtype for x in parts):
            return [partial(np.concatenate, [x.numpy() for x in parts], *axis or [0], out)]
        case "mean", [x]:
            return _mean(x, result)
        case "mse_loss", [x, y] if x.shape == y.shape and x.is_contiguous() and y.is_contiguous():
            terms = torch.empty_like(x)
            squares = _binary(np.subtract, x, y, terms) + _binary(np.multiply, terms, terms, terms)
            return squares + _mean(terms, result)
    return []


def _suits(x: Tensor) -> bool:
    return x.dtype in _DTYPES and 0 < x.numel() <= _MOST_ELEMENTS


def _binary(function: np.ufunc, x: Any, y: Any, result: Tensor) -> list[Step]:
    """Both are first given the type that torch computes in, since NumPy has other rules for that."""
    dtype = torch.result_type(x, y)
    if result.dtype not in (dtype, torch.bool):
        return []
    steps = list[Step]()
    operands = []
    for value in (x, y):
        array = value.numpy() if isinstance(value, Tensor) else np.array(value)
        operands.append(own := array.astype(_DTYPES[dtype], copy=False))
        if own is not array and isinstance(value, Tensor):
            steps.append(partial(own.__setitem__, ..., array))
    return [*steps, partial(function, *operands, out=result.numpy())]


def _mean(x: Tensor, result: Tensor) -> list[Step]:
    """torch too divides a sum."""
    return [partial(torch.sum, x, None, out=result), *_binary(np.divide, result, x.numel(), result)]


def _masked_copy(out: np.ndarray, values: np.ndarray, mask: Tensor) -> Step:
    return partial(np.copyto, out, values, "no", mask.numpy())
