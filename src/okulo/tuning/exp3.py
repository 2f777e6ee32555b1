"""TV.EXP3.M (Parker-Holder et al., 2021): a bandit that plays several arms at once, and forgets."""

import math
from collections.abc import Iterable

import numpy as np

_SHARE_WHEN_FEW_ARMS = 0.2


def exploration(arms: int, plays: int, rounds: int) -> float:
    if plays >= arms:
        return _SHARE_WHEN_FEW_ARMS
    return min(1.0, math.sqrt(arms * math.log(arms / plays) / ((math.e - 1) * plays * rounds)))


def chances(weights: np.ndarray, plays: int, share: float) -> tuple[np.ndarray, np.ndarray]:
    """How often each arm is to be played, which sums to `plays`, and which arms are held at once a round."""
    arms = len(weights)
    is_capped = np.zeros(len(weights), bool)
    if plays < arms and share < 1:
        most = (1 / plays - share / arms) / (1 - share)
        ordered = np.sort(weights)[::-1]
        for count in range(arms):  # with so many capped, the cap v solves v = most (count v + the rest)
            if (
                count * most < 1
                and (cap := most * ordered[count:].sum() / (1 - count * most)) > ordered[count]
            ):
                is_capped = weights >= cap
                weights = np.minimum(weights, cap)
                break
    return plays * ((1 - share) * weights / weights.sum() + share / arms), is_capped


def rounded(odds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Dependent rounding (Gandhi et al., 2006): sum(odds) different arms, each with its own chance."""
    odds = odds.copy()
    while len(open_ := np.flatnonzero((odds > 1e-9) & (odds < 1 - 1e-9))) > 1:
        one, other = open_[:2]
        up = min(1 - odds[one], odds[other])
        down = min(odds[one], 1 - odds[other])
        moved = up if rng.random() < down / (up + down) else -down
        odds[one] += moved
        odds[other] -= moved
    return np.flatnonzero(odds > 0.5)


class Exp3:
    def __init__(self, arms: int, plays: int, rounds: int) -> None:
        self.weights = np.ones(arms)
        self._plays = plays
        self._rounds = rounds
        self._share = exploration(arms, plays, rounds)

    def learn(self, results: Iterable[tuple[int, float]]) -> None:
        """One round's arms, each with a reward in -1..1."""
        arms = len(self.weights)
        logs = np.log(self.weights)
        odds, is_capped = chances(self.weights, self._plays, self._share)
        for arm, reward in results:
            logs[arm] += 0 if is_capped[arm] else self._plays * self._share * reward / (arms * odds[arm])
        weights = np.exp(logs - logs.max())
        weights += math.e * weights.sum() / (arms * self._rounds)
        self.weights = weights / weights.sum()

    def draw(self, rng: np.random.Generator) -> list[int]:
        """An arm for each play, in random order."""
        odds, _ = chances(self.weights, self._plays, self._share)
        if self._plays >= len(odds):
            return rng.choice(len(odds), self._plays, p=odds / odds.sum()).tolist()
        return rng.permutation(rounded(odds, rng)).tolist()
