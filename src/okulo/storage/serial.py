"""A State as JSON and safetensors. Nothing is pickled.

What JSON lacks is written as an object whose first key starts with `$`.
"""

import re
from collections import Counter, OrderedDict
from collections.abc import Callable, Container
from typing import Any

import numpy as np
import safetensors.numpy
import torch

from okulo.core.state import Chunk

Arrays = dict[str, np.ndarray]

_NUMPY_DTYPES = {"bool", "float16", "float32", "float64"}
_NUMPY_DTYPES |= {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
_TORCH_DTYPES = {str(x): x for x in vars(torch).values() if isinstance(x, torch.dtype)}
_PATH_SYNTAX = re.compile(r"[/\[{]")


def to_bytes(arrays: Arrays) -> bytes:
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()})


def from_bytes(data: bytes) -> Arrays:
    return safetensors.numpy.load(data)


def pack(state: Any, arrays: Arrays, store: Callable[[str, Chunk], str], path: str = "") -> Any:
    """`state` as JSON values. Its arrays go into `arrays`, and its chunks to `store`, which names them.

    A value that cannot be saved raises a TypeError that gives its path, such as `/trainer/queue[2]`.
    """
    if isinstance(state, np.generic):
        state = state.item()
    if state is None or isinstance(state, str | int | float):
        return state
    if isinstance(state, dict):
        return _pack_dict(state, arrays, store, path)
    if isinstance(state, list | tuple):
        items = [pack(value, arrays, store, f"{path}[{index}]") for index, value in enumerate(state)]
        return {"$tuple": items} if isinstance(state, tuple) else items
    if isinstance(state, Chunk):
        return {"$chunk": store(path, state), "key": state.key}
    if isinstance(state, torch.Tensor):
        return _pack_tensor(state, arrays, path)
    if not isinstance(state, np.ndarray):
        raise _unsavable(path, f"is of type {type(state).__name__}")
    if state.dtype.name not in _NUMPY_DTYPES:
        raise _unsavable(path, f"is an array of dtype {state.dtype}")
    arrays[path] = state
    return {"$array": path}


def _pack_dict(state: dict[Any, Any], arrays: Arrays, store: Callable[[str, Chunk], str], path: str) -> Any:
    values = {}
    for key, value in state.items():
        if not _is_key(key):
            raise _unsavable(path, f"has a key of type {type(key).__name__}")
        # Paths name the arrays, so {"a/b": x} must differ from {"a": {"b": x}}, and 1 from "1".
        step = f"/{key}" if isinstance(key, str) and not _PATH_SYNTAX.search(key) else f"{{{key!r}}}"
        values[key] = pack(value, arrays, store, path + step)
    packed: Any = values
    if not all(isinstance(key, str) and not key.startswith("$") for key in values):
        packed = {"$items": [[pack(key, arrays, store), value] for key, value in values.items()]}
    if isinstance(state, OrderedDict):  # a module's state, which carries the versions of its layers
        versions = pack(getattr(state, "_metadata", None), arrays, store, f"{path}{{metadata}}")
        return {"$ordered": packed, "metadata": versions}
    return {"$counter": packed} if isinstance(state, Counter) else packed  # MultiStepLR has one


def _pack_tensor(tensor: torch.Tensor, arrays: Arrays, path: str) -> dict[str, str]:
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested or tensor.is_meta:
        raise _unsavable(path, "is a sparse, quantized, nested or meta tensor")
    if torch.nn.parameter.is_lazy(tensor):
        raise _unsavable(path, "is a lazy tensor that is not initialised yet")
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    if str(tensor.dtype).removeprefix("torch.") in _NUMPY_DTYPES:
        arrays[path] = tensor.numpy()
        return {"$tensor": path}
    # Such as bfloat16, which NumPy lacks. A new last axis holds each element's bytes.
    arrays[path] = tensor.unsqueeze(-1).view(torch.uint8).numpy()
    return {"$tensor": path, "dtype": str(tensor.dtype)}


def _is_key(key: Any) -> bool:
    if isinstance(key, tuple):
        return all(map(_is_key, key))
    return key is None or isinstance(key, str | int | float | np.integer | np.floating | np.bool_)


def _unsavable(path: str, problem: str) -> TypeError:
    return TypeError(f"{path or 'the state'} {problem}, which a checkpoint cannot hold")


def unpack(packed: Any, arrays: Arrays, fetch: Callable[[str], Arrays], lost: Container[str] = ()) -> Any:
    """The state that `pack` was given. A chunk named in `lost` becomes None."""

    def read(part: Any) -> Any:
        match part:
            case {"$tensor": name, "dtype": dtype}:
                data = torch.from_numpy(arrays[name])
                return data.flatten().view(_TORCH_DTYPES[dtype]).view(data.shape[:-1])
            case {"$tensor": name}:
                return torch.from_numpy(arrays[name])
            case {"$array": name}:
                return arrays[name]
            case {"$chunk": name, "key": key}:
                return None if name in lost else Chunk(key, lambda: fetch(name))
            case {"$tuple": items}:
                return tuple(read(items))
            case {"$items": pairs}:
                return dict(read(pairs))
            case {"$counter": counts}:
                return Counter(read(counts))
            case {"$ordered": items, "metadata": versions}:
                ordered = OrderedDict(read(items))
                if versions is not None:
                    vars(ordered)["_metadata"] = read(versions)
                return ordered
            case dict():
                return {key: read(value) for key, value in part.items()}
            case list():
                return [read(value) for value in part]
        return part

    return read(packed)
