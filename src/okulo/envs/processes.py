"""Gymnasium envs as a batch, shared out among child processes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from okulo.core.children import SECONDS_TO_START, Channel, Child
from okulo.core.envs import Envs, GoalOutcomes, Step
from okulo.core.errors import warn
from okulo.core.spaces import Observations
from okulo.core.state import State
from okulo.envs.gym import GymEnvs
from okulo.envs.resumable import EnvConfig
from okulo.envs.statistics import Statistics, pooled

_SECONDS_TO_CLOSE = 2
_MAY_MAKE_ENVS = ("restore_quietly", "statistics_of_each")


class ProcessEnvs(Envs):
    """Plays exactly as `GymEnvs` does, and has the same state."""

    def __init__(
        self, env_config: EnvConfig, seed: int, num_envs: int, processes: int, patience: float
    ) -> None:
        self.num_envs = num_envs
        self._patience = patience
        self._gatherers = env_config.gatherers
        self._shares = [
            slice(num_envs * index // processes, num_envs * (index + 1) // processes)
            for index in range(processes)
        ]
        self._children: list[Child] = []
        try:
            for index, share in enumerate(self._shares):
                indices = range(num_envs)[share]
                self._children.append(Child(f"env process {index}", _serve, env_config, seed, indices))
            self.spaces, self.cut_at, self.bounds = self._collect(is_routine=False)[0]
        except BaseException:
            self.close()
            raise

    def step(self, actions: np.ndarray) -> Step:
        steps = self._call("step", [(actions[share],) for share in self._shares])
        observations, *columns, episodes, symbols, _ = zip(*steps, strict=True)
        reward, terminated, truncated = map(np.concatenate, columns)
        finished = [episode for share in episodes for episode in share]
        labels = np.concatenate(symbols) if self.spaces.propositions else None
        return Step(_join(observations), reward, terminated, truncated, finished, labels)

    def restart(self, which: np.ndarray) -> None:
        self._call("restart", [(which[share],) for share in self._shares])

    def state_dict(self) -> State:
        states = self._call("state_dict", [()] * len(self._shares))
        return {"players": [env for state in states for env in state["players"]]}

    def load_state_dict(self, state: State) -> None:
        shares = [({"players": state["players"][share]},) for share in self._shares]
        for problem in set().union(*self._call("restore_quietly", shares)):
            warn(problem)

    def statistics(self) -> Statistics:
        shares = self._call("statistics_of_each", [()] * len(self._shares))
        return pooled([own for share in shares for own in share], self._gatherers)

    def load_statistics(self, statistics: State) -> None:
        self._call("load_statistics", [(statistics,)] * len(self._shares))

    def goal_outcomes(self, achieved: np.ndarray, desired: np.ndarray) -> GoalOutcomes:
        self._children[0].send(("goal_outcomes", (achieved, desired)))
        return self._children[0].receive(self._patience)[0]

    def frames(self) -> list[np.ndarray]:
        return self._call("frames", [()] * len(self._shares))[0]

    def close(self) -> None:
        for child in self._children:
            child.send(None)
        while self._children:
            self._children.pop().close(_SECONDS_TO_CLOSE)

    def _call(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
        for child, share in zip(self._children, arguments, strict=True):
            child.send((method, share))
        return self._collect(is_routine=method not in _MAY_MAKE_ENVS)

    def _collect(self, is_routine: bool) -> tuple[Any, ...]:
        within = self._patience if is_routine else max(self._patience, SECONDS_TO_START)
        results, observations, firsts = zip(*(child.receive(within) for child in self._children), strict=True)
        self.observation = _join(observations)
        self.first = np.concatenate(firsts)
        return results


def _join(shares: Sequence[Observations]) -> Observations:
    return {name: np.concatenate([share[name] for share in shares]) for name in shares[0]}


def _serve(channel: Channel, env_config: EnvConfig, seed: int, indices: range) -> None:
    envs = GymEnvs(env_config, seed, indices)
    try:
        channel.send(((envs.spaces, envs.cut_at, envs.bounds), envs.observation, envs.first))
        while request := channel.receive():
            method, arguments = request
            channel.send((getattr(envs, method)(*arguments), envs.observation, envs.first))
    finally:
        envs.close()
