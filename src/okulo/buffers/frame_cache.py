"""A replay buffer's frames, kept on a GPU too, so that only indices travel there for a batch."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from okulo.buffers.ring import Ring
from okulo.core.policy import to_device

_SHARE_OF_FREE_MEMORY = 0.5
_ROWS_AT_ONCE = 4096


class DeviceFrameCache:
    def __init__(self, ring: Ring, names: list[str], device: torch.device) -> None:
        self._ring = ring
        self._device = device
        self.copied = 0
        self._columns = {x: torch.empty_like(torch.from_numpy(ring.columns[x]), device=device) for x in names}

    @classmethod
    def if_it_fits(cls, ring: Ring, names: list[str], device: torch.device, share: float) -> Self | None:
        """Processes that start together all see the same memory as free, so each keeps to its `share`."""
        free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0
        needed = sum(ring.columns[name].nbytes for name in names)
        return cls(ring, names, device) if needed < _SHARE_OF_FREE_MEMORY * share * free else None

    def take(self, name: str, slots: np.ndarray) -> Tensor:
        ring = self._ring
        self.copied = max(self.copied, ring.count - ring.size)
        while self.copied < ring.count:
            start = self.copied % ring.size
            rows = slice(start, start + min(ring.count - self.copied, ring.size - start, _ROWS_AT_ONCE))
            for own, column in self._columns.items():
                column[rows] = to_device(ring.columns[own][rows], self._device)
            self.copied += rows.stop - start
        return self._columns[name][to_device(np.ascontiguousarray(slots), self._device)]
