"""Catch: move a paddle under a falling ball. A whole batch is a few array operations."""

from typing import Any, ClassVar

import numpy as np

from okulo.core.envs import Episode, Step
from okulo.core.spaces import Observations
from okulo.core.state import State
from okulo.envs.arcade import Arcade, ArcadeEnv

SIZE = 24
BALL = 2
PADDLE = 5
SPEED = 2
LENGTH = (SIZE - BALL) // SPEED
FPS = 10
BALL_COLOUR = (255, 200, 40)
PADDLE_COLOUR = (60, 160, 255)


class CatchEnvs(Arcade):
    """A 2x2 ball falls 2 pixels a step, drifts by a fixed -2..2 and bounces off the walls.

    The actions move a 5x2 paddle left, nowhere or right by 2 pixels. Step 11 ends the episode: +1 if ball
    and paddle overlap, -1 if not.
    """

    side = SIZE
    buttons = 3
    fps = FPS
    _ball: np.ndarray
    _drift: np.ndarray
    _paddle: np.ndarray

    def __init__(self, num_envs: int, seed: int, recording: bool = False) -> None:
        super().__init__(num_envs, recording)
        self._rng = np.random.default_rng(seed)
        self._start()

    def step(self, actions: np.ndarray) -> Step:
        self._time += 1
        self._paddle = np.clip(self._paddle + SPEED * (actions - 1), 0, SIZE - PADDLE)
        ball = self._ball + self._drift
        wall = SIZE - BALL
        self._drift = np.where((ball < 0) | (ball > wall), -self._drift, self._drift)
        self._ball = wall - np.abs(wall - np.abs(ball))
        seen = self._show()
        never = np.zeros(self.num_envs, bool)
        if self._time < LENGTH:
            return Step(seen, np.zeros(self.num_envs, np.float32), never, never, [])
        caught = (self._ball + BALL > self._paddle) & (self._ball < self._paddle + PADDLE)
        reward = np.where(caught, 1, -1).astype(np.float32)
        self._start()
        episodes = [Episode(env, score, LENGTH) for env, score in enumerate(reward.tolist())]
        return Step(seen, reward, ~never, never, episodes)

    def state_dict(self) -> State:
        positions = np.stack([self._ball, self._drift, self._paddle])
        return {"time": self._time, "positions": positions, "rng": self._rng.bit_generator.state}

    def load_state_dict(self, state: State) -> None:
        self._time = state["time"]
        self._ball, self._drift, self._paddle = state["positions"].copy()
        self._rng.bit_generator.state = state["rng"]
        self._show()

    def _start(self) -> None:
        self._time = 0  # every episode is equally long, so the batch shares one clock
        self._ball = self._rng.integers(0, SIZE - BALL + 1, self.num_envs)
        self._drift = self._rng.integers(-SPEED, SPEED + 1, self.num_envs)
        self._paddle = self._rng.integers(0, SIZE - PADDLE + 1, self.num_envs)
        self._show()

    def _show(self) -> Observations:
        screen = np.zeros((self.num_envs, SIZE, SIZE, 3), np.uint8)
        envs = np.arange(self.num_envs)[:, None]
        top = SPEED * self._time
        screen[envs, -2:, self._paddle[:, None] + np.arange(PADDLE)] = PADDLE_COLOUR
        screen[envs, top : top + BALL, self._ball[:, None] + np.arange(BALL)] = BALL_COLOUR
        return self._observe(screen, np.full(self.num_envs, self._time == 0))


class CatchEnv(ArcadeEnv):
    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": FPS}  # type: ignore[misc]

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(CatchEnvs, render_mode)

    def batch(
        self, num_envs: int, seed: int, recording: bool = False, max_steps: int | None = None
    ) -> Arcade:
        return CatchEnvs(num_envs, seed, recording)
