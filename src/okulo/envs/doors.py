"""Doors: a game whose first levels let the colour of the floor give the answer away."""

from typing import Any, ClassVar

import numpy as np

from okulo.core.envs import Episode, Step
from okulo.core.seeding import derive
from okulo.core.settings.run import MAX_LEVEL, LevelSettings
from okulo.core.spaces import Observations
from okulo.core.state import State
from okulo.envs.arcade import Arcade, ArcadeEnv

CELLS = 5
CELL = 5
LENGTH = 10
FPS = 4
CUED_LEVELS = 1000
FLOORS = np.array([(150, 40, 40), (40, 130, 40), (40, 60, 160), (140, 120, 20)], np.uint8)
MOVES = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])
DOORS = CELLS // 2 * (1 + MOVES)

_PLAYER = np.pad(np.ones((CELL - 2, CELL - 2), bool), 1)


def layout(level: int) -> tuple[int, int, int, int]:
    """The open door, the floor's colour, and the player's row and column."""
    draw = derive(level, "doors")
    door = draw & 3
    colour = draw >> 2 & 3
    row, column = divmod((draw >> 4) % 9, 3)
    return door, door if level < CUED_LEVELS else colour, row + 1, column + 1


class DoorsEnvs(Arcade):
    """A room of 5x5 cells has a door in each wall. The actions move up, right, down or left.

    Three doors are shut, white, and pay -1; the open one pays +1. Any ends the episode, which is cut after
    10 steps. In the first 1,000 levels the floor's colour tells which is open. In the others it is random.
    """

    side = CELLS * CELL
    buttons = len(MOVES)
    fps = FPS

    def __init__(
        self, num_envs: int, seed: int, recording: bool, max_steps: int | None, levels: LevelSettings
    ) -> None:
        super().__init__(num_envs, recording)
        self._rng = np.random.default_rng(seed)
        self._levels = levels
        self._length = min(LENGTH, max_steps or LENGTH)
        self._rooms = np.zeros((num_envs, 5), np.int64)  # the layout, and the steps taken
        self._start(np.ones(num_envs, bool))

    def step(self, actions: np.ndarray) -> Step:
        doors = self._rooms[:, 0]
        places = self._rooms[:, 2:4]
        times = self._rooms[:, 4]
        places[:] = np.clip(places + MOVES[actions], 0, CELLS - 1)
        times += 1
        is_at = (places[:, None] == DOORS).all(2)
        terminated = is_at.any(1)
        reward = (terminated * np.where(is_at.argmax(1) == doors, 1, -1)).astype(np.float32)
        truncated = ~terminated & (times == self._length)
        seen = self._show()
        ended = terminated | truncated
        episodes = [Episode(env, float(reward[env]), int(times[env])) for env in ended.nonzero()[0].tolist()]
        if episodes:
            self._start(ended)
        return Step(seen, reward, terminated, truncated, episodes)

    def state_dict(self) -> State:
        return {"rooms": self._rooms, "rng": self._rng.bit_generator.state}

    def load_state_dict(self, state: State) -> None:
        self._rooms = state["rooms"].copy()
        self._rng.bit_generator.state = state["rng"]
        self._show()

    def _start(self, which: np.ndarray) -> None:
        start = self._levels.start_level
        count = self._levels.num_levels
        levels = self._rng.integers(*(start, start + count) if count else (0, MAX_LEVEL), which.sum())
        self._rooms[which] = [(*layout(level), 0) for level in levels.tolist()]
        self._show(is_new=which[0])

    def _show(self, is_new: bool = True) -> Observations:
        doors, floors, rows, columns, times = self._rooms.T
        envs = np.arange(self.num_envs)
        white = np.zeros((self.num_envs, CELLS, CELLS, CELL, CELL), bool)
        white[:, *DOORS.T] = True
        white[envs, *DOORS[doors].T] = False
        white[envs, rows, columns] |= _PLAYER
        screens = np.tile(FLOORS[floors], self.side**2).reshape(-1, self.side, self.side, 3)
        screens[white.swapaxes(2, 3).reshape(-1, self.side, self.side)] = 255
        return self._observe(screens, times == 0, is_new)


class DoorsEnv(ArcadeEnv):
    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": FPS}  # type: ignore[misc]

    def __init__(self, num_levels: int, start_level: int, render_mode: str | None = None) -> None:
        super().__init__(DoorsEnvs, render_mode)
        self._levels = LevelSettings.of({"num_levels": num_levels, "start_level": start_level})

    def batch(
        self, num_envs: int, seed: int, recording: bool = False, max_steps: int | None = None
    ) -> Arcade:
        return DoorsEnvs(num_envs, seed, recording, max_steps, self._levels)
