"""Read Gymnasium's spaces."""

import functools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from okulo.core.actions import ActionPart, Actions
from okulo.core.errors import UsageError
from okulo.core.spaces import Part, Spaces

_SMALLEST_IMAGE = 5
_SMALLEST_FLOAT_PLANE = 16
_NO_BOUND = 1e30  # envs often write "no bound" as the largest float
_MOST_INTEGERS = 1024


class Sentence(spaces.MultiDiscrete):
    """Text of a known vocabulary, which an agent sees as the numbers of its words."""

    def __init__(self, words: Sequence[str], length: int) -> None:
        super().__init__([len(words) + 2] * length)
        self.words = tuple(words)


def describe(observation_space: Space[Any], action_space: Space[Any], centres_actions: bool = True) -> Spaces:
    found = list(_parts(observation_space, ()))
    parts = {"/".join(map(str, part.path)) or "observation": part for part in found}
    if not found or len(parts) < len(found):
        raise UsageError(f"Observations of {observation_space} are empty, or two parts share a name.")
    return Spaces(parts, replace(_actions(action_space), is_centred=centres_actions))


def bounds_of(observation_space: Space[Any], described: Spaces) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Those of each Box that its part's type could pass, widened by a rounding error."""
    bounds = {}
    for name, part in described.parts.items():
        if part.kind == "mask":
            continue
        space: Any = functools.reduce(operator.getitem, part.path, observation_space)  # type: ignore[arg-type]
        if isinstance(space, spaces.Box):
            low = space.low.astype(float)
            high = space.high.astype(float)
            least, most = (0, 255) if part.dtype == "uint8" else (-_NO_BOUND, _NO_BOUND)
            if low.max() > least or high.min() < most:
                with np.errstate(all="ignore"):
                    bounds[name] = low - 1e-6 * abs(low), high + 1e-6 * abs(high)
    return bounds


def _parts(space: Space[Any], path: tuple[str | int, ...]) -> Iterator[Part]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, inner in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _parts(inner, (*path, key))
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        starts, counts = _choices(space)
        words = space.words if isinstance(space, Sentence) else ()
        yield Part("categories", space.shape or (), "int64", path, counts=counts, starts=starts, words=words)
    elif isinstance(space, spaces.Box) and (channels_last := _image_layout(space)) is not None:
        brightest = float(space.high.max())
        dtype = "uint8" if space.dtype in (np.uint8, np.bool_) else "float32"
        scale = brightest if 0 < brightest <= 65535 else 1.0
        yield Part("image", space.shape, dtype, path, channels_last=channels_last, scale=scale)
    elif isinstance(space, spaces.Box | spaces.MultiBinary):
        is_bytes = isinstance(space, spaces.Box) and space.dtype == np.uint8
        scale = max(float(space.high.max()), 1.0) if is_bytes else 1.0  # type: ignore[union-attr]
        yield Part("vector", space.shape, "uint8" if is_bytes else "float32", path, scale=scale)
    else:
        where = f" (at {'/'.join(map(str, path))})" if path else ""
        raise UsageError(
            f"Observations of {type(space).__name__}{where} are not supported. Use Box, Discrete, "
            "MultiDiscrete, MultiBinary, Dict or Tuple, or remove that part with a wrapper."
        )


def _image_layout(space: spaces.Box) -> bool | None:
    """Whether an image's channels come last; None if the Box is no image."""
    shape = space.shape
    if len(shape) == 2:
        is_plane = space.low.min() == 0 and space.high.max() in (1, 255)
        smallest = _SMALLEST_IMAGE if space.dtype == np.uint8 else _SMALLEST_FLOAT_PLANE
        return False if (is_plane or space.dtype == np.uint8) and min(shape) >= smallest else None
    if len(shape) not in (3, 4):  # 4: frames that a wrapper has stacked
        return None
    front, middle, back = shape[-3:]
    # Two equal sides are the picture; otherwise the channels are the smaller end.
    channels_last = front == middle if (front == middle) != (middle == back) else back <= front
    sides = (front, middle) if channels_last else (middle, back)
    return channels_last if min(sides) >= _SMALLEST_IMAGE else None


def _choices(space: spaces.Discrete[Any] | spaces.MultiDiscrete) -> tuple[tuple[int, ...], tuple[int, ...]]:
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return tuple(np.ravel(space.start).tolist()), tuple(np.ravel(counts).tolist())


def _joined(space: Space[Any]) -> Actions:
    leaves = dict(_leaves(space, ()))
    is_continuous = any(x.kind == "continuous" for x in leaves.values())
    parts = []
    low: list[float] = []
    high: list[float] = []
    for path, leaf in leaves.items():
        part = ActionPart(path, leaf.shape, leaf.dtype)
        if is_continuous and leaf.kind != "continuous":
            part = replace(part, starts=tuple(map(int, leaf.low)), counts=leaf.counts)
        parts.append(part)
        low += [-1.0] * part.width if part.counts else leaf.low
        high += [1.0] * part.width if part.counts else leaf.high
    bounds = tuple(low), tuple(high)
    if is_continuous:
        return Actions("continuous", (len(low),), "float64", *bounds, parts=tuple(parts))
    return Actions("multi-discrete", (len(low),), "int64", *bounds, parts=tuple(parts))


def _leaves(
    space: Space[Any], path: tuple[str | int, ...]
) -> Iterator[tuple[tuple[str | int, ...], Actions]]:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield path, _actions(space)
        return
    if not len(space) or (isinstance(space, spaces.Dict) and not all(isinstance(x, str) for x in space)):
        raise UsageError(f"Actions of {space} are not supported: it is empty, or a key is not text.")
    for key, inner in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
        yield from _leaves(inner, (*path, key))


def _integers(space: spaces.Box) -> Actions:
    low, high = (tuple(map(int, x.ravel())) for x in (space.low, space.high))
    actions = Actions("multi-discrete", space.shape, str(space.dtype), low, high)
    if max(actions.counts) > _MOST_INTEGERS:
        raise UsageError(
            f"Actions of {space} are not supported: an integer may take at most {_MOST_INTEGERS} values. "
            "Use a Box of floats, and round them in the env."
        )
    return actions


def _actions(space: Space[Any]) -> Actions:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return _joined(space)
    shape = space.shape or ()
    dtype = str(space.dtype)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        low, counts = _choices(space)
        high = tuple(start + count - 1 for start, count in zip(low, counts, strict=True))
        return Actions(
            "discrete" if isinstance(space, spaces.Discrete) else "multi-discrete", shape, dtype, low, high
        )
    if isinstance(space, spaces.MultiBinary):
        size = int(np.prod(shape))
        return Actions("multi-discrete", shape, dtype, (0,) * size, (1,) * size)
    if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
        lows, highs = (
            np.where(abs(x) < _NO_BOUND, x, np.copysign(np.inf, x))
            for x in (space.low.astype(float), space.high.astype(float))
        )
        return Actions(
            "continuous", shape, dtype, tuple(lows.ravel().tolist()), tuple(highs.ravel().tolist())
        )
    if isinstance(space, spaces.Box):
        return _integers(space)
    raise UsageError(
        f"Actions of {space} are not supported. Use Discrete, MultiDiscrete, MultiBinary, Box, Dict or Tuple."
    )
