"""UCB-DrAC's choice of an augmentation."""

import math
import statistics
from collections.abc import Sequence

from okulo.core.state import State


class Bandit:
    """Tries every arm once, and then takes the highest upper confidence bound."""

    def __init__(self, arms: Sequence[str]) -> None:
        self._rewards: dict[str, list[float]] = {arm: [] for arm in arms}
        self._counts = dict.fromkeys(arms, 1)

    def choose(self, exploration: float) -> str:
        time = 1 + sum(self._counts.values()) - len(self._counts)

        def bound(arm: str) -> float:
            mean = statistics.fmean(self._rewards[arm] or [math.inf])
            return mean + exploration * math.sqrt(math.log(time) / self._counts[arm])

        return max(self._counts, key=bound)

    def pay(self, arm: str, reward: float, window: int) -> None:
        self._rewards[arm] = [*self._rewards[arm], reward][-window:]
        self._counts[arm] += 1

    def state_dict(self) -> State:
        return {"rewards": dict(self._rewards), "counts": dict(self._counts)}

    def load_state_dict(self, state: State) -> None:
        self._rewards = dict(state["rewards"])
        self._counts = dict(state["counts"])
