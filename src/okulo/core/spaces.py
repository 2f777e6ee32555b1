"""What an agent observes and does, as plain data that is saved with a policy."""

import math
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from okulo.core.actions import ActionPart, Actions
from okulo.core.errors import UsageError

Observations = dict[str, np.ndarray]
"""A batch of observations: one array [N, ...] for each part."""
ACHIEVED_GOAL = "achieved_goal"
DESIRED_GOAL = "desired_goal"
MASK = "action_mask"
"""The name of the part that says which actions are legal."""
SMALLEST_SCREEN = 64
"""The shorter side from which an image suits the Atari CNN."""
_FEW_NUMBERS = 64


@dataclass(frozen=True)
class Part:
    """One array of an observation. A Dict or Tuple observation has several; any other has one."""

    kind: Literal["vector", "image", "categories", "mask"]
    shape: tuple[int, ...]
    dtype: str
    path: tuple[str | int, ...] = ()  # keys and indices that lead to it in the env's own observation
    stack: int = 1  # above 1, arrays are [N, stack, *shape], oldest first
    channels_last: bool = False  # images
    scale: float = 1.0  # images and byte vectors: the largest value, which networks see as 1
    from_screen: bool = field(default=False, compare=False)  # images: shrunk from a colour screen
    counts: tuple[int, ...] = ()  # categories: how many values each element has
    starts: tuple[int, ...] = ()  # categories: each element's lowest value
    words: tuple[str, ...] = ()  # categories: the vocabulary, if the env gives a sentence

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
        return self._numbered(observation) if self.words else np.asarray(observation)

    def _numbered(self, text: str | list[str]) -> np.ndarray:
        """0 is padding, 1 an unknown word, and the vocabulary follows."""
        if not isinstance(text, str):
            return np.stack([self._numbered(x) for x in text])
        numbers = [self.words.index(x) + 2 if x in self.words else 1 for x in re.findall(r"\w+|,", text)]
        return np.array((numbers + [0] * self.shape[0])[: self.shape[0]])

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
            if is_finite(batch):
                return None
            fine = np.isfinite(batch)
            problem = "NaN or infinity"
        else:
            return None
        return None if np.count_nonzero(fine) == fine.size else (int(np.argwhere(~fine)[0, 0]), problem)


def is_finite(array: np.ndarray) -> bool:
    """Python adds a few numbers sooner than NumPy starts."""
    is_surely = array.size <= _FEW_NUMBERS and math.isfinite(sum(array.ravel().tolist()))
    return is_surely or np.count_nonzero(np.isfinite(array)) == array.size


class Normalizer(NamedTuple):
    """What Gymnasium's NormalizeObservation, frozen, and a clipping after it do to an observation."""

    mean: np.ndarray
    deviation: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def apply(self, observation: np.ndarray) -> np.ndarray:
        return np.asarray((observation - self.mean) / self.deviation, np.float32).clip(self.low, self.high)


@dataclass(frozen=True)
class Points(Part):
    """A vector whose rows each begin with a place (y, x) in an image, from -1 to 1."""

    sides: tuple[int, ...] = ()  # that image's height and width


@dataclass(frozen=True)
class Spaces:
    parts: dict[str, Part]
    actions: Actions
    propositions: tuple[str, ...] = ()
    """What an instruction can speak of, for the methods that follow one."""

    @property
    def has_images(self) -> bool:
        return any(part.kind == "image" for part in self.parts.values())

    @property
    def has_goals(self) -> bool:
        goals = [self.parts.get(name) for name in (ACHIEVED_GOAL, DESIRED_GOAL)]
        return None not in goals and len({(x.kind, x.shape, x.dtype) for x in goals if x}) == 1

    @property
    def is_masked(self) -> bool:
        return MASK in self.parts and self.parts[MASK].kind == "mask"

    def mask_in(self, observations: Mapping[str, Any]) -> Any:
        """[N, options] bool: the actions that are legal now. None if the run has no mask."""
        if not self.is_masked:
            return None
        return observations[MASK] if self.parts[MASK].stack == 1 else observations[MASK][:, -1]

    def random_actions(self, observations: Observations, rng: np.random.Generator) -> np.ndarray:
        """Standard actions, uniformly among the legal ones."""
        return self.actions.random(len(next(iter(observations.values()))), rng, self.mask_in(observations))

    def stacked(self, size: int) -> "Spaces":
        return replace(self, parts={name: replace(part, stack=size) for name, part in self.parts.items()})

    def __str__(self) -> str:
        parts = ", ".join(
            f"{name} ({part.dtype} {part.kind} {list(part.counts[:8] or part.stacked_shape)})"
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
        nested = {"parts": [ActionPart(**frozen(part)) for part in data["actions"].get("parts", ())]}
        actions = Actions(**frozen({"is_centred": False} | data["actions"] | bounds | nested))
        return cls(parts, actions, tuple(data.get("propositions", ())))
