"""The bootcamp: there is nothing to see, and the action is the proposition that holds next."""

import string
from typing import Any

import gymnasium
import numpy as np

from okulo.core.settings.base import setting
from okulo.core.settings.values import Count
from okulo.envs.worlds import icons
from okulo.envs.worlds.world import World, symbols_of


class Bootcamp(World):
    """The position is the latest action."""

    letters: Count = setting(12, "propositions, and so actions", ge=1, le=26)

    @property
    def propositions(self) -> tuple[str, ...]:
        return tuple(string.ascii_lowercase[: self.letters])

    def spaces(self) -> tuple[gymnasium.Space[Any], gymnasium.Space[Any]]:
        return gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(self.letters)

    def deal(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(count, np.int64), np.full(count, self.letters)

    def move(self, positions: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return actions.astype(np.int64)

    def symbols(self, layouts: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return symbols_of(positions, self.letters)

    def observe(self, layouts: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return np.zeros(len(positions), np.int64)

    def picture(self, layout: np.ndarray, position: np.ndarray) -> np.ndarray:
        return icons.tiles(self.propositions, 192)[position]

    def everywhere(self) -> np.ndarray:
        return np.arange(self.letters + 1)
