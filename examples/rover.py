"""The env of the tutorial. From this folder:

okulo train ppo rover:Rover-v0 --steps 30k --log-info distance
"""

from typing import Any

import gymnasium
import numpy as np

MOVES = np.array([[-1, 0], [0, 1], [1, 0], [0, -1]])  # up, right, down, left


class Rover(gymnasium.Env[np.ndarray, int]):
    """Drive to a flag on a square field. Each step costs 0.02, and the flag pays 1."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 6}  # noqa: RUF012

    def __init__(self, size: int = 8, render_mode: str | None = None) -> None:
        self.size = size
        self.render_mode = render_mode
        self.observation_space = gymnasium.spaces.Box(0, 1, (4,))
        self.action_space = gymnasium.spaces.Discrete(len(MOVES))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        cells = self.np_random.choice(self.size**2, 2, replace=False)
        self.place, self.flag = np.transpose(np.divmod(cells, self.size))
        return self.observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.place = np.clip(self.place + MOVES[action], 0, self.size - 1)
        distance = int(np.abs(self.place - self.flag).sum())
        has_arrived = distance == 0
        info = {"distance": distance, "is_success": has_arrived}
        return self.observe(), 1.0 if has_arrived else -0.02, has_arrived, False, info

    def observe(self) -> np.ndarray:
        return np.concatenate([self.place, self.flag], dtype=np.float32) / self.size

    def render(self) -> Any:
        field = np.full((self.size, self.size, 3), 40, np.uint8)
        field[tuple(self.flag)] = 250, 200, 0
        field[tuple(self.place)] = 80, 170, 255
        return field.repeat(24, 0).repeat(24, 1)


gymnasium.register("Rover-v0", Rover, max_episode_steps=50)
