"""The few values that a model predicts among: colours, or rewards."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_VALUES_AT_ONCE = 1 << 14


class Palette(nn.Module):
    """It grows as values are met, and an entry never moves, so whatever was encoded stays valid."""

    entries: Tensor
    count: Tensor

    def __init__(self, room: int, width: int) -> None:
        super().__init__()
        self.room = room
        self.register_buffer("entries", torch.zeros(room, width))
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        self.size = 0
        self.known: np.ndarray = np.zeros((1, width), np.float32)
        """[entries, width]. Before it has met any value, it answers with 0."""

    def _read_back(self) -> None:
        """NumPy asks for them at every step, and a GPU would have to be waited for."""
        self.size = int(self.count)
        self.known = self.entries[: max(1, self.size)].cpu().numpy().copy()

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        super()._load_from_state_dict(*arguments, **options)
        self._read_back()

    def nearest(self, values: np.ndarray) -> np.ndarray:
        """The number of the entry for each of `values` [N, width]."""
        pieces = np.array_split(values, 1 + len(values) // _VALUES_AT_ONCE)
        return np.concatenate([_distances(piece, self.known).argmin(1) for piece in pieces])

    def admit(self, values: np.ndarray, least: float, most: float) -> None:
        """Take in those of `values` [N, width] that are far enough from all entries, the farthest first.

        Far enough is `least` until half of the room is taken, and then rises to `most`, so that a gradient
        cannot take the room that a rare object will need.
        """
        values = np.unique(values.astype(np.float32), axis=0)
        count = self.size
        gaps = _distances(values, self.known[:count]).min(1, initial=np.inf)
        while count < self.room and gaps.max(initial=0) > max(least, most * (2 * count / self.room - 1)):
            chosen = values[gaps.argmax()]
            self.entries[count] = torch.from_numpy(chosen)
            count = count + 1
            gaps = np.minimum(gaps, _distances(values, chosen[None])[:, 0])
        if count > self.size:
            self.count.fill_(count)
            self._read_back()


def _distances(values: np.ndarray, entries: np.ndarray) -> np.ndarray:
    return np.linalg.norm(values[:, None].astype(np.float32) - entries, axis=2)
