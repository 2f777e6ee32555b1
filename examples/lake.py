"""Instructions on an env that knows nothing of them: Gymnasium's FrozenLake. From this folder:

okulo train ltl lake:Lake-v0 --tasks lake.txt --steps 150k --warmup-steps 60k --out runs/lake
okulo eval runs/lake --task "F(east & F gift)" --video lake.mp4
"""

from typing import Any

import gymnasium

PLACES = {3: "east", 13: "south", 15: "gift"} | dict.fromkeys((5, 7, 11, 12), "hole")


class Lake(gymnasium.Wrapper[int, int, int, int]):
    """Names the propositions, and reports the one that holds after each step, or None."""

    propositions = ("east", "south", "gift", "hole")

    def step(self, action: int) -> tuple[int, Any, bool, bool, dict[str, Any]]:
        cell, reward, terminated, truncated, info = self.env.step(action)
        return cell, reward, terminated, truncated, info | {"proposition": PLACES.get(cell)}


def make(**options: Any) -> Lake:
    return Lake(gymnasium.make("FrozenLake-v1", is_slippery=False, **options))


gymnasium.register("Lake-v0", make)
