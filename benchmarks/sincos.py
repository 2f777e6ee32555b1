"""Sin/cos: in each round a member gains h(x), for h in {sin, cos} and x in 0..pi/2. Regret is 1 - h(x)."""

import math
from typing import Any

import numpy as np

from okulo.core.settings.tuning import TuneSettings
from okulo.tuning.tuner import Result, Tuner

SPACE = {"x": {"low": 0.0, "high": math.pi / 2}, "h": {"choices": ["sin", "cos"]}}


def regret(seed: int, rounds: int = 50, **settings: Any) -> float:
    """The mean over four members and all rounds."""
    tuner = Tuner(TuneSettings.of({"space": SPACE, "population": 4, **settings}), seed, first_score=0.0)
    scores, regrets = np.zeros(4), []
    for _ in range(rounds):
        gains = np.array([getattr(math, point["h"])(point["x"]) for point in tuner.points])
        scores += gains
        regrets.append(1 - gains.mean())
        for member, donor in tuner.tell([Result(score) for score in scores.tolist()], rounds).items():
            scores[member] = scores[donor]
    return float(np.mean(regrets))
