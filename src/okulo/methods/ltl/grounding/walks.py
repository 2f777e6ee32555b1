"""Random play, from which a grounder learns before there is a policy."""

import numpy as np

from okulo.core.actions import Actions
from okulo.core.envs import Episode
from okulo.core.state import State
from okulo.methods.ltl.grounding.buffer import EpisodeBuffer
from okulo.methods.ltl.reward import LTLRewardWrapper


class RandomWalks:
    def __init__(self, actions: Actions, num_envs: int, rng: np.random.Generator) -> None:
        self._space = actions
        self._rng = rng
        self._actions = actions.random(num_envs, rng)
        self._left = np.zeros(num_envs, np.int64)

    def act(self, hold: int) -> np.ndarray:
        """Each action is kept for 1 to `hold` steps, where single steps would cancel out."""
        is_new = self._left == 0
        count = len(self._left)
        self._actions = np.where(is_new[:, None], self._space.random(count, self._rng), self._actions)
        self._left = np.where(is_new, self._rng.integers(hold, size=count), self._left - 1)
        return self._space.to_env(self._actions)

    def walk(
        self, reward_wrapper: LTLRewardWrapper, buffer: EpisodeBuffer, steps: int, hold: int
    ) -> list[Episode]:
        """Take `steps` steps in every env."""
        episodes = []
        for _ in range(steps):
            tasks = reward_wrapper.tasks.copy()
            step = reward_wrapper.step(self.act(hold))
            buffer.write(step, tasks)
            episodes += step.episodes
        return episodes

    def state_dict(self) -> State:
        return {"rng": self._rng.bit_generator.state, "actions": self._actions, "left": self._left}

    def load_state_dict(self, state: State) -> None:
        self._rng.bit_generator.state = state["rng"]
        self._actions = state["actions"].copy()
        self._left = state["left"].copy()
