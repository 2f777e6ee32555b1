"""A made-up learner, for trying searches in seconds: an S-shaped learning curve, seen through noisy episodes.

Four settings lie in 0..1, and two of them matter most. In a round, a member's skill grows by up to 1. It
grows more the nearer its settings are to the best ones. Those stand still, or drift across the space.
"""

from typing import Any

import numpy as np

from okulo.core.settings.tuning import TuneSettings
from okulo.tuning.tuner import Result, Tuner

SPACE = {name: {"low": 0.0, "high": 1.0} for name in "abcd"}
MEMBERS, ROUNDS, EPISODES, NOISE = 4, 20, 20, 0.25
_WEIGHTS = np.array([5.5, 5.5, 0.5, 0.5])


def skill(seed: int, drifts: bool, **settings: Any) -> float:
    """That of the member with the best score at the end. The most is `ROUNDS`."""
    tuner = Tuner(TuneSettings.of({"space": SPACE, "population": MEMBERS, **settings}), seed)
    rng = np.random.default_rng(seed)
    first, last = rng.uniform(0.15, 0.85, (2, len(SPACE)))
    skills = np.zeros(MEMBERS)
    for best in np.linspace(first, last if drifts else first, ROUNDS):
        points = np.array([list(point.values()) for point in tuner.points])
        passed = np.linspace(skills, skills + np.exp(-np.square(points - best) @ _WEIGHTS), EPISODES)
        scores = rng.normal(1 / (1 + np.exp((8 - passed) / 4)), NOISE).mean(0)
        skills = passed[-1].copy()
        winner = skills[scores.argmax()]
        for member, donor in tuner.tell([Result(x) for x in scores.tolist()], ROUNDS).items():
            skills[member] = skills[donor]
    return float(winner)
