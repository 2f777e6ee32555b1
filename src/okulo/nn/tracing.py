"""What compiling and capturing share: a function's arguments, taken apart and put together again.

Both trace a function once to a flat list of operations. So the function must keep to these rules.

- Its arguments and result are nests of tuples and dicts. Tensors and floats may differ from call to call. Any
  other value, and any new shape, is traced apart.
- From a random stream among its arguments, it draws only `normal` noise.
- It may read and change, in place, tensors that it holds. Whatever else it reads stays as it was at the first
  call.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from torch import Tensor


class Call:
    """The arguments of one call."""

    def __init__(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self._nest = arguments, keywords
        self.values: list[Tensor | float] = []
        self.rng: np.random.Generator | None = None
        key: list[Any] = [*keywords]
        for leaf in leaves(self._nest, []):
            if isinstance(leaf, Tensor):
                self.values.append(leaf)
                key += leaf.shape, leaf.dtype
            elif isinstance(leaf, float):
                self.values.append(leaf)
                key.append(float)
            elif isinstance(leaf, np.random.Generator):
                self.rng = leaf
            else:
                key.append(leaf)
        self.key = tuple(key)
        """Calls with the same key have the same trace."""

    def apply(self, function: Callable[..., Any], tensors: Iterable[Tensor], noise: "Noise") -> Any:
        """Call it with those tensors for the values, and `noise` for the random stream."""
        rest = iter(tensors)

        def stand_in(leaf: Any) -> Any:
            if isinstance(leaf, np.random.Generator):
                return noise
            return next(rest) if isinstance(leaf, Tensor | float) else leaf

        arguments, keywords = mapped(self._nest, stand_in)
        return function(*arguments, **keywords)


class Noise:
    """Stands in for a random stream, and keeps what is drawn. Without a stream it gives zeros."""

    def __init__(self, rng: np.random.Generator | None = None) -> None:
        self._rng = rng
        self.drawn: list[np.ndarray] = []

    def standard_normal(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        self.drawn.append(self._rng.standard_normal(shape, dtype) if self._rng else np.zeros(shape, dtype))
        return self.drawn[-1]


def leaves(nest: dict[str, Any] | tuple[Any, ...], found: list[Any]) -> list[Any]:
    for part in nest.values() if isinstance(nest, dict) else nest:
        if isinstance(part, (dict, tuple)):
            leaves(part, found)
        else:
            found.append(part)
    return found


def mapped(nest: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(nest, dict):
        return {name: mapped(part, change) for name, part in nest.items()}
    if isinstance(nest, tuple):
        return tuple.__new__(type(nest), [mapped(part, change) for part in nest])
    return change(nest)
