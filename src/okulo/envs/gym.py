"""Gymnasium envs as a batch, in this process."""

import contextlib
import itertools
from collections.abc import Callable

import numpy as np

from okulo.core.envs import Envs, Episode, Step
from okulo.core.errors import EnvError, OkuloError, warn
from okulo.core.seeding import derive
from okulo.core.spaces import Observations
from okulo.core.state import State
from okulo.core.usercode import explain, notes_of, with_traceback
from okulo.envs.resumable import Player, Recipe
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
        self.index, self.problem = index, problem

    def named(self, name: str, step: int) -> EnvError:
        error = EnvError(f"{name}, env {self.index}, at step {step:,}: {self.problem}.")
        for note in notes_of(self):
            error.add_note(note)
        return error


def _failure(index: int, error: Exception, when: str = "") -> EnvFailure:
    remedy = "".join(f". The env's {text}" for symptom, text in _OLD_GYM.items() if symptom in str(error))
    return with_traceback(EnvFailure(index, f"raised {explain(error)}{when}{remedy}"), error)


class GymEnvs(Envs):
    """Envs number `indices` of a batch, so that a batch plays the same however it is divided."""

    def __init__(self, recipe: Recipe, seed: int, indices: range) -> None:
        self.num_envs, self._recipe = len(indices), recipe
        self._players: dict[int, Player] = {}
        for index in indices:
            try:
                with globals_kept():
                    self._players[index] = player = Player(recipe, derive(seed, index))
                    player.start(0)
            except Exception as error:
                self.close()
                if isinstance(error, OkuloError):
                    raise
                raise _failure(index, error) from error
        self._leader = leader = self._players[indices[0]]
        self.spaces, self.fps, self.cut_at, self.bounds = (
            leader.spaces,
            leader.fps,
            leader.cut_at,
            leader.bounds,
        )
        self._isolated: Callable[[], contextlib.AbstractContextManager[None]] = globals_kept
        if all(player.is_standard for player in self._players.values()):
            self._isolated = contextlib.nullcontext
        self.observation = self._current()
        self.first = np.ones(self.num_envs, bool)

    def step(self, actions: np.ndarray) -> Step:
        results, episodes = [], []
        with self._isolated():
            for (index, player), action in zip(self._players.items(), actions, strict=True):
                try:
                    *result, game = player.step(action)
                except Exception as error:
                    raise _failure(index, error) from error
                results.append(result)
                if game:
                    episodes.append(Episode(index, *game))
        observations, rewards, terminations, truncations, symbols = zip(*results, strict=True)
        terminated, truncated = np.array(terminations), np.array(truncations)
        next_observation = self._batch(observations)
        self.observation = self._current() if episodes else next_observation
        self.first = terminated | truncated
        labels = np.array(symbols) if self.spaces.propositions else None
        return Step(next_observation, np.array(rewards, np.float32), terminated, truncated, episodes, labels)

    def restart(self, which: np.ndarray) -> None:
        with self._isolated():
            for index, player in itertools.compress(self._players.items(), which):
                try:
                    player.give_up()
                except Exception as error:
                    raise _failure(index, error) from error
        self.observation, self.first = self._current(), self.first | which

    def state(self) -> State:
        states = []
        for (index, player), first in zip(self._players.items(), self.first, strict=True):
            try:
                states.append(player.state() | {"first": bool(first)})
            except Exception as error:
                raise _failure(index, error, " while it was saved") from error
        return {"players": states}

    def restore(self, state: State) -> None:
        for problem in self.restore_quietly(state):
            warn(problem)

    def restore_quietly(self, state: State) -> set[str]:
        """Returns the warnings, which a child process leaves to its parent."""
        results = []
        for (index, player), saved in zip(self._players.items(), state["players"], strict=True):
            try:
                with globals_kept():
                    results.append(player.restore(saved))
            except Exception as error:
                raise _failure(index, error, " while it was restored") from error
        returned, problems = zip(*results, strict=True)
        self.observation = self._current()
        self.first = np.array([saved["first"] for saved in state["players"]]) | ~np.array(returned)
        return set(problems) - {""}

    def statistics(self) -> Statistics:
        return pooled(self.statistics_of_each(), self._recipe.gatherers)

    def statistics_of_each(self) -> list[dict[str, State]]:
        return [player.statistics.gather() for player in self._players.values()]

    def frames(self) -> list[np.ndarray]:
        return self._leader.camera.take() if self._leader.camera else []

    def close(self) -> None:
        for player in self._players.values():
            player.close()

    def _current(self) -> Observations:
        return self._batch(tuple(player.observation for player in self._players.values()))

    def _batch(self, observations: tuple[list[np.ndarray], ...]) -> Observations:
        return dict(zip(self.spaces.parts, map(np.array, zip(*observations, strict=True)), strict=True))
