"""What an agent does, as plain data that is saved with a policy."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from okulo.core.errors import UsageError

Path = tuple[str | int, ...]


@dataclass(frozen=True)
class ActionPart:
    """One array of a Dict or Tuple action."""

    path: Path
    shape: tuple[int, ...]
    dtype: str
    # Choices beside continuous parts: the agent gives a number for each option, and the largest wins.
    starts: tuple[int, ...] = ()
    counts: tuple[int, ...] = ()

    @property
    def width(self) -> int:
        return sum(self.counts) or math.prod(self.shape)

    def of(self, columns: np.ndarray) -> np.ndarray:
        """[N, width] -> [N, *shape]"""
        if self.counts:
            options = np.split(columns, np.cumsum(self.counts)[:-1], axis=1)
            columns = np.stack([x.argmax(1) for x in options], axis=1) + self.starts
        return columns.astype(self.dtype).reshape(len(columns), *self.shape)


@dataclass(frozen=True)
class Actions:
    """An action is `size` elements, each a choice among `low..high` or a number between the two.

    Agents work in a standard form, [N, size], where choices count from 0 and bounded numbers span -1..1.
    A number with one bound counts from the allowed value that is nearest to 0.
    """

    kind: Literal["discrete", "multi-discrete", "continuous"]
    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...]
    high: tuple[float, ...]
    is_centred: bool = field(default=True, compare=False)  # in format 1, such a number counts from 0
    parts: tuple[ActionPart, ...] = ()
    """Those of a Dict or Tuple. Agents and `Envs` see them joined into one vector."""

    @property
    def size(self) -> int:
        return len(self.low)

    @cached_property
    def counts(self) -> tuple[int, ...]:
        return tuple(int(high - low) + 1 for low, high in zip(self.low, self.high, strict=True))

    @property
    def standard_dtype(self) -> str:
        return "float32" if self.kind == "continuous" else "int64"

    @property
    def bounded(self) -> bool:
        return all(map(math.isfinite, self.low + self.high))

    def random(self, count: int, rng: np.random.Generator, mask: np.ndarray | None = None) -> np.ndarray:
        """Standard actions [count, size], uniformly among those that `mask` [count, options] allows."""
        if mask is not None:
            draws = np.where(mask, rng.random(mask.shape), -1)
            return np.stack([x.argmax(1) for x in np.split(draws, np.cumsum(self.counts)[:-1], axis=1)], 1)
        if self.kind == "continuous":
            return rng.uniform(-1, 1, (count, self.size)).astype(np.float32)
        return rng.integers(self.counts, size=(count, self.size))

    def checked_mask(self, given: Any, may_be_empty: bool = False) -> np.ndarray:
        """[options] bool, from one array or one for each element. An empty mask then allows everything."""
        is_split = isinstance(given, tuple | list) and any(np.ndim(x) for x in given)
        values = np.concatenate([np.ravel(x) for x in given]) if is_split else np.ravel(given)
        if len(values) != sum(self.counts):
            raise UsageError(
                f"The action mask has {len(values)} entries, and the env has {sum(self.counts)} actions"
            )
        mask = values.astype(bool)
        if values.dtype != bool and np.count_nonzero(values != mask):
            raise UsageError(
                "The action mask must hold only True (or 1) for legal and False (or 0) for illegal"
            )
        for start, end in itertools.pairwise(itertools.accumulate(self.counts, initial=0)):
            if not np.count_nonzero(mask[start:end]):
                if not may_be_empty:
                    raise UsageError("The action mask allows no action, although the episode goes on")
                mask[start:end] = True
        return mask

    def to_env(self, standard: np.ndarray) -> np.ndarray:
        """Standard actions [N, size] as the env takes them, [N, *shape]."""
        if self.kind == "continuous":
            low, high, centre, radius = self.ranges
            actions = np.minimum(np.maximum(centre + radius * standard, low), high)
        else:
            actions = standard + self.ranges[0] if any(self.low) else standard
        return actions.astype(self.dtype).reshape(len(standard), *self.shape)

    def nested(self, actions: np.ndarray, is_batch: bool = False) -> Any:
        """One result of `to_env`, or a batch of them, in the form that Gymnasium's space has."""
        if not self.parts:
            return np.array(actions) if is_batch or self.kind != "discrete" else int(actions)
        ends = np.cumsum([part.width for part in self.parts])[:-1]
        columns = np.split(actions if is_batch else actions[None], ends, axis=1)
        arrays = [part.of(x) for part, x in zip(self.parts, columns, strict=True)]
        return _nested([(p.path, x if is_batch else x[0]) for p, x in zip(self.parts, arrays, strict=True)])

    def numbers(self, actions: np.ndarray) -> np.ndarray:
        """Discrete actions [N] as the env takes them, counted from 0."""
        return (actions - int(self.low[0])).astype(np.int32)

    @cached_property
    def ranges(self) -> tuple[np.ndarray, ...]:
        """Each element's low, high, centre and radius."""
        low = np.array(self.low)
        high = np.array(self.high)
        finite = np.isfinite(low) & np.isfinite(high)
        start = np.where(finite, low, -1.0)
        end = np.where(finite, high, 1.0)
        centre = (start + end) / 2
        return low, high, centre.clip(low, high) if self.is_centred else centre, (end - start) / 2


def _nested(leaves: Sequence[tuple[Path, Any]]) -> Any:
    if not leaves[0][0]:
        return leaves[0][1]
    groups = itertools.groupby(leaves, lambda leaf: leaf[0][0])
    inner = {key: _nested([(path[1:], x) for path, x in group]) for key, group in groups}
    return tuple(inner.values()) if 0 in inner else inner
