"""Steps kept until their episode is whole."""

import numpy as np

from okulo.core.envs import Step
from okulo.core.spaces import Observations, Spaces
from okulo.core.state import State

_Row = tuple[np.ndarray, ...]  # each part of the observation, then action, reward and whether it is last


class EpisodeBuffer:
    def __init__(self, spaces: Spaces, num_envs: int) -> None:
        self._names = list(spaces.parts)
        self._layout = [(part.stacked_shape, part.dtype) for part in spaces.parts.values()]
        self._layout += [
            ((spaces.actions.size,), spaces.actions.standard_dtype),
            ((), "float32"),
            ((), "bool"),
        ]
        self._open: list[list[_Row]] = [[] for _ in range(num_envs)]
        self._whole: list[_Row] = []
        self.finished = 0

    def add(self, observation: Observations, first: np.ndarray, actions: np.ndarray, step: Step) -> None:
        columns = (*observation.values(), actions, step.reward, step.terminated | step.truncated)
        for episode, opens, row in zip(self._open, first, zip(*columns, strict=True), strict=True):
            if opens:
                episode.clear()
            episode.append(row)
            if row[-1]:
                self._whole += episode
                self.finished += 1
                episode.clear()

    def take(self) -> tuple[Observations, np.ndarray, np.ndarray, np.ndarray]:
        """Remove the whole episodes, end to end: observations, actions, rewards, and which steps are last."""
        *parts, actions, rewards, last = self._columns(self._whole)
        self._whole = []
        self.finished = 0
        return dict(zip(self._names, parts, strict=True)), actions, rewards, last

    def state_dict(self) -> State:
        return {"open": [self._columns(rows) for rows in self._open], "whole": self._columns(self._whole)}

    def load_state_dict(self, state: State) -> None:
        def rows(columns: list[np.ndarray]) -> list[_Row]:
            return list(zip(*(column.copy() for column in columns), strict=True))

        self._open = [rows(columns) for columns in state["open"]]
        self._whole = rows(state["whole"])
        self.finished = int(state["whole"][-1].sum())

    def _columns(self, rows: list[_Row]) -> list[np.ndarray]:
        return [
            np.array([row[index] for row in rows], dtype).reshape(len(rows), *shape)
            for index, (shape, dtype) in enumerate(self._layout)
        ]
