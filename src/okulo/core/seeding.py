"""Independent random streams from one seed."""

import copy
import hashlib
from typing import Any

import numpy as np


def derive(seed: int, *purpose: str | int) -> int:
    """A 63-bit seed for one purpose.

    Hashing keeps the streams of neighbouring seeds apart. With `seed + index`, env 1 of seed 0 would
    replay env 0 of seed 1.
    """
    digest = hashlib.blake2b("/".join(map(str, (seed, *purpose))).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def stream(seed: int, *purpose: str | int) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(derive(seed, *purpose)))


def reseeded(state: Any, seed: int) -> Any:
    """A saved state in which every stream is a new one."""
    if isinstance(state, dict) and "bit_generator" in state:
        return stream(seed).bit_generator.state
    if isinstance(state, dict):
        changed = copy.copy(state)  # a module's state has attributes too
        for key, value in state.items():
            changed[key] = reseeded(value, derive(seed, key))
        return changed
    if isinstance(state, list | tuple):
        return type(state)(reseeded(value, derive(seed, index)) for index, value in enumerate(state))
    return state
