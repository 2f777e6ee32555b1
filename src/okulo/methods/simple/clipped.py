"""The clipped score, which the original reports beside the raw one."""

import numpy as np

from okulo.core.envs import Envs, Step
from okulo.core.state import State
from okulo.envs.wrappers import Wrapper


class ClippedScores(Wrapper):
    """Adds to each episode the sum of the signs of its rewards."""

    def __init__(self, inner: Envs, seed: int = 0, recording: bool = False) -> None:
        super().__init__(inner)
        self._sums = np.zeros(self.num_envs)

    def step(self, actions: np.ndarray) -> Step:
        step = super().step(actions)
        episodes = []
        self._sums = self._sums + np.sign(step.reward)
        for episode in step.episodes:
            measures = {**episode.measures, "clipped_mean": float(self._sums[episode.env])}
            episodes.append(episode._replace(measures=measures))
            self._sums[episode.env] = 0
        return step._replace(episodes=episodes)

    def state_dict(self) -> State:
        return self.inner.state_dict() | {"clipped": self._sums}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._sums = np.array(state.get("clipped", self._sums))  # format 1 has none
