"""The wrapper that sets tasks and pays for them. It is the only part of training that reads true labels."""

import numpy as np

from okulo.core.envs import Envs, Episode, Step
from okulo.core.state import State
from okulo.envs.wrappers import Wrapper
from okulo.methods.ltl.formula import TRUE, decode
from okulo.methods.ltl.task_sets import Source


class LTLRewardWrapper(Wrapper):
    """Pays +1 when the task is done and -1 when it has failed, and ends the episode. The env's own reward
    is dropped, and so are its labels, unless they are `revealed`.

    Env i takes the tasks numbered i, i + N, i + 2N and so on. `limit`, unless 0, cuts an episode short.
    """

    def __init__(self, inner: Envs, source: Source, gamma: float, limit: int, revealed: bool) -> None:
        super().__init__(inner)
        self.gamma = gamma
        self.limit = limit
        self._source = source
        self._revealed = revealed
        self._numbers = list(range(self.num_envs))
        self._stride = self.num_envs
        self.tasks = [source(number) for number in self._numbers]
        self._remaining = [task.formula for task in self.tasks]
        self._lengths = np.zeros(self.num_envs, np.int64)

    def step(self, actions: np.ndarray) -> Step:
        step = super().step(actions)
        assert step.symbols is not None
        moves = zip(self.tasks, self._remaining, step.symbols.tolist(), strict=True)
        self._remaining = [task.advance(remaining, symbol) for task, remaining, symbol in moves]
        reward = np.array([f.is_constant and (1 if f is TRUE else -1) for f in self._remaining], np.float32)
        self._lengths += 1
        terminated = step.terminated | (reward != 0)
        truncated = (step.truncated | (self._lengths == self.limit)) & ~terminated
        episodes = self._end(terminated | truncated, ~self.first, reward)
        symbols = step.symbols if self._revealed else None
        return Step(step.next_observation, reward, terminated, truncated, episodes, symbols)

    def abandon(self, which: np.ndarray) -> list[Episode]:
        """End those envs' episodes unrewarded."""
        return self._end(which, which, np.zeros(self.num_envs))

    def restart(self, which: np.ndarray) -> None:
        self.abandon(which)

    def assign(self, number: int) -> None:
        """Give every env this one task, from its next episode on."""
        self._numbers = [number] * self.num_envs
        self._stride = 0

    def tour(self) -> None:
        return None  # it would show labels

    def state_dict(self) -> State:
        remaining = [formula.code.hex() for formula in self._remaining]
        own = {"numbers": self._numbers, "stride": self._stride, "lengths": self._lengths}
        return {"inner": self.inner.state_dict(), "remaining": remaining, **own}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state["inner"])
        self._numbers = list(state["numbers"])
        self._stride = state["stride"]
        self.tasks = [self._source(number) for number in self._numbers]
        self._lengths = state["lengths"] * ~self.first  # an env that could not be restored starts anew
        saved = zip(self.tasks, state["remaining"], self.first, strict=True)
        self._remaining = [task.formula if first else decode(bytes.fromhex(x)) for task, x, first in saved]

    def _end(self, which: np.ndarray, still_playing: np.ndarray, rewards: np.ndarray) -> list[Episode]:
        if (to_restart := which & still_playing).any():
            super().restart(to_restart)
        episodes = []
        for env in np.flatnonzero(which).tolist():
            score = float(rewards[env])
            length = int(self._lengths[env])
            measures = {
                "success_rate": float(score > 0),
                "failure_rate": float(score < 0),
                "discounted_return": score and score * self.gamma ** (length - 1),
                "reward_per_step": score and score / length,
            }
            episodes.append(Episode(env, score, length, measures))
            self._numbers[env] += self._stride
            self.tasks[env] = self._source(self._numbers[env])
            self._remaining[env] = self.tasks[env].formula
            self._lengths[env] = 0
        return episodes
