"""Sampling in proportion to priority (Schaul et al., 2016)."""

import numpy as np

from okulo.core.state import State

_FAN_OUT = 32  # a wide tree is shallow, and NumPy pays by the level
_LEAST_ERROR = 1e-6


class Priorities:
    """A sum tree over slots, where P(slot) is proportional to (|error| + a little)^alpha."""

    def __init__(self, size: int, alpha: float) -> None:
        self._alpha = alpha
        self._highest = 1.0
        self._levels: list[np.ndarray] = []  # leaves first; row i of a level sums to entry i of the next
        while not self._levels or size > 1:
            size = -(-size // _FAN_OUT)
            self._levels.append(np.zeros((size, _FAN_OUT)))
        self._leaves = self._levels[0].reshape(-1)

    def admit(self, slots: np.ndarray, retired: np.ndarray) -> None:
        """Give new transitions the highest priority so far, and those that have grown too old none."""
        self._leaves[retired] = 0
        self._leaves[slots] = self._highest
        self._sum_up(np.concatenate([retired, slots]))

    def update(self, slots: np.ndarray, errors: np.ndarray) -> None:
        priorities = (np.abs(errors.astype(np.float64)) + _LEAST_ERROR) ** self._alpha
        priorities[~np.isfinite(priorities)] = self._highest  # the run stops at a NaN loss, and says so
        self._leaves[slots] = priorities
        self._highest = max(self._highest, float(priorities.max()))
        self._sum_up(slots)

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """One slot from each of `count` equal shares of the total priority."""
        mass = (np.arange(count) + rng.random(count)) * (self._levels[-1].sum() / count)
        nodes = np.zeros(count, np.int64)
        rows = np.arange(count)
        for level in reversed(self._levels):
            children = level[nodes]
            ends = children.cumsum(1)
            mass = np.clip(mass, 0, np.nextafter(ends[:, -1], 0))  # rounding must not reach an empty slot
            child = (ends <= mass[:, None]).sum(1)
            mass -= ends[rows, child] - children[rows, child]
            nodes = nodes * _FAN_OUT + child
        return nodes

    def weights(self, slots: np.ndarray, beta: float) -> np.ndarray:
        """(N P)^-beta over its largest in the batch. The largest in the buffer would shrink every step."""
        priorities = self._leaves[slots]
        return ((priorities.min() / priorities) ** beta).astype(np.float32)

    def state_dict(self) -> State:
        return {"leaves": self._leaves, "highest": self._highest}

    def load_state_dict(self, state: State) -> None:
        self._leaves[:] = state["leaves"]
        self._highest = state["highest"]
        self._sum_up(np.arange(0, len(self._leaves), _FAN_OUT))

    def _sum_up(self, nodes: np.ndarray) -> None:
        """Sums are made afresh and never adjusted, so they do not drift and follow from the leaves alone."""
        for level, above in zip(self._levels, self._levels[1:], strict=False):
            nodes = nodes // _FAN_OUT
            above.reshape(-1)[nodes] = level[nodes].sum(1)
