"""What a world has to define. Its options are settings, which `--env-kwargs` fills."""

from abc import abstractmethod
from typing import Any, ClassVar

import gymnasium
import numpy as np

from okulo.core.settings.base import Settings, setting
from okulo.core.settings.values import Count


def symbols_of(numbers: np.ndarray, count: int) -> np.ndarray:
    """From the number of the one proposition that holds, which is `count` if none does."""
    return (1 << numbers) & ((1 << count) - 1)


class World(Settings):
    """Rules as pure functions of batches: a layout is fixed for an episode, and a position changes."""

    fps: ClassVar[int] = 4
    overlaps: ClassVar[bool] = False
    """Whether several propositions can hold at once."""

    max_steps: Count = setting(75, "steps in an episode", ge=1)

    @property
    @abstractmethod
    def propositions(self) -> tuple[str, ...]: ...

    @abstractmethod
    def spaces(self) -> tuple[gymnasium.Space[Any], gymnasium.Space[Any]]:
        """Of observations and of actions."""

    @abstractmethod
    def deal(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Layouts and starting positions of `count` episodes."""

    @abstractmethod
    def move(self, positions: np.ndarray, actions: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def symbols(self, layouts: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """A bit for each proposition that holds."""

    @abstractmethod
    def observe(self, layouts: np.ndarray, positions: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def picture(self, layout: np.ndarray, position: np.ndarray) -> np.ndarray:
        """One state, in RGB, for people."""

    @abstractmethod
    def everywhere(self) -> np.ndarray:
        """Positions that cover the world evenly."""
