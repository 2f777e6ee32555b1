"""A stint: a part of a run, after which the loop saves it and returns."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from okulo.storage import checkpoints


class RunProgress(NamedTuple):
    """How far a run has come."""

    steps: int = 0
    seconds: float = 0.0
    """Of training, without evaluations and checkpoints."""
    score: float | None = None
    """The mean of the training episodes that its stint remembers."""
    is_over: bool = False


@dataclass(frozen=True)
class TrainBudget:
    """It ends at these totals of the run, whichever comes first."""

    steps: float = math.inf
    seconds: float = math.inf
    episodes: int = 0
    """How many of the latest training episodes to remember."""
    branch: int = 0
    """A run that is a copy of another gets new random streams from this, once."""

    def is_done(self, steps: int, seconds: float) -> bool:
        return steps >= self.steps or seconds >= self.seconds


def progress_of(run: Path) -> RunProgress | None:
    """At its newest checkpoint."""
    checkpoint = checkpoints.newest(run, policy_only=True)
    about = checkpoint and checkpoint.about_policy()
    return RunProgress(about["step"], *about["standing"]) if about else None
