"""The wrapper that sets tasks and pays for them. It is the only part of training that reads true labels."""

import numpy as np

from okulo.core.envs import Envs, Episode, Step
from okulo.core.errors import UsageError
from okulo.core.state import State
from okulo.envs.wrappers import Wrapper
from okulo.methods.ltl.cycles import Cycle
from okulo.methods.ltl.formula import TRUE
from okulo.methods.ltl.spelling import Alphabet, spelled
from okulo.methods.ltl.task import TaskState, as_text, from_text
from okulo.methods.ltl.task_sets import Source


class LTLRewardWrapper(Wrapper):
    """Pays +1 when the task is done and -1 when it has failed, and ends the episode. The env's own reward
    is dropped, and so are its labels, unless they are `revealed`. A task without an end is never done, and
    each of its cycles pays `cycle_reward`.

    Env i takes the tasks numbered i, i + N, i + 2N and so on. `limit`, unless 0, cuts an episode short.
    """

    def __init__(
        self, inner: Envs, source: Source, gamma: float, limit: int, revealed: bool, overlap: bool = False
    ) -> None:
        super().__init__(inner)
        self.alphabet = Alphabet(inner.spaces.propositions, overlap)
        self.cycle_reward = 1.0
        self.gamma = gamma
        self.limit = limit
        self._source = source
        self._revealed = revealed
        self._numbers = list(range(self.num_envs))
        self._stride = self.num_envs
        self.tasks = [source(number) for number in self._numbers]
        self._remaining = [task.start for task in self.tasks]
        self._discounted_cycles = np.zeros(self.num_envs)
        self._lengths = np.zeros(self.num_envs, np.int64)

    def step(self, actions: np.ndarray) -> Step:
        step = super().step(actions)
        assert step.symbols is not None
        before = self._remaining
        moves = zip(self.tasks, before, self._checked(step.symbols.tolist()), strict=True)
        self._remaining = [task.advance(remaining, symbol) for task, remaining, symbol in moves]
        reward = np.array([f.is_constant and (1 if f is TRUE else -1) for f in self._remaining], np.float32)
        completes = np.zeros(self.num_envs, bool)
        if Cycle in map(type, before):
            completes[:] = list(map(_completes_cycle, before, self._remaining))
            self._discounted_cycles += completes * self.gamma**self._lengths
        self._lengths += 1
        terminated = step.terminated | (reward != 0)
        truncated = (step.truncated | (self._lengths == self.limit)) & ~terminated
        episodes = self._end(terminated | truncated, ~self.first, reward, before)
        reward[completes] = self.cycle_reward
        symbols = step.symbols if self._revealed else None
        return Step(step.next_observation, reward, terminated, truncated, episodes, symbols)

    def abandon(self, which: np.ndarray) -> list[Episode]:
        """End those envs' episodes unrewarded."""
        return self._end(which, which, np.zeros(self.num_envs), self._remaining)

    def restart(self, which: np.ndarray) -> None:
        self.abandon(which)

    def assign(self, number: int) -> None:
        """Give every env this one task, from its next episode on."""
        self._numbers = [number] * self.num_envs
        self._stride = 0

    def tour(self) -> None:
        return None  # it would show labels

    def state_dict(self) -> State:
        remaining = [as_text(state) for state in self._remaining]
        own = {"numbers": self._numbers, "stride": self._stride, "lengths": self._lengths}
        own["discounted_cycles"] = self._discounted_cycles
        return {"inner": self.inner.state_dict(), "remaining": remaining, **own}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state["inner"])
        self._numbers = list(state["numbers"])
        self._stride = state["stride"]
        self.tasks = [self._source(number) for number in self._numbers]
        self._lengths = state["lengths"] * ~self.first  # an env that could not be restored starts anew
        self._discounted_cycles = state.get("discounted_cycles", 0.0) * ~self.first  # format 1 has none
        saved = zip(self.tasks, state["remaining"], self.first, strict=True)
        self._remaining = [task.start if first else from_text(x) for task, x, first in saved]

    def _checked(self, symbols: list[int]) -> list[int]:
        if not self.alphabet.overlap and (most := max(symbols, key=int.bit_count)).bit_count() > 1:
            raise UsageError(
                f"The env reports {spelled(most, self.alphabet.names)} on one step, but this run takes one "
                "proposition at a time. Train with --overlap, or report a set on every step."
            )
        return symbols

    def _end(
        self, which: np.ndarray, still_playing: np.ndarray, verdicts: np.ndarray, before: list[TaskState]
    ) -> list[Episode]:
        if (to_restart := which & still_playing).any():
            super().restart(to_restart)
        episodes = []
        for env in np.flatnonzero(which).tolist():
            episodes.append(
                self._episode(env, float(verdicts[env]), (before if verdicts[env] else self._remaining)[env])
            )
            self._numbers[env] += self._stride
            self.tasks[env] = self._source(self._numbers[env])
            self._remaining[env] = self.tasks[env].start
            self._lengths[env] = self._discounted_cycles[env] = 0
        return episodes

    def _episode(self, env: int, verdict: float, last_open: TaskState) -> Episode:
        """In the scores, a cycle counts 1."""
        length = int(self._lengths[env])
        cycles = last_open.completed if isinstance(last_open, Cycle) else 0
        score = verdict + cycles
        measures = {
            "success_rate": float(verdict >= 0 and score > 0),
            "failure_rate": float(verdict < 0),
            "discounted_return": (verdict and verdict * self.gamma ** (length - 1))
            + float(self._discounted_cycles[env]),
            "reward_per_step": score and score / length,
        }
        return Episode(
            env, score, length, measures | ({"cycles": cycles} if isinstance(last_open, Cycle) else {})
        )


def _completes_cycle(before: TaskState, after: TaskState) -> bool:
    return isinstance(before, Cycle) and isinstance(after, Cycle) and after.completed > before.completed
