"""Envs: a batch of environments."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from okulo.core.spaces import Observations, Spaces
from okulo.core.state import State


class Episode(NamedTuple):
    """A whole game, scored before any shaping or clipping."""

    env: int
    score: float
    length: int
    measures: Mapping[str, float] = {}
    """Further figures, each named for its mean over episodes, such as `success_rate`."""


class Step(NamedTuple):
    """What one action in each env led to."""

    next_observation: Observations
    """Where the action led. If it ended an episode, this is that episode's true last observation."""
    reward: np.ndarray
    """[N] float32, as the agent should learn from it."""
    terminated: np.ndarray
    """[N] bool: no reward can follow."""
    truncated: np.ndarray
    """[N] bool: the episode was cut short, so the value of `next_observation` still counts."""
    episodes: list[Episode]
    symbols: np.ndarray | None = None
    """[N]: a bit for each of `spaces.propositions` that holds in `next_observation`."""
    raw_reward: np.ndarray | None = None
    """[N]: the reward before it was clipped, if it was."""


class GoalOutcomes(NamedTuple):
    rewards: np.ndarray
    terminated: np.ndarray | None
    """None if the env cannot tell."""


class Envs(ABC):
    """A batch of environments that is always ready for an action.

    There is no `reset`. Envs are made with a seed and start at once, and an env whose episode ends starts
    the next in the same step, so every step is a real transition. An array that has been handed out is
    never written to again.
    """

    num_envs: int
    spaces: Spaces
    observation: Observations
    """What the next actions answer."""
    first: np.ndarray
    """[N] bool: `observation` opens an episode, so nothing before it is to be remembered."""
    fps: float = 30
    """Steps a second at which `frames` look natural."""
    length: int | None = None
    """For footage: the observations after which it begins again."""
    cut_at: int | None = None
    """In evaluation: the length at which okulo cuts an episode that the env would let go on."""
    bounds: Mapping[str, tuple[np.ndarray, np.ndarray]] = {}
    """The least and the most that the env's space declares, for the parts that could pass them."""

    @abstractmethod
    def step(self, actions: np.ndarray) -> Step:
        """Take one action in each env, given in the env's own units, [N, *shape]."""

    def restart(self, which: np.ndarray) -> None:
        """Give up the episodes of those envs, [N] bool, and start new ones. Envs with propositions can."""
        raise NotImplementedError(f"{type(self).__name__} cannot give an episode up")

    def tour(self) -> tuple[Observations, np.ndarray] | None:
        """The current maps as seen from everywhere, with the symbols there, if the envs can tell."""
        return None

    def statistics(self) -> State:
        """What the user's wrappers have gathered, and the policy has come to rely on."""
        return {}

    def load_statistics(self, statistics: State) -> None:  # noqa: B027 (most envs have no wrappers)
        """Let those wrappers go on from what another run's gathered. Restart the episodes afterwards."""

    def goal_outcomes(self, achieved: np.ndarray, desired: np.ndarray) -> GoalOutcomes:
        """What steps that reach the goals `achieved` give, if their goals are `desired`."""
        raise NotImplementedError(f"{type(self).__name__} has no goals")

    @abstractmethod
    def state_dict(self) -> State: ...

    @abstractmethod
    def load_state_dict(self, state: State) -> None:
        """Go on from `state`. An env that cannot starts a new episode instead, and sets `first`."""

    @abstractmethod
    def frames(self) -> list[np.ndarray]:
        """RGB pictures of the first env since the last call, if the envs were made for a video."""

    def close(self) -> None:  # noqa: B027 (most envs hold nothing to release)
        """Release processes and emulators."""
