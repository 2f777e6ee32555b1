"""Gymnasium envs as a batch, in this process."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from okulo.core.envs import Envs, Episode, GoalOutcomes, Step
from okulo.core.errors import EnvError, OkuloError, UsageError, warn
from okulo.core.seeding import derive
from okulo.core.spaces import Observations
from okulo.core.state import State
from okulo.core.usercode import explain, notes_of, with_traceback
from okulo.envs import goals
from okulo.envs.gatherers import statistics_of
from okulo.envs.layers import EnvFactory
from okulo.envs.resumable import EnvConfig, Outcome, ResumableEnv
from okulo.envs.statistics import Statistics, pooled
from okulo.envs.streams import globals_kept

# What an env that is written for the old Gym raises, in okulo or in any wrapper, and the remedy.
_OLD_GYM = {
    "(expected 5, got 4)": "step must return five values: observation, reward, terminated, truncated, info",
    "reset() got an unexpected keyword": "reset must take the arguments seed=None and options=None",
}


class EnvFailure(EnvError):
    """One env of a batch failed. `Checked` adds the env's name and the step."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(index, problem)
        self.index = index
        self.problem = problem

    def named(self, name: str, step: int) -> EnvError:
        error = EnvError(f"{name}, env {self.index}, at step {step:,}: {self.problem}.")
        for note in notes_of(self):
            error.add_note(note)
        return error


def _failure(index: int, error: Exception, when: str = "") -> EnvFailure:
    remedy = "".join(f". The env's {text}" for symptom, text in _OLD_GYM.items() if symptom in str(error))
    if isinstance(error, UsageError):
        return EnvFailure(index, str(error).removesuffix("."))
    return with_traceback(EnvFailure(index, f"raised {explain(error)}{when}{remedy}"), error)


class GymEnvs(Envs):
    """Envs number `indices` of a batch, so that a batch plays the same however it is divided."""

    def __init__(self, env_config: EnvConfig, seed: int, indices: range) -> None:
        self.num_envs = len(indices)
        self._env_config = env_config
        self._envs: dict[int, ResumableEnv] = {}
        # Only the first env's wrappers give their data to evaluation.
        of_others = replace(env_config, gatherers=replace(env_config.gatherers, undecided=()))
        of_vector: Sequence[EnvFactory] = ()
        for index in indices:
            own = replace(of_others if index else env_config, index=index)
            own = replace(own, make=of_vector[index % len(of_vector)]) if of_vector else own
            try:
                with globals_kept():
                    self._envs[index] = env = ResumableEnv(own, derive(seed, index))
                    of_vector = of_vector or env.sub_factories
                    env.start(0)
            except Exception as error:
                self.close()
                if isinstance(error, OkuloError):
                    raise
                raise _failure(index, error) from error
        self._first = leader = self._envs[indices[0]]
        self.spaces = leader.spaces
        self.fps = leader.fps
        self.cut_at = leader.cut_at
        self.bounds = leader.bounds
        self._is_standard = all(env.is_standard for env in self._envs.values())
        self._all_false = np.zeros(self.num_envs, bool)
        self._all_false.flags.writeable = False  # most steps share it
        self.observation = self._current()
        self.first = np.ones(self.num_envs, bool)

    def step(self, actions: np.ndarray) -> Step:
        assert len(actions) == self.num_envs
        # Python's own numbers are far quicker to handle than NumPy's.
        is_number = self.spaces.actions.kind == "discrete" and not self.spaces.actions.parts
        each = actions.tolist() if is_number else actions
        if self._is_standard:  # even an empty context would take a twentieth of a step
            outcomes = self._step_each(each)
        else:
            with globals_kept():
                outcomes = self._step_each(each)
        observations, rewards, terminations, truncations, symbols, games = zip(*outcomes, strict=True)
        self.observation = next_observation = self._batch(observations)
        self.first = terminated = truncated = self._all_false
        episodes = []
        if True in terminations or True in truncations:
            terminated = np.array(terminations, bool)
            truncated = np.array(truncations, bool)
            self.first = terminated | truncated
            episodes = [Episode(index, *game) for index, game in zip(self._envs, games, strict=True) if game]
            self.observation = self._current() if episodes else next_observation
        labels = np.array(symbols) if self.spaces.propositions else None
        return Step(next_observation, np.array(rewards, np.float32), terminated, truncated, episodes, labels)

    def _step_each(self, actions: Any) -> list[Outcome]:
        outcomes: list[Outcome] = []
        for index, env in self._envs.items():
            try:
                outcomes.append(env.step(actions[len(outcomes)]))
            except Exception as error:
                raise _failure(index, error) from error
        return outcomes

    def restart(self, which: np.ndarray) -> None:
        with globals_kept():
            for index, env in itertools.compress(self._envs.items(), which):
                try:
                    env.give_up()
                except Exception as error:
                    raise _failure(index, error) from error
        self.observation = self._current()
        self.first = self.first | which

    def state_dict(self) -> State:
        states = []
        for (index, env), first in zip(self._envs.items(), self.first, strict=True):
            try:
                states.append(env.state_dict() | {"first": bool(first)})
            except Exception as error:
                raise _failure(index, error, " while it was saved") from error
        return {"players": states}

    def load_state_dict(self, state: State) -> None:
        for problem in self.restore_quietly(state):
            warn(problem)

    def restore_quietly(self, state: State) -> set[str]:
        """Returns the warnings, which a child process leaves to its parent."""
        results = []
        for (index, env), saved in zip(self._envs.items(), state["players"], strict=True):
            try:
                with globals_kept():
                    results.append(env.load_state_dict(saved))
            except Exception as error:
                raise _failure(index, error, " while it was restored") from error
        returned, problems = zip(*results, strict=True)
        self.observation = self._current()
        self.first = np.array([saved["first"] for saved in state["players"]]) | ~np.array(returned)
        return set(problems) - {""}

    def statistics(self) -> Statistics:
        return pooled(self.statistics_of_each(), self._env_config.gatherers)

    def statistics_of_each(self) -> list[dict[str, State]]:
        return [statistics_of(env, self._env_config) for env in self._envs.values()]

    def load_statistics(self, statistics: State) -> None:
        for env in self._envs.values():
            env.statistics.load(statistics)

    def goal_outcomes(self, achieved: np.ndarray, desired: np.ndarray) -> GoalOutcomes:
        return goals.outcomes(self._first.env, achieved, desired)

    def frames(self) -> list[np.ndarray]:
        return self._first.camera.take() if self._first.camera else []

    def close(self) -> None:
        for env in self._envs.values():
            env.close()

    def _current(self) -> Observations:
        return self._batch(tuple(env.observation for env in self._envs.values()))

    def _batch(self, observations: tuple[list[np.ndarray], ...]) -> Observations:
        batch = {}
        for part, name in enumerate(self.spaces.parts):
            if len(observations) == 1:  # a view will do, since each observation is a new array
                batch[name] = observations[0][part][None]
            else:
                batch[name] = np.array([x[part] for x in observations])
        return batch
