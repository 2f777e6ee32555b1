"""Collect steps, store them, and learn from replayed ones: what DQN, DRQN, DDPG, TD3 and SAC share."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from okulo.buffers import Replay
from okulo.buffers.hindsight import HindsightReplay
from okulo.buffers.replay import Transitions
from okulo.core.errors import warn
from okulo.core.metrics import Metrics, average
from okulo.core.policy import Inputs, to_device, to_inputs
from okulo.core.settings.agents import HindsightSettings, OffPolicySettings, ShiftSettings
from okulo.core.spaces import Observations
from okulo.core.state import State
from okulo.core.trainer import Context, StepResult
from okulo.methods.common.agent import Agent
from okulo.nn.dense import normal
from okulo.nn.shifts import shifted, shifted_points

S = TypeVar("S", bound=OffPolicySettings)
_OFFSETS = "(offsets)"
_GAINS = "(gains)"


class Futures(NamedTuple):
    """The K steps that followed each member of a batch."""

    inputs: Inputs
    """[K * B]"""
    actions: Tensor
    """[K, B, size]"""
    exist: Tensor
    """[K, B]: False after the episode's end."""


class ReplayBatch(NamedTuple):
    """Transitions on the device. The rewards, discounts and weights are [B]."""

    inputs: Inputs
    actions: Tensor
    rewards: Tensor
    discounts: Tensor
    next_inputs: Inputs
    weights: Tensor
    futures: Futures | None = None

    def targets(self, next_values: Tensor) -> Tensor:
        assert next_values.shape == self.rewards.shape
        return torch.addcmul(self.rewards, self.discounts, next_values)


class UpdateContext(NamedTuple):
    """What differs from one update to the next, besides the batch."""

    lr: float
    rng: np.random.Generator
    ends_cycle: bool


