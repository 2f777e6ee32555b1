"""Envs made from other Envs."""

from collections.abc import Callable

import numpy as np

from okulo.core.envs import Envs, GoalOutcomes, Step
from okulo.core.errors import warn
from okulo.core.spaces import Observations, is_finite
from okulo.core.state import State
from okulo.envs.gym import EnvFailure

# Comparing every observation with its bounds would slow a small run by 4%.
_FIRST_CHECKS = 256
_CHECKS_APART = 31


class Wrapper(Envs):
    """Passes everything through. A subclass overrides what it changes."""

    def __init__(self, inner: Envs) -> None:
        self.inner = inner
        self.num_envs = inner.num_envs
        self.spaces = inner.spaces
        self.fps = inner.fps
        self.length = inner.length
        self.cut_at = inner.cut_at
        self.observation = inner.observation
        self.first = inner.first

    def step(self, actions: np.ndarray) -> Step:
        step = self.inner.step(actions)
        self.observation = self.inner.observation
        self.first = self.inner.first
        return step

    def restart(self, which: np.ndarray) -> None:
        self.inner.restart(which)
        self.observation = self.inner.observation
        self.first = self.inner.first

    def tour(self) -> tuple[Observations, np.ndarray] | None:
        return self.inner.tour() if self.spaces == self.inner.spaces else None

    def statistics(self) -> State:
        return self.inner.statistics()

    def load_statistics(self, statistics: State) -> None:
        self.inner.load_statistics(statistics)

    def goal_outcomes(self, achieved: np.ndarray, desired: np.ndarray) -> GoalOutcomes:
        return self.inner.goal_outcomes(achieved, desired)

    def state_dict(self) -> State:
        return self.inner.state_dict()

    def load_state_dict(self, state: State) -> None:
        self.inner.load_state_dict(state)
        self.observation = self.inner.observation
        self.first = self.inner.first

    def frames(self) -> list[np.ndarray]:
        return self.inner.frames()

    def close(self) -> None:
        self.inner.close()


class Hooked(Wrapper):
    """Calls a function before each step."""

    def __init__(self, inner: Envs, function: Callable[[], None]) -> None:
        super().__init__(inner)
        self._function = function

    def step(self, actions: np.ndarray) -> Step:
        self._function()
        return super().step(actions)


class ClipRewards(Wrapper):
    def step(self, actions: np.ndarray) -> Step:
        step = super().step(actions)
        return step._replace(reward=np.sign(step.reward), raw_reward=step.reward)

    def goal_outcomes(self, achieved: np.ndarray, desired: np.ndarray) -> GoalOutcomes:
        outcomes = super().goal_outcomes(achieved, desired)
        return outcomes._replace(rewards=np.sign(outcomes.rewards))


class FrameStack(Wrapper):
    """Observe the latest `size` frames, oldest first. An episode opens with its first frame repeated."""

    def __init__(self, inner: Envs, size: int) -> None:
        super().__init__(inner)
        self.spaces = inner.spaces.stacked(size)
        self.observation = {name: frame[:, None].repeat(size, 1) for name, frame in inner.observation.items()}

    def step(self, actions: np.ndarray) -> Step:
        step = self.inner.step(actions)
        stacks = {
            name: np.concatenate([self.observation[name][:, 1:], frame[:, None]], axis=1)
            for name, frame in step.next_observation.items()
        }
        self._go_on_from(stacks)
        return step._replace(next_observation=stacks)

    def restart(self, which: np.ndarray) -> None:
        self.inner.restart(which)
        self._go_on_from(self.observation)

    def state_dict(self) -> State:
        return {"inner": self.inner.state_dict(), "stacks": self.observation}

    def load_state_dict(self, state: State) -> None:
        self.inner.load_state_dict(state["inner"])
        self._go_on_from({name: stack.copy() for name, stack in state["stacks"].items()})

    def _go_on_from(self, stacks: Observations) -> None:
        self.observation = stacks
        self.first = self.inner.first
        if np.count_nonzero(self.first):
            self.observation = {name: stack.copy() for name, stack in stacks.items()}
            for name, frame in self.inner.observation.items():
                self.observation[name][self.first] = frame[self.first, None]


class Checked(Wrapper):
    """Stops at an env's first exception or NaN, and says which env it was and when.

    `stride` is how far a step of this batch moves the run's count of steps. If it `warns`, it also says
    once when an observation leaves the bounds of its space.
    """

    def __init__(self, inner: Envs, name: str, stride: int, warns: bool) -> None:
        super().__init__(inner)
        self._bounds = inner.bounds if warns else {}
        self._checks = 0
        self._name = name
        self._stride = stride
        self._steps = 0
        self._check(self.observation)

    def step(self, actions: np.ndarray) -> Step:
        self._steps += self._stride
        try:
            step = super().step(actions)
            if not is_finite(step.reward):
                index = int(np.isfinite(step.reward).argmin())
                raise EnvFailure(index, f"returned a reward of {step.reward[index]}")
            self._check(step.next_observation)
            if self.observation is not step.next_observation:
                self._check(self.observation)
        except EnvFailure as failure:
            raise failure.named(self._name, self._steps) from failure.__cause__
        return step

    def restart(self, which: np.ndarray) -> None:
        try:
            super().restart(which)
            self._check(self.observation)
        except EnvFailure as failure:
            raise failure.named(self._name, self._steps) from failure.__cause__

    def state_dict(self) -> State:
        try:
            return {"inner": self.inner.state_dict(), "steps": self._steps}
        except EnvFailure as failure:
            raise failure.named(self._name, self._steps) from failure.__cause__

    def load_state_dict(self, state: State) -> None:
        self._steps = state["steps"]
        try:
            super().load_state_dict(state["inner"])
        except EnvFailure as failure:
            raise failure.named(self._name, self._steps) from failure.__cause__

    def _check(self, observations: Observations) -> None:
        for name, part in self.spaces.parts.items():
            if found := part.problem_with(observations[name]):
                raise EnvFailure(found[0], f"returned {found[1]} in {name}")
        self._checks += 1
        if self._checks > _FIRST_CHECKS and self._checks % _CHECKS_APART:
            return
        for name, (low, high) in self._bounds.items():
            if np.count_nonzero(outside := (observations[name] < low) | (observations[name] > high)):
                where = tuple(np.argwhere(outside)[0])
                warn(
                    f"{self._name} left its observation space: {name} holds {observations[name][where]:.5g}, "
                    f"where the space has {low[where[1:]]:.5g} to {high[where[1:]]:.5g}. Images and bytes "
                    "are scaled by their upper bound."
                )
                self._bounds = {}
                break
