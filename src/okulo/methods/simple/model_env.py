"""Envs that are a world model."""

from collections.abc import Callable

import numpy as np

from okulo.core.envs import Envs, Episode, Step
from okulo.core.state import State
from okulo.methods.simple.actions import none, stored
from okulo.methods.simple.experience import pushed
from okulo.methods.simple.model import WorldModel

Starts = Callable[[np.ndarray, np.random.Generator], tuple[np.ndarray, np.ndarray]]
"""Real stacks for the envs of those numbers, and the actions that led to their frames."""


class WorldModelEnv(Envs):
    """An episode starts from a real stack. It ends where the model says so, or is cut when the horizon is up.

    All envs share one clock, so that they are cut together and an agent bootstraps in one batch. They are
    blank until `begin`.
    """

    newest: np.ndarray
    """The cells that the last step led to, even if it ended an episode."""
    doubt: np.ndarray
    """The model's, about the last step."""

    def __init__(self, model: WorldModel, num_envs: int, starts: Starts, rng: np.random.Generator) -> None:
        self._model = model
        self._starts = starts
        self._rng = rng
        self.num_envs = num_envs
        self.spaces = model.tokenizer.spaces
        self.horizon = 0
        self.bonus = 0.0
        self._stacks = np.zeros((num_envs, model.tokenizer.stack, *model.tokenizer.shape), np.uint8)
        self._history = none(self.spaces.actions, num_envs, model.tokenizer.stack)
        self._scores = np.zeros(num_envs)
        self._lengths = np.zeros(num_envs, int)
        self._time = 0
        self.observation = model.tokenizer.shown(self._stacks)
        self.first = np.ones(num_envs, bool)

    def begin(self, horizon: int) -> None:
        self.horizon = horizon
        self._time = 0
        self.restart(np.ones(self.num_envs, bool))
        self.newest = self._stacks[:, -1]

    def step(self, actions: np.ndarray) -> Step:
        self._history = pushed(self._history, stored(self.spaces.actions, actions))
        cells, rewards, ended, self.doubt = self._model.dream(
            self._stacks, self._history, self._rng, self.bonus
        )
        self._stacks = pushed(self._stacks, cells)
        self.newest = cells
        self._time = self._time + 1 if self._time + 1 < self.horizon else 0
        self._scores = self._scores + rewards
        self._lengths = self._lengths + 1
        seen = self.observation = self._model.tokenizer.shown(self._stacks)
        cut = ~ended & (self._time == 0)
        self.first = ended | cut
        episodes = [
            Episode(x, self._scores[x].item(), self._lengths[x].item())
            for x in self.first.nonzero()[0].tolist()
        ]
        if episodes:
            self.restart(self.first)
        return Step(seen, rewards, ended, cut, episodes)

    def restart(self, which: np.ndarray) -> None:
        stacks, history = self._starts(np.flatnonzero(which), self._rng)
        self._stacks = self._stacks.copy()
        self._history = self._history.copy()
        self._stacks[which] = stacks
        self._history[which] = history
        self._scores = self._scores * ~which
        self._lengths = self._lengths * ~which
        self.observation = {name: array.copy() for name, array in self.observation.items()}
        for name, array in self._model.tokenizer.shown(stacks).items():
            self.observation[name][which] = array
        self.first = self.first | which

    def state_dict(self) -> State:
        arrays = [self._stacks, self._history, self._scores, self._lengths, self.first]
        return {"arrays": arrays, "clock": [self.horizon, self._time], "rng": self._rng.bit_generator.state}

    def load_state_dict(self, state: State) -> None:
        self._stacks, self._history, self._scores, self._lengths, self.first = (
            x.copy() for x in state["arrays"]
        )
        (self.horizon, self._time) = state["clock"]
        self._rng.bit_generator.state = state["rng"]
        self.observation = self._model.tokenizer.shown(self._stacks)

    def frames(self) -> list[np.ndarray]:
        return []
