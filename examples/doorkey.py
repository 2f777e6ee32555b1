"""Instructions on MiniGrid's DoorKey, where several facts hold at once. From this folder:

okulo train ltl doorkey:DoorKey-v0 --tasks e32,"F(key & door)" --steps 400k --out runs/doorkey
okulo eval runs/doorkey --task "F(key & door & F open)" --video doorkey.mp4
"""

from typing import Any

import gymnasium
import minigrid  # noqa: F401 (it registers its envs)


class Facts(gymnasium.Wrapper[Any, int, Any, int]):
    """The agent holds the key; it faces the door; it faces the door, which is open; it faces a wall."""

    propositions = ("key", "door", "open", "wall")

    def step(self, action: int) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        game: Any = self.unwrapped
        ahead = game.grid.get(*game.front_pos)
        facts = {ahead.type} & {"door", "wall"} if ahead else set()
        facts |= {"key"} if game.carrying else set()
        facts |= {"open"} if "door" in facts and ahead.is_open else set()
        return observation, reward, terminated, truncated, info | {"proposition": facts}


def make(**options: Any) -> Facts:
    return Facts(gymnasium.make("MiniGrid-DoorKey-6x6-v0", max_steps=100, **options))


gymnasium.register("DoorKey-v0", make)
