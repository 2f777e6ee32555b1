"""Evaluator: what it takes to score a method's policy, beyond playing episodes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from okulo.core.envs import Envs
from okulo.core.policy import Policy


@dataclass(frozen=True)
class EvalSpec:
    """One set of episodes to play."""

    name: str = ""
    episodes: int = 0
    """0 leaves the number to the run or the request."""
    temperature: float | None = None
    """None leaves it to the run or the request, too."""
    prepare: Callable[[Envs, int, bool], Envs] = lambda envs, seed, recording: envs
    """Wraps the envs in whatever the policy was trained behind."""
    about: Mapping[str, Any] = field(default_factory=dict)
    noop_max: int | None = None
    """The most idle frames at the start of an Atari game, if not the run's."""
    most_envs: int = 10


class Video(NamedTuple):
    name: str
    frames: Iterator[np.ndarray]
    fps: float


class Evaluator:
    """As it stands, it suits any agent that plays the env as it is. It changes nothing that it is given."""

    patience = 0
    """The run ends after so many evaluations in a row without gain. 0: never."""

    def __init__(self, settings: Any, policy: Policy) -> None:
        self.settings = settings
        self.policy = policy

    def periodic(self) -> list[EvalSpec]:
        """The episodes of a run's periodic evaluation."""
        return [EvalSpec()]

    def test(self, options: Mapping[str, Any]) -> EvalSpec:
        """The episodes of `okulo eval`, given the method's own options."""
        return EvalSpec()

    def inspect(self, make_envs: Callable[[int], Envs], seed: int) -> dict[str, float]:
        """Scores of the policy's parts, given a way to make any number of fresh envs."""
        return {}

    def validate(self, trainer: Any) -> dict[str, float]:
        """Figures on data that the trainer holds out, for the periodic evaluation."""
        return {}

    def video(self, trainer: Any) -> Video | None:
        """What the periodic video is to show, if not the policy at play."""
        return None
