"""Hindsight replay with the `future` strategy (Andrychowicz et al., 2017)."""

from collections.abc import Callable

import numpy as np
import torch

from okulo.buffers.replay import Replay, Transitions
from okulo.core.envs import GoalOutcomes, Step
from okulo.core.errors import UsageError
from okulo.core.spaces import ACHIEVED_GOAL, DESIRED_GOAL, Observations, Spaces
from okulo.core.state import State

_CHECKED_ROWS = 200


class HindsightReplay(Replay):
    """A `share` of each batch is replayed as if its goal had been one that its episode reached later."""

    def __init__(
        self,
        spaces: Spaces,
        num_envs: int,
        capacity: int,
        alpha: float | None,
        share: float,
        outcomes: Callable[[np.ndarray, np.ndarray], GoalOutcomes],
    ) -> None:
        super().__init__(spaces, num_envs, capacity, alpha)
        self._share = share
        self._outcomes = outcomes
        # For each slot: the slots that its episode's steps led to, and how many of them are not later.
        self._episodes: list[list[int]] = [[]] * self._ring.size
        self._times = [0] * self._ring.size

    def cache_frames_on(self, device: torch.device, share: float = 1.0) -> None:
        """Goals stay here, where the env can read them."""

    def try_env(self, observation: Observations) -> None:
        """So that an env which cannot compute a batch of rewards is refused before the run begins."""
        goals = self._newest(observation, DESIRED_GOAL)[[0] * 7]
        self._outcomes(goals, goals)

    def add(self, observation: Observations, first: np.ndarray, actions: np.ndarray, step: Step) -> None:
        if self._ring.count < _CHECKED_ROWS:
            self._check_rewards(observation, step)
        super().add(observation, first, actions, step)
        slots = self._latest % self._ring.size
        sources = self._ring.columns["previous"][slots] % self._ring.size
        for source, slot in zip(sources.tolist(), slots.tolist(), strict=True):
            self._link(source, slot, goes_on=self._ring.columns["is_step"][source])

    def sample(self, count: int, n_step: int, gamma: float, rng: np.random.Generator) -> Transitions:
        assert n_step == 1
        drawn = super().sample(count, n_step, gamma, rng)
        rows = np.flatnonzero(rng.random(count) < self._share)
        if not len(rows):
            return drawn
        slots = drawn.slots[rows].tolist()
        times = rng.integers([self._times[x] for x in slots], [len(self._episodes[x]) for x in slots])
        later = [self._episodes[slot][time] for slot, time in zip(slots, times.tolist(), strict=True)]
        goals = self._ring.columns[f"frame/{ACHIEVED_GOAL}"][later]
        for observations in (drawn.observations, drawn.next_observations):
            observations[DESIRED_GOAL][rows] = goals if self._depth == 1 else goals[:, None]
        outcomes = self._outcomes(self._newest(drawn.next_observations, ACHIEVED_GOAL)[rows], goals)
        drawn.rewards[rows] = outcomes.rewards
        if outcomes.terminated is not None:
            drawn.discounts[rows] = gamma * ~outcomes.terminated
        return drawn

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        linked = set()
        for source in (self._ring.numbers() % self._ring.size).tolist():
            if (row := int(self._following[source])) >= 0:
                self._link(source, row % self._ring.size, goes_on=source in linked)
                linked.add(row % self._ring.size)
        for slot in set((self._latest[self._latest >= 0] % self._ring.size).tolist()) - linked:
            self._episodes[slot] = []

    def _link(self, source: int, slot: int, goes_on: bool) -> None:
        episode = self._episodes[source] if goes_on else []
        self._episodes[source] = self._episodes[slot] = episode
        self._times[source] = len(episode)
        episode.append(slot)

    def _newest(self, observations: Observations, name: str) -> np.ndarray:
        return self._frames(observations, age=0)[f"frame/{name}"]

    def _check_rewards(self, observation: Observations, step: Step) -> None:
        """Else real and relabelled steps would be of two different tasks."""
        reached = self._newest(step.next_observation, ACHIEVED_GOAL)
        computed = self._outcomes(reached, self._newest(observation, DESIRED_GOAL)).rewards
        for index in np.flatnonzero(~np.isclose(computed, step.reward, rtol=1e-3, atol=1e-4)):
            raise UsageError(
                f"--her needs compute_reward to give a step's own reward, but it gives {computed[index]:g} "
                f"for a step that paid {step.reward[index]:g}. Does a wrapper change the rewards?"
            )
