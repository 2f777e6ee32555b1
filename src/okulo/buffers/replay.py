"""A replay buffer that stores each frame once."""

from typing import Any, NamedTuple

import numpy as np
import torch

from okulo.buffers.frame_cache import DeviceFrameCache
from okulo.buffers.priorities import Priorities
from okulo.buffers.ring import Ring
from okulo.core.envs import Step
from okulo.core.errors import UsageError
from okulo.core.spaces import Observations, Spaces
from okulo.core.state import State

_NONE = -1
_TRUE = np.array(True)


class Transitions(NamedTuple):
    """Their target is `rewards + discounts * value(next_observations)`."""

    slots: np.ndarray
    observations: Observations
    actions: np.ndarray
    rewards: np.ndarray
    discounts: np.ndarray
    next_observations: Observations


class Windows(NamedTuple):
    """Runs of W successive steps. Arrays are [W, B] unless noted, and are padded where not `real`."""

    slots: np.ndarray
    """[B]: where each window starts."""
    observations: Observations
    """Those of all windows, without padding."""
    places: np.ndarray
    """[W + n, B]: which of the observations stands at each time of each window."""
    real: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    discounts: np.ndarray
    ends: np.ndarray
    """The time whose value each step's target bootstraps from."""


class Replay:
    """Each row holds one frame, a link to the row before it in its episode, and the step between the two.

    A frame stack is read by following links back, and an n-step return by following them forward. No link
    joins two episodes, and an episode's first row links to itself, which repeats the opening frame.
    `capacity` counts rows: one for each step, and one more for each episode.
    """

    def __init__(self, spaces: Spaces, num_envs: int, capacity: int, alpha: float | None = None) -> None:
        self._parts = spaces.parts
        self._capacity = capacity
        self._depth = max(part.stack for part in spaces.parts.values())
        longest_link = num_envs * (self._depth + 2)
        if capacity < longest_link:
            raise UsageError(f"--buffer-size must be at least {longest_link} for this many envs and frames.")
        layout = {f"frame/{name}": (part.shape, part.dtype) for name, part in spaces.parts.items()} | {
            "previous": ((), "int64"),
            "is_step": ((), "bool"),
            "action": ((spaces.actions.size,), spaces.actions.standard_dtype),
            "reward": ((), "float32"),
            "terminated": ((), "bool"),
        }
        # Rows too old to sample linger while a stack can still reach back to them.
        self._ring = Ring(capacity + (self._depth - 1) * longest_link, layout)
        self._following = np.full(self._ring.size, _NONE)
        self._latest = np.full(num_envs, _NONE)
        self.priorities = None if alpha is None else Priorities(self._ring.size, alpha)
        self._frame_cache: DeviceFrameCache | None = None

    def cache_frames_on(self, device: torch.device, share: float = 1.0) -> None:
        """If that is a GPU with room for the frames, observations are drawn as tensors on it."""
        self._frame_cache = DeviceFrameCache.if_it_fits(
            self._ring, [f"frame/{name}" for name in self._parts], device, share
        )

    def add(self, observation: Observations, first: np.ndarray, actions: np.ndarray, step: Step) -> None:
        """Record that standard `actions` answered `observation` and led to `step`."""
        ring = self._ring
        before = self._ring.count
        if True in first.tolist() or _NONE in self._latest.tolist():  # NumPy would take longer to start
            self._open(np.flatnonzero(first | (self._latest == _NONE)), observation)
        sources = self._latest % ring.size
        values = self._frames(step.next_observation, age=0)
        values.update(action=actions, reward=step.reward, terminated=step.terminated, is_step=_TRUE)
        self._latest = self._append(self._latest, values)
        self._following[sources] = self._latest
        if self.priorities:
            retired = np.arange(max(0, before - self._capacity), max(0, ring.count - self._capacity))
            self.priorities.admit(sources, retired % ring.size)

    def drop_latest(self, envs: np.ndarray) -> None:
        """Forget the steps that were just added for those envs. Their next ones open episodes."""
        assert not self.priorities
        slots = self._latest[envs] % self._ring.size
        self._following[self._ring.columns["previous"][slots] % self._ring.size] = _NONE
        self._ring.columns["is_step"][slots] = False
        self._latest[envs] = _NONE

    @property
    def is_empty(self) -> bool:
        """Whether it has no step to sample."""
        newest = self._ring.count
        slots = np.arange(max(0, newest - self._capacity), newest) % self._ring.size
        return bool((self._following[slots] == _NONE).all())

    def sample(self, count: int, n_step: int, gamma: float, rng: np.random.Generator) -> Transitions:
        """A return sums fewer than `n_step` rewards where its episode, or the buffer, ends sooner."""
        slots = self._draw(count, rng)
        actions, rewards, discounts, ends = self._returns(slots, n_step, gamma)
        return Transitions(slots, self._stacks(slots), actions, rewards, discounts, self._stacks(ends))

    def windows(self, count: int, steps: int, n_step: int, gamma: float, rng: np.random.Generator) -> Windows:
        """Any step is as likely to start one: an episode by its length, then a uniform start."""
        slots, exists = self._walk(self._draw(count, rng), steps + n_step - 1)
        places = np.where(exists, exists.cumsum().reshape(exists.shape) - 1, 0)
        ends = np.minimum(np.arange(steps)[:, None] + n_step, exists.sum(0) - 1)
        returns = self._returns(slots[:steps], n_step, gamma)[:3]
        return Windows(slots[0], self._stacks(slots[exists]), places, exists[1 : steps + 1], *returns, ends)

    def futures(self, slots: np.ndarray, steps: int) -> tuple[Observations, np.ndarray, np.ndarray]:
        """What followed `slots`: the observations [steps * B], the actions before them, and which exist."""
        reached, exist = (x[1:] for x in self._walk(slots, steps))
        return self._stacks(reached.ravel()), self._ring.columns["action"][reached], exist

    def state_dict(self) -> State:
        priorities = self.priorities.state_dict() if self.priorities else None
        return {"ring": self._ring.state_dict(), "latest": self._latest, "priorities": priorities}

    def load_state_dict(self, state: State) -> None:
        ring = self._ring
        ring.load_state_dict(state["ring"])
        self._latest = state["latest"].copy()
        if self._frame_cache:
            self._frame_cache.copied = 0
        rows = ring.numbers()
        previous = ring.columns["previous"][rows % ring.size]
        linked = ring.columns["is_step"][rows % ring.size] & (previous >= ring.count - ring.size)
        if ring.lost:
            linked &= ~self._needs_lost_rows(previous)
            self._latest[self._needs_lost_rows(self._latest)] = _NONE
        self._following[:] = _NONE
        self._following[previous[linked] % ring.size] = rows[linked]
        if self.priorities:
            leaves = state["priorities"]["leaves"].copy()
            leaves[np.flatnonzero(self._following == _NONE)] = 0
            self.priorities.load_state_dict(state["priorities"] | {"leaves": leaves})

    def _needs_lost_rows(self, rows: np.ndarray) -> np.ndarray:
        """Whether the stack that ends at each row has a frame that is lost."""
        needs = np.zeros(len(rows), bool)
        for _ in range(self._depth):
            needs |= self._ring.is_lost(rows)
            rows = self._ring.columns["previous"][rows % self._ring.size]
        return needs

    def _draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.priorities.sample(count, rng) if self.priorities else self._uniform(count, rng)

    def _advance(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slots a step later, or the same where there is none; and where there is one."""
        following = self._following[slots]
        goes_on = following != _NONE
        return np.where(goes_on, following % self._ring.size, slots), goes_on

    def _walk(self, starts: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """`starts` and the slots of the next steps [1 + steps, B], and which of those steps exist."""
        slots = np.tile(starts, (1 + steps, 1))
        exists = np.ones(slots.shape, bool)
        for time in range(steps):
            slots[time + 1], exists[time + 1] = self._advance(slots[time])
        return slots, exists

    def _returns(
        self, slots: np.ndarray, n_step: int, gamma: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The actions taken from `slots`, the sums of rewards, and the discounts of the slots reached."""
        columns = self._ring.columns
        (ends, _) = self._advance(slots)
        actions = columns["action"][ends]
        rewards = columns["reward"][ends]
        discounts = np.full(slots.shape, gamma, np.float32)
        for _ in range(n_step - 1):
            ends, goes_on = self._advance(ends)
            rewards += goes_on * discounts * columns["reward"][ends]
            discounts[goes_on] *= gamma
        discounts[columns["terminated"][ends]] = 0
        return actions, rewards, discounts, ends

    def _append(self, previous: np.ndarray, values: dict[str, np.ndarray]) -> np.ndarray:
        self._following[self._ring.next_slots(len(previous))] = _NONE
        return self._ring.append(len(previous), values | {"previous": previous})

    def _open(self, envs: np.ndarray, observation: Observations) -> None:
        """Store the stacks that open episodes. Repeats of the oldest frame, the usual case, take no rows."""
        stacks = {name: array[envs] for name, array in observation.items()}
        oldest = self._frames(stacks, age=self._depth - 1)
        latest = self._append(self._ring.count + np.arange(len(envs)), oldest)
        moved = np.zeros(len(envs), bool)
        for age in reversed(range(self._depth - 1)):
            frames = self._frames(stacks, age)
            for name, frame in frames.items():
                moved |= (frame != oldest[name]).reshape(len(envs), -1).any(1)
            if moved.any():
                latest[moved] = self._append(latest[moved], {name: x[moved] for name, x in frames.items()})
        self._latest[envs] = latest

    def _frames(self, stacks: Observations, age: int) -> dict[str, np.ndarray]:
        return {
            f"frame/{name}": stacks[name]
            if part.stack == 1
            else stacks[name][:, max(0, part.stack - 1 - age)]
            for name, part in self._parts.items()
        }

    def _stacks(self, slots: np.ndarray) -> Observations:
        columns = self._ring.columns
        history = slots[:, None].repeat(self._depth, 1) if self._depth > 1 else slots
        for index in reversed(range(self._depth - 1)):
            history[:, index] = columns["previous"][history[:, index + 1]] % self._ring.size
        take: Any = (
            self._frame_cache.take
            if self._frame_cache
            else lambda name, rows: columns[name].take(rows, axis=0)
        )
        return {
            name: take(f"frame/{name}", slots if part.stack == 1 else history[:, -part.stack :])
            for name, part in self._parts.items()
        }

    def _uniform(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw rows, and draw again for those from which no step was taken."""
        newest = self._ring.count
        size = self._ring.size
        oldest = max(0, newest - self._capacity)

        def draw() -> np.ndarray:
            drawn = rng.integers(oldest, newest, 2 * count)
            drawn = drawn % size if newest > size else drawn
            return drawn[self._following[drawn] != _NONE]

        slots = draw()
        while len(slots) < count:
            slots = np.concatenate([slots, draw()])
        return slots[:count]
