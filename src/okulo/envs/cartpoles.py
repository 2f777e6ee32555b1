"""Step many CartPoles at once. It is the one env of which Gymnasium has a batch in NumPy."""

import collections
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.envs.registration import EnvSpec

from okulo.core.envs import Episode, Step
from okulo.core.state import State
from okulo.envs.gym import GymEnvs
from okulo.envs.resumable import EnvConfig

_FEWEST = 6  # fewer are faster one by one


def can_batch(spec: EnvSpec, num_envs: int) -> bool:
    is_cartpole = spec.entry_point == "gymnasium.envs.classic_control.cartpole:CartPoleEnv"
    return is_cartpole and num_envs >= _FEWEST and not (spec.kwargs or spec.additional_wrappers)


class CartPoles(GymEnvs):
    """It gives the steps and the states of `GymEnvs`, bit for bit.

    The single envs still start each game, since Gymnasium's batch has one seed for all. They take no step,
    and are told of the batch's steps only when they are saved.
    """

    def __init__(self, env_config: EnvConfig, seed: int, num_envs: int, time_limit: int) -> None:
        super().__init__(env_config, seed, range(num_envs))
        self._vector = cast(Any, CartPoleVectorEnv(num_envs, time_limit))
        self._vector.reset(seed=0)
        # Checking the actions would take a fifth of a step. A policy gives only legal ones.
        self._vector.action_space = SimpleNamespace(contains=lambda _: True)
        self._latest_actions = collections.deque[list[int]](maxlen=time_limit)
        (self._part,) = self.spaces.parts
        self._take(np.ones(num_envs, bool))

    def step(self, actions: np.ndarray) -> Step:
        seen, rewards, terminated, truncated, _ = self._vector.step(actions)
        self._latest_actions.append(actions.tolist())
        self.observation = next_observation = {self._part: np.ascontiguousarray(seen)}
        self.first = terminated | truncated
        episodes = []
        if np.count_nonzero(self.first):
            for index in np.flatnonzero(self.first).tolist():
                length = int(self._vector.steps[index])
                episodes.append(Episode(index, float(length), length, {}))
                self._envs[index].give_up()
            self._take(self.first)
        return Step(next_observation, rewards, terminated, truncated, episodes, None)

    def restart(self, which: np.ndarray) -> None:
        self._catch_up()
        super().restart(which)
        self._take(which)

    def state_dict(self) -> State:
        self._catch_up()
        return super().state_dict()

    def restore_quietly(self, state: State) -> set[str]:
        problems = super().restore_quietly(state)
        self._take(np.ones(self.num_envs, bool))
        return problems

    def _take(self, which: np.ndarray) -> None:
        """The batch goes on from where those single envs are."""
        seen = self.observation[self._part].copy()
        for index in np.flatnonzero(which).tolist():
            env = self._envs[index]
            game: Any = env.env.unwrapped
            self._vector.state[:, index] = game.state
            self._vector.steps[index] = env.length
            self._vector.prev_done[index] = False
            (seen[index],) = env.observation
        self.observation = {self._part: seen}

    def _catch_up(self) -> None:
        latest = np.array(self._latest_actions).reshape(-1, self.num_envs)
        for index, env in self._envs.items():
            missed = int(self._vector.steps[index]) - env.length
            actions = latest[len(latest) - missed :, index].tolist()
            env.record(actions, float(missed), [self.observation[self._part][index].copy()])
