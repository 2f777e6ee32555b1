"""Examiner: what it takes to score a method's policy, beyond playing episodes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from okulo.core.envs import Envs
from okulo.core.errors import UsageError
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
    noops: bool = True
    """Whether an Atari game starts with the run's idle frames."""
    most_envs: int = 10


class Evaluator:
    """As it stands, it suits any agent that plays the env as it is."""

    criterion = "mean"
    """The figure of the first trial by which the best checkpoint is chosen."""
    sign = 1
    """-1 if the criterion is a loss."""
    patience = 0
    """The run ends after so many evaluations in a row without gain. 0: never."""

    def __init__(self, settings: Any, policy: Policy) -> None:
        self.settings, self.policy = settings, policy

    def validation(self) -> list[EvalSpec]:
        """The trials of a run's periodic evaluation."""
        return [EvalSpec()]

    def test(self, tasks: tuple[str, ...]) -> EvalSpec:
        """The trial of `okulo eval`."""
        if tasks:
            raise UsageError("--task and --tasks are for runs of ltl and grounder; this one follows none.")
        return EvalSpec()

    def inspect(self, make_envs: Callable[[int], Envs], seed: int) -> dict[str, float]:
        """Scores of the policy's parts, given a way to make any number of fresh envs."""
        return {}
