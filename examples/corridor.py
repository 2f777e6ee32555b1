"""An env of your own. From this folder:

okulo train ppo corridor:Corridor-v0 --env-kwargs length=12 --steps 10k
"""

from typing import Any

import gymnasium


class Corridor(gymnasium.Env[int, int]):
    """Walk to the right end. Each step costs 1."""

    def __init__(self, length: int = 8) -> None:
        self.length = length
        self.observation_space = gymnasium.spaces.Discrete(length)
        self.action_space = gymnasium.spaces.Discrete(3, start=-1)  # left, stay, right

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        # Randomness comes from self.np_random alone, so that a run can resume exactly.
        self.place = int(self.np_random.integers(2))
        return self.place, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        self.place = max(0, self.place + action)
        return self.place, -1.0, self.place == self.length - 1, False, {}


gymnasium.register("Corridor-v0", Corridor, max_episode_steps=100)
