"""The agent's side of an instruction: what it believes that it has seen, and has left to do."""

from collections.abc import Callable

import numpy as np

from okulo.core.envs import Step
from okulo.core.spaces import Observations
from okulo.core.state import State
from okulo.envs.wrappers import Wrapper
from okulo.methods.ltl.formula import Formula
from okulo.methods.ltl.grounding.buffer import EpisodeBuffer
from okulo.methods.ltl.reward import LTLRewardWrapper
from okulo.methods.ltl.task import TaskState, as_text, from_text, remaining_of
from okulo.methods.ltl.task_observation import task_observation, with_task

UNSEEN = -1
"""What was read before an episode's first step."""
Reader = Callable[[Observations], np.ndarray]
"""From observations to the symbols that they seem to show."""


class ProgressionWrapper(Wrapper):
    """Progresses each task by the symbols that `reader` sees, and adds what remains to the observation.

    Without a reader it takes the true remainder. An episode whose task it wrongly believes to be over is
    cut short, unrewarded. That is a truncation, since the fault is not the policy's.

    Every formula that it believes to remain is added to `met`, if that is given. If it is to `confirm`,
    a step counts only if the reader has seen the same on the step before.
    """

    inner: LTLRewardWrapper

    def __init__(
        self,
        reward_wrapper: LTLRewardWrapper,
        progression: str,
        reader: Reader | None,
        buffer: EpisodeBuffer | None = None,
        met: set[Formula] | None = None,
        confirm: bool = False,
    ) -> None:
        super().__init__(reward_wrapper)
        self.spaces = with_task(reward_wrapper.spaces, progression)
        self.bonus = 0.0
        self._progression = progression
        self._reader = reader
        self._buffer = buffer
        self._met = met
        self._confirm = confirm
        self._previous = [UNSEEN] * self.num_envs
        self.remaining: list[TaskState] = [task.start for task in reward_wrapper.tasks]
        self.latest: list[tuple[int, TaskState]] = []
        """For each env, the symbol that the last step showed, and what it left to do."""
        self._look()

    def step(self, actions: np.ndarray) -> Step:
        reward_wrapper = self.inner
        tasks = self.inner.tasks.copy()
        before = self.remaining
        step = reward_wrapper.step(actions)
        seen = self._reader(step.next_observation) if self._reader else step.symbols
        assert seen is not None
        symbols = seen.tolist()
        after = [task.advance(f, symbol) for task, f, symbol in zip(tasks, before, symbols, strict=True)]
        if self._confirm:
            for env, task in enumerate(tasks):
                if symbols[env] != self._previous[env] and not task.counts_steps:
                    after[env] = before[env]
            self._previous = symbols.copy()
        self.latest = list(zip(symbols, after, strict=True))
        # A finished formula has no value to bootstrap from, so the last open one stands in.
        self.remaining = [old if new.is_constant else new for old, new in zip(before, after, strict=True)]
        told = task_observation(self._progression, tasks, self.remaining, reward_wrapper.alphabet)

        ended = step.terminated | step.truncated
        is_over = np.array([f.is_constant for f in after])
        mistaken = is_over & ~ended
        if self._buffer:
            self._buffer.write(step, tasks, mistaken)
        episodes = step.episodes + reward_wrapper.abandon(mistaken)
        reward = step.reward
        if self.bonus:
            advanced = np.array([old != new for old, new in zip(before, after, strict=True)])
            reward = reward + np.float32(self.bonus) * (advanced & ~is_over & (reward == 0))
        self._look()
        if self._met is not None:
            self._met.update(map(remaining_of, {*before, *after, *self.remaining}))
        return Step(
            step.next_observation | told, reward, step.terminated, step.truncated | mistaken, episodes
        )

    def restart(self, which: np.ndarray) -> None:
        self.inner.restart(which)
        if self._buffer:
            self._buffer.drop_open_episodes(which)
        self._look()

    def state_dict(self) -> State:
        remaining = [as_text(state) for state in self.remaining]
        return {"inner": self.inner.state_dict(), "remaining": remaining, "previous": self._previous.copy()}

    def load_state_dict(self, state: State) -> None:
        self.inner.load_state_dict(state["inner"])
        self.remaining = [from_text(text) for text in state["remaining"]]
        self._previous = list(state.get("previous", self._previous))  # format 1 has none
        self._look()

    def _look(self) -> None:
        reward_wrapper = self.inner
        self.first = reward_wrapper.first
        for env in np.flatnonzero(self.first).tolist():
            self.remaining[env] = reward_wrapper.tasks[env].start
            self._previous[env] = UNSEEN
        told = task_observation(
            self._progression, reward_wrapper.tasks, self.remaining, reward_wrapper.alphabet
        )
        self.observation = reward_wrapper.observation | told
