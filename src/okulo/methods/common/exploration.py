"""Exploration that has a state: one for discrete actions and one for continuous."""

import numpy as np
from torch import Tensor

from okulo.core.state import State


class RandomActions:
    """The random half of epsilon-greedy. A random action may be held, to travel further than dithering does.

    This is the temporally extended form of Dabney et al. (2021), with uniform rather than zeta durations.
    """

    def __init__(self, num_envs: int, choices: int) -> None:
        self._choices = choices
        self._actions, self._steps_left = np.zeros((2, num_envs), np.int64)

    def draw(
        self, epsilon: float, longest: int, first: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """An action for each env, and whether that env is to take it."""
        draws = rng.random((3, len(first)))
        chance = draws[0]  # indexing is quicker than unpacking
        if longest == 1:  # the same in fewer operations
            self._steps_left = chance < epsilon
            if True in self._steps_left.tolist():
                self._actions = (draws[1] * self._choices).astype(np.int64)
            return self._actions, self._steps_left
        left = np.where(first, 0, self._steps_left - 1)
        starts = (left <= 0) & (chance < epsilon)
        self._actions = np.where(starts, (draws[1] * self._choices).astype(np.int64), self._actions)
        self._steps_left = np.where(starts, 1 + (draws[2] * longest).astype(np.int64), left)
        return self._actions, self._steps_left > 0

    def state_dict(self) -> State:
        return {"actions": self._actions, "steps_left": self._steps_left.astype(np.int64)}

    def load_state_dict(self, state: State) -> None:
        self._actions = state["actions"].copy()
        self._steps_left = state["steps_left"].copy()


class ActionNoise:
    """Gaussian noise, or Ornstein-Uhlenbeck noise, which keeps its direction for about 1 / theta steps.

    Either has the deviation `std` at every step. The usual OU process starts at 0 and ends up with a
    deviation that depends on theta.
    """

    def __init__(self, num_envs: int, size: int) -> None:
        self._noise = np.zeros((num_envs, size), np.float32)

    def add(
        self, actions: Tensor, std: float, first: np.ndarray, theta: float, rng: np.random.Generator
    ) -> np.ndarray:
        """A `theta` of 1 gives Gaussian noise."""
        kept = np.float32(1 - theta) * ~first[:, None]
        fresh = rng.standard_normal(self._noise.shape, np.float32)
        self._noise = kept * self._noise + np.sqrt(1 - kept**2) * fresh
        return np.clip(actions.cpu().numpy() + std * self._noise, -1, 1)

    def state_dict(self) -> State:
        return {"noise": self._noise}

    def load_state_dict(self, state: State) -> None:
        self._noise = state["noise"].copy()
