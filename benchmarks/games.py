"""Two small games as a user might write them: `games:Dive-v0` and `games:Coin-v0`."""

from typing import Any

import gymnasium
import numpy as np

Outcome = tuple[np.ndarray, float, bool, bool, dict[str, Any]]
HEADS = 0.7


class Dive(gymnasium.Env[np.ndarray, int]):
    """A diver moves among five lanes of a 40x72 sea that darkens row by row. A fish pays 1, and a mine -0.5.

    One of the two enters a random lane at every second step, and swims towards the diver. It lasts 60 steps.
    """

    LANES, COLUMNS, TILE, LENGTH = 5, 9, 8, 60

    def __init__(self) -> None:
        self.observation_space = gymnasium.spaces.Box(0, 255, (40, 72, 3), np.uint8)
        self.action_space = gymnasium.spaces.Discrete(3)
        self._sea = np.linspace((90, 200, 220), (5, 30, 80), 40).astype(np.uint8)[:, None].repeat(72, 1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._time, self._lane = 0, int(self.np_random.integers(self.LANES))
        self._things = np.zeros((self.LANES, self.COLUMNS))
        return self._draw(), {}

    def step(self, action: int) -> Outcome:
        self._time, self._lane = self._time + 1, min(max(self._lane + action - 1, 0), self.LANES - 1)
        self._things = np.pad(self._things[:, 1:], [(0, 0), (0, 1)])
        if self._time % 2:
            self._things[self.np_random.integers(self.LANES), -1] = self.np_random.choice([1, -0.5])
        reward, self._things[self._lane, 0] = float(self._things[self._lane, 0]), 0
        return self._draw(), reward, False, self._time == self.LENGTH, {}

    def _draw(self) -> np.ndarray:
        frame = self._sea.copy()
        tiles = frame.reshape(self.LANES, self.TILE, self.COLUMNS, self.TILE, 3).swapaxes(1, 2)
        tiles[self._things > 0, 3:6, 1:6], tiles[self._things > 0, 2:7, 6] = (255, 140, 0), (255, 220, 60)
        tiles[self._things < 0, 2:6, 2:6], tiles[self._things < 0, 3, 3] = (20, 20, 20), (255, 0, 0)
        tiles[self._lane, 0, 2:6, :5], tiles[self._lane, 0, 2:5, 5:7] = (200, 40, 160), (255, 255, 255)
        return frame


class Coin(gymnasium.Env[np.ndarray, int]):
    """Each step tosses a coin: with chance `HEADS` it falls red on the left and pays 1, else blue."""

    def __init__(self) -> None:
        self.observation_space = gymnasium.spaces.Box(0, 255, (16, 16, 3), np.uint8)
        self.action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._time = 0
        return np.zeros((16, 16, 3), np.uint8), {}

    def step(self, action: int) -> Outcome:
        self._time, is_heads = self._time + 1, self.np_random.random() < HEADS
        return self.face(is_heads), float(is_heads), False, self._time == 20, {}

    @staticmethod
    def face(is_heads: bool) -> np.ndarray:
        frame, left = np.zeros((16, 16, 3), np.uint8), 2 if is_heads else 10
        frame[6:10, left : left + 4] = (255, 0, 0) if is_heads else (0, 0, 255)
        return frame


gymnasium.register("Dive-v0", Dive)
gymnasium.register("Coin-v0", Coin)
