"""Real steps, as a model learns from them."""

import functools
import zlib
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from okulo.core.state import Chunk
from okulo.methods.simple.actions import is_none

_HELD_OUT = 11  # one step in so many


class Rows(NamedTuple):
    """Rollouts, one after another. A row is a frame, and the step that led to it.

    Each rollout begins with the whole stack from which its first step was taken, in rows that are no steps.
    So no window can reach into another rollout. An episode opens with one frame repeated.
    """

    cells: np.ndarray
    actions: np.ndarray
    """As `actions.stored` gives them. An episode's opening stack has none."""
    rewards: np.ndarray
    """As the agent learns from them."""
    raw_rewards: np.ndarray
    terminated: np.ndarray
    is_step: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def of_stacks(cls, cells: np.ndarray, actions: np.ndarray) -> Self:
        """The rows that begin rollouts, from [N, stack, ...]."""
        cells, actions = (x.reshape(-1, *x.shape[2:]) for x in (cells, actions))
        zeros = np.zeros(len(cells), np.float32)
        never = np.zeros(len(cells), bool)
        return cls(cells, actions, zeros, zeros, never, never)

    def take(self, which: np.ndarray | slice) -> Self:
        return type(self)(*(column[which] for column in self))

    def split(self, stack: int) -> tuple[Self, Self]:
        """The steps to learn from, and the last eleventh. A rollout is cut if need be."""
        steps = np.flatnonzero(self.is_step)
        cut = steps[-max(1, len(steps) // _HELD_OUT)]
        context = self.take(slice(cut - stack, cut))
        opening = self.of_stacks(context.cells[None], context.actions[None])
        end = cut if self.is_step[cut - 1] else cut - stack
        return self.take(slice(end)), self.joined([opening, self.take(slice(cut, None))])

    def as_chunk(self, name: str) -> Chunk:
        arrays = self._asdict() | {"shape": np.array(self.cells.shape)}
        arrays["cells"] = np.frombuffer(zlib.compress(np.ascontiguousarray(self.cells).data, 1), np.uint8)
        return sealed(name, arrays)

    @classmethod
    def from_chunk(cls, chunk: Chunk) -> Self:
        arrays = dict(chunk.read())
        cells = np.frombuffer(zlib.decompress(arrays["cells"].data), np.uint8).reshape(arrays.pop("shape"))
        return cls(**arrays | {"cells": cells})


def sealed(name: str, arrays: dict[str, np.ndarray]) -> Chunk:
    """Its key ends in a checksum, because a run that takes over another's state gets other rounds."""
    checksum = functools.reduce(lambda crc, x: zlib.crc32(x.tobytes(), crc), arrays.values(), 0)
    return Chunk(f"{name}-{checksum:08x}", lambda: arrays)


class Windows(NamedTuple):
    """Stacks, and up to T steps after each. Past a rollout's end, the steps are not `real`."""

    stacks: np.ndarray
    """[B, stack, H, W, depth]"""
    history: np.ndarray
    """[B, stack]: the actions that led to those frames."""
    steps: Rows
    """Each column is [B, T, ...]."""
    real: np.ndarray
    """[B, T]"""


class Experience:
    """Draws windows from rows. A start is the newest row of a stack from which a step was taken."""

    def __init__(self, rows: Rows, stack: int) -> None:
        self.rows = rows
        self.stack = stack
        self.starts = np.flatnonzero(rows.is_step) - 1
        self.openings = self.starts[is_none(rows.actions[self.starts])]
        numbers = np.arange(len(rows.is_step))
        breaks = np.flatnonzero(np.append(~rows.is_step, True))
        self.ahead = breaks[breaks.searchsorted(numbers, "right")] - numbers - 1
        """How many steps follow each row in its rollout."""

    def stacks(self, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        before = starts[:, None] + np.arange(1 - self.stack, 1)
        return self.rows.cells[before], self.rows.actions[before]

    def windows(self, starts: np.ndarray, length: int) -> Windows:
        offsets = np.arange(1, length + 1)
        ahead = self.ahead[starts, None]
        steps = self.rows.take(starts[:, None] + np.minimum(offsets, ahead))
        return Windows(*self.stacks(starts), steps, offsets <= ahead)

    def before(self, starts: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The starts so many steps earlier, or the first of their rollouts."""
        for back in range(steps.max(initial=0)):
            starts = starts - ((steps > back) & self.rows.is_step[starts])
        return starts


def pushed(stacks: np.ndarray, newest: np.ndarray) -> np.ndarray:
    """New stacks, [N, stack, ...], that have dropped their oldest entry."""
    return np.concatenate([stacks[:, 1:], newest[:, None]], axis=1, dtype=stacks.dtype)
