"""Gymnasium envs as a batch, in this process."""

import itertools
import traceback
from pathlib import Path

import numpy as np

from okulo.envs.player import Player, Recipe
from okulo.errors import EnvError, OkuloError, warn
from okulo.interfaces.envs import Envs, Episode, Step
from okulo.interfaces.spaces import Observations
from okulo.interfaces.state import State
from okulo.seeding import derive


class EnvFailure(EnvError):
    """One env of a batch failed. `Checked` adds the env's name and the step."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(index, problem)
        self.index, self.problem = index, problem

    def named(self, name: str, step: int) -> EnvError:
        return EnvError(f"{name}, env {self.index}, at step {step:,}: {self.problem}.")


def explain(error: Exception) -> str:
    """An exception and the line that raised it, for messages that come without a traceback."""
    where = traceback.extract_tb(error.__traceback__)[-1]
    is_ours = Path(where.filename).is_relative_to(Path(__file__).parents[1])
    place = "" if is_ours else f" ({Path(where.filename).name}, line {where.lineno})"
    return f"{type(error).__name__}: {' '.join(str(error).split())}{place}"


class GymEnvs(Envs):
    """Envs number `indices` of a batch, so that a batch plays the same however it is divided."""

    def __init__(self, recipe: Recipe, seed: int, indices: range) -> None:
        self.num_envs = len(indices)
        self._players: dict[int, Player] = {}
        for index in indices:
            try:
                self._players[index] = player = Player(recipe, derive(seed, index))
                player.start(0)
            except Exception as error:
                self.close()
                if isinstance(error, OkuloError):
                    raise
                raise EnvFailure(index, f"raised {explain(error)}") from error
        self._leader = self._players[indices[0]]
        self.spaces, self.fps = self._leader.spaces, self._leader.fps
        self.observation = self._current()
        self.first = np.ones(self.num_envs, bool)

    def step(self, actions: np.ndarray) -> Step:
        results, episodes = [], []
        for (index, player), action in zip(self._players.items(), actions, strict=True):
            try:
                *result, game = player.step(action)
            except Exception as error:
                raise EnvFailure(index, f"raised {explain(error)}") from error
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
        for index, player in itertools.compress(self._players.items(), which):
            try:
                player.give_up()
            except Exception as error:
                raise EnvFailure(index, f"raised {explain(error)}") from error
        self.observation, self.first = self._current(), self.first | which

    def state(self) -> State:
        players = zip(self._players.values(), self.first, strict=True)
        return {"players": [player.state() | {"first": bool(first)} for player, first in players]}

    def restore(self, state: State) -> None:
        replayed = []
        for (index, player), saved in zip(self._players.items(), state["players"], strict=True):
            try:
                replayed.append(player.restore(saved))
            except Exception as error:
                raise EnvFailure(index, f"raised {explain(error)} while its episode was replayed") from error
        self.observation = self._current()
        self.first = np.array([saved["first"] for saved in state["players"]]) | ~np.array(replayed)
        if not all(replayed):
            warn(
                "The env did not repeat its episode from the same seed and actions, so new episodes start "
                "and the resume is not exact. Draw all of the env's randomness from self.np_random."
            )

    def frames(self) -> list[np.ndarray]:
        return self._leader.camera.take() if self._leader.camera else []

    def close(self) -> None:
        for player in self._players.values():
            player.close()

    def _current(self) -> Observations:
        return self._batch(tuple(player.observation for player in self._players.values()))

    def _batch(self, observations: tuple[list[np.ndarray], ...]) -> Observations:
        return dict(zip(self.spaces.parts, map(np.array, zip(*observations, strict=True)), strict=True))
