"""A State as JSON and safetensors. Nothing is pickled."""

from collections.abc import Callable, Container
from typing import Any

import numpy as np
import safetensors.numpy
import torch

from okulo.core.state import Chunk

Arrays = dict[str, np.ndarray]


def to_bytes(arrays: Arrays) -> bytes:
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()})


def from_bytes(data: bytes) -> Arrays:
    return safetensors.numpy.load(data)


def pack(state: Any, arrays: Arrays, store: Callable[[str, Chunk], str], path: str = "") -> Any:
    """`state` as JSON values. Its arrays go into `arrays`, and its chunks to `store`, which names them."""
    if isinstance(state, dict):
        return {key: pack(value, arrays, store, f"{path}/{key}") for key, value in state.items()}
    if isinstance(state, list | tuple):
        return [pack(value, arrays, store, f"{path}[{index}]") for index, value in enumerate(state)]
    if isinstance(state, Chunk):
        return {"$chunk": store(path, state), "key": state.key}
    if isinstance(state, torch.Tensor):
        arrays[path] = state.detach().cpu().numpy()
        return {"$tensor": path}
    if isinstance(state, np.ndarray):
        arrays[path] = state
        return {"$array": path}
    return state.item() if isinstance(state, np.generic) else state


def unpack(packed: Any, arrays: Arrays, fetch: Callable[[str], Arrays], lost: Container[str] = ()) -> Any:
    match packed:
        case {"$tensor": name}:
            return torch.from_numpy(arrays[name])
        case {"$array": name}:
            return arrays[name]
        case {"$chunk": name, "key": key}:
            return None if name in lost else Chunk(key, lambda: fetch(name))
        case dict():
            return {key: unpack(value, arrays, fetch, lost) for key, value in packed.items()}
        case list():
            return [unpack(value, arrays, fetch, lost) for value in packed]
    return packed
