"""What an agent observes and does, as plain data that is saved with a policy."""

import math
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from okulo.core.errors import UsageError

Observations = dict[str, np.ndarray]
"""A batch of observations: one array [N, ...] for each part."""


@dataclass(frozen=True)
class Part:
    """One array of an observation. A Dict or Tuple observation has several; any other has one."""

    kind: Literal["vector", "image", "categories"]
    shape: tuple[int, ...]
    dtype: str
    path: tuple[str | int, ...] = ()  # keys and indices that lead to it in the env's own observation
    stack: int = 1  # above 1, arrays are [N, stack, *shape], oldest first
    channels_last: bool = False  # images
    scale: float = 1.0  # images and byte vectors: the largest value, which networks see as 1
    from_screen: bool = field(default=False, compare=False)  # images: shrunk from a colour screen
    counts: tuple[int, ...] = ()  # categories: how many values each element has
    starts: tuple[int, ...] = ()  # categories: each element's lowest value

    @property
    def stacked_shape(self) -> tuple[int, ...]:
        return self.shape if self.stack == 1 else (self.stack, *self.shape)

    @property
    def frame_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def plane_shape(self) -> tuple[int, ...]:
        """An image's height, width and channels."""
        last = (1, *self.shape)[-3:]
        return last if self.channels_last else (*last[1:], last[0])

    def planes(self, batch: np.ndarray) -> np.ndarray:
        """A view of a batch of images as [N, frames, H, W, channels], whatever their own layout."""
        if self.channels_last:
            return batch.reshape(len(batch), -1, *self.shape[-3:])
        return np.moveaxis(batch.reshape(len(batch), -1, *(1, *self.shape)[-3:]), 2, -1)

    def pictures(self, batch: np.ndarray) -> np.ndarray:
        """The newest frames of a batch of images as bytes: [N, H, W, 3] of RGB or RGBA, else [N, H, W, 1]."""
        newest = self.planes(batch)[:, -1]
        is_colour = newest.shape[-1] == 3 or (newest.shape[-1] == 4 and self.channels_last)
        newest = newest[..., :3] if is_colour else newest[..., -1:]
        if (self.dtype, self.scale) == ("uint8", 255):
            return newest
        return np.rint(newest * (255 / self.scale)).clip(0, 255).astype(np.uint8)

    @cached_property
    def _numpy_dtype(self) -> np.dtype[Any]:
        return np.dtype(self.dtype)

    def pick(self, observation: Any) -> np.ndarray:
        """This part of an observation in the env's own form."""
        for key in self.path:
            observation = observation[key]
        return np.asarray(observation)

    def cast(self, array: np.ndarray, name: str) -> np.ndarray:
        """A copy of `array` in this part's dtype; envs reuse their arrays."""
        if self.dtype == "float32" or array.dtype == self._numpy_dtype:
            return array.astype(self._numpy_dtype, order="C")
        with np.errstate(invalid="ignore"):
            whole = array.astype(self.dtype, order="C")
        if not np.array_equal(whole, array):
            raise UsageError(
                f"{name} holds NaN, fractions or other values that do not fit its {self.dtype} space"
            )
        return whole

    def problem_with(self, batch: np.ndarray) -> tuple[int, str] | None:
        """The first row of `batch` that a network cannot take, and why."""
        if self.kind == "categories":
            offset = batch.reshape(len(batch), -1, len(self.counts)) - self.starts
            fine = (offset >= 0) & (offset < self.counts)
            problem = "a value outside its space"
        elif batch.dtype.kind == "f":
            fine = np.isfinite(batch)
            problem = "NaN or infinity"
        else:
            return None
        return None if np.count_nonzero(fine) == fine.size else (int(np.argwhere(~fine)[0, 0]), problem)


class Normalizer(NamedTuple):
    """What Gymnasium's NormalizeObservation, frozen, and a clipping after it do to an observation."""

    mean: np.ndarray
    deviation: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def apply(self, observation: np.ndarray) -> np.ndarray:
        return np.asarray((observation - self.mean) / self.deviation, np.float32).clip(self.low, self.high)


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

    @property
    def size(self) -> int:
        return len(self.low)

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(int(high - low) + 1 for low, high in zip(self.low, self.high, strict=True))

    @property
    def standard_dtype(self) -> str:
        return "float32" if self.kind == "continuous" else "int64"

    @property
    def bounded(self) -> bool:
        return all(map(math.isfinite, self.low + self.high))

    def random(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Standard actions [count, size], uniformly."""
        if self.kind == "continuous":
            return rng.uniform(-1, 1, (count, self.size)).astype(np.float32)
        return rng.integers(self.counts, size=(count, self.size))

    def to_env(self, standard: np.ndarray) -> np.ndarray:
        """Standard actions [N, size] as the env takes them, [N, *shape]."""
        if self.kind == "continuous":
            low, high, centre, radius = self.ranges
            actions = np.minimum(np.maximum(centre + radius * standard, low), high)
        else:
            actions = standard + self.ranges[0] if any(self.low) else standard
        return actions.astype(self.dtype).reshape(len(standard), *self.shape)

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


@dataclass(frozen=True)
class Spaces:
    parts: dict[str, Part]
    actions: Actions
    propositions: tuple[str, ...] = ()
    """What an instruction can speak of, for the methods that follow one."""

    @property
    def has_images(self) -> bool:
        return any(part.kind == "image" for part in self.parts.values())

    def stacked(self, size: int) -> "Spaces":
        return replace(self, parts={name: replace(part, stack=size) for name, part in self.parts.items()})

    def __str__(self) -> str:
        parts = ", ".join(
            f"{name} ({part.dtype} {part.kind} {list(part.counts or part.stacked_shape)})"
            for name, part in self.parts.items()
        )
        low, high = (" ".join(f"{x:g}" for x in bound[:8]) for bound in (self.actions.low, self.actions.high))
        about = f", with the propositions {' '.join(self.propositions)}" if self.propositions else ""
        return f"{parts} and {self.actions.kind} actions from {low} to {high}{about}"

    def to_json(self) -> dict[str, Any]:
        data = asdict(self)
        for bound in ("low", "high"):  # JSON has no infinity
            data["actions"][bound] = [x if math.isfinite(x) else str(x) for x in data["actions"][bound]]
        return data

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        def frozen(fields: dict[str, Any]) -> dict[str, Any]:
            return {key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()}

        bounds = {bound: [float(x) for x in data["actions"][bound]] for bound in ("low", "high")}
        parts = {name: Part(**frozen(part)) for name, part in data["parts"].items()}
        actions = Actions(**frozen({"is_centred": False} | data["actions"] | bounds))
        return cls(parts, actions, tuple(data.get("propositions", ())))