class OffPolicyAgent(Agent[S]):
    def __init__(self, settings: S, context: Context) -> None:
        super().__init__(settings, context)
        alpha = settings.priority_alpha if settings.prioritized else None
        layout = self.envs.spaces, self.envs.num_envs, settings.buffer_size, alpha
        self.replay: Replay
        if isinstance(settings, HindsightSettings) and settings.her:
            self.replay = HindsightReplay(*layout, settings.her_share, self.envs.goal_outcomes)
            self.replay.try_env(self.envs.observation)
        else:
            self.replay = Replay(*layout)
        self.replay.cache_frames_on(self.device, context.device_share)
        self.saved["replay"] = self.replay
        self.updates = 0
        self._draw_more: Callable[[int, float], Transitions | None] | None = None
        self._augmenting = settings if isinstance(settings, ShiftSettings) else ShiftSettings()
        self._propose = self.compiled(self.propose)
        self._update = self.compiled(self.update)
        if settings.learning_starts > context.total_steps:
            warn(f"--steps is below --learning-starts ({settings.learning_starts:,}): it will learn nothing.")

    @property
    def cycle(self) -> int:
        """The updates after which something more is due."""
        return 1

    @abstractmethod
    def propose(self, inputs: Inputs, rng: np.random.Generator) -> Tensor:
        """What the policy would do, before any exploration outside it."""

    def proposal(self) -> Tensor:
        with torch.no_grad():
            return self._propose(to_inputs(self.envs.observation, self.device), self.rng)

    @abstractmethod
    def explore(self) -> np.ndarray:
        """Standard actions for the envs' current observations."""

    @abstractmethod
    def update(self, batch: ReplayBatch, context: UpdateContext) -> tuple[Metrics, Tensor]:
        """Learn from one batch. Returns metrics and each transition's error [B]."""

    def schedules(self) -> dict[str, float]:
        return {"lr": self.now(self.settings.lr)}

    def train_step(self, length: int = 0) -> StepResult:
        """Collect up to the next multiple of `train_every`, or `length` steps of each env. Then update."""
        settings = self.settings
        envs = self.envs
        every = length * envs.num_envs * self.workers.size or settings.train_every
        before = self.steps
        episodes = []
        while not (rounds := self.steps // every - before // every):
            observation = envs.observation
            first = envs.first
            explores = self.steps >= settings.learning_starts or self.context.is_fine_tuning
            actions = self.explore() if explores else self.random_actions()
            step = self.step_envs(actions)
            self.replay.add(observation, first, actions, step)
            episodes += step.episodes
            if settings.normalize_observations:  # the buffer keeps raw ones, so old steps stay usable
                self.policy.preprocess.update(to_inputs(observation, self.device), self.workers)
        ratio = settings.replay_ratio
        due = int(self.steps * ratio) - int(before * ratio) if ratio else rounds * settings.gradient_steps
        if self.steps < settings.learning_starts or not due:
            return StepResult({}, episodes)
        updates = [self._replay_once() for _ in range(due)]
        return StepResult(average(updates) | self.schedules(), episodes)

    def also_replay(self, draw: Callable[[int, float], Transitions | None]) -> None:
        """Let another method add to each batch what `draw(n_step, gamma)` gives."""
        self._draw_more = draw

    def random_actions(self) -> np.ndarray:
        return self.envs.spaces.random_actions(self.envs.observation, self.rng)

    def state_dict(self) -> State:
        return super().state_dict() | {"updates": self.updates}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.updates = state["updates"]

    def learn(self) -> tuple[np.ndarray, Metrics, Tensor]:
        """Draw a batch and learn from it. Returns its slots, the metrics, and an error for each slot."""
        drawn = self.replay.sample(self.settings.batch_size, *self.horizon(), self.rng)
        if self._draw_more and (more := self._draw_more(*self.horizon())):
            drawn = self._joined(drawn, more)
        return drawn.slots, *self._update(self.batch_of(drawn), self.update_context())

    def horizon(self) -> tuple[int, float]:
        """The rewards that a target sums, and their discount."""
        return self.settings.n_step, self.settings.gamma

    def batch_of(self, drawn: Transitions) -> ReplayBatch:
        importance = self.importance(drawn.slots)
        if without_slots := len(drawn.rewards) - len(drawn.slots):
            importance = np.pad(importance, (0, without_slots), constant_values=importance.mean())
        actions, rewards, discounts, weights = self.on_device(
            drawn.actions, drawn.rewards, drawn.discounts, importance
        )
        inputs, next_inputs = map(self.replayed, (drawn.observations, drawn.next_observations))
        return ReplayBatch(inputs, actions, rewards, discounts, next_inputs, weights)

    def replayed(self, observations: Observations) -> Inputs:
        """With the random numbers for `preprocessed`, since a compiled update cannot draw them."""
        inputs = to_inputs(observations, self.device)
        if not (self._augmenting.random_shift or self._augmenting.random_brightness):
            return inputs
        size = len(self.policy.preprocess.images) or 1, len(next(iter(inputs.values())))
        if most := self._augmenting.random_shift:
            (inputs[_OFFSETS],) = self.on_device(self.rng.integers(-most, most, (*size, 2), endpoint=True))
        if deviation := self._augmenting.random_brightness:
            inputs[_GAINS] = 1 + deviation * normal(self.rng, (*size, 1, 1, 1), self.device).clamp_(-2, 2)
        return inputs

    def preprocessed(self, replayed: Inputs) -> Inputs:
        """Shifts come last. Else the normaliser would subtract a background that is in another place."""
        inputs = self.policy.preprocess(replayed)
        for index, name in enumerate(self.policy.preprocess.images):
            if _OFFSETS in replayed:
                inputs[name] = shifted(inputs[name], replayed[_OFFSETS][index], self._augmenting.random_shift)
            if _GAINS in replayed:
                inputs[name] = inputs[name] * replayed[_GAINS][index]
        for name, sides in self.policy.preprocess.points.items() if _OFFSETS in replayed else ():
            inputs[name] = shifted_points(inputs[name], replayed[_OFFSETS][0], sides)  # with the first image
        return inputs

    def update_context(self) -> UpdateContext:
        return UpdateContext(self.now(self.settings.lr), self.rng, self.updates % self.cycle == 0)

    def importance(self, slots: np.ndarray) -> np.ndarray:
        if priorities := self.replay.priorities:
            return priorities.weights(slots, self.now(self.settings.priority_beta))
        return np.ones(len(slots), np.float32)

    def on_device(self, *arrays: np.ndarray) -> list[Tensor]:
        return [to_device(array, self.device) for array in arrays]

    def _joined(self, own: Transitions, more: Transitions) -> Transitions:
        """Only its own have slots."""

        def join(first: Any, second: Any) -> Any:
            if isinstance(first, np.ndarray):
                return np.concatenate([first, second])
            return {name: torch.cat(self.on_device(x, second[name])) for name, x in first.items()}

        return Transitions(own.slots, *map(join, own[1:], more[1:]))

    def _replay_once(self) -> Metrics:
        self.updates += 1
        slots, metrics, errors = self.learn()
        if priorities := self.replay.priorities:
            priorities.update(slots, errors.detach()[: len(slots)].cpu().numpy())
        return {name: x.detach() if x.requires_grad else x for name, x in metrics.items()}
