"""Collect steps, store them, and learn from replayed ones: what DQN, DRQN, DDPG, TD3 and SAC share."""

from abc import abstractmethod
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from okulo.buffers import Replay
from okulo.buffers.hindsight import HindsightReplay
from okulo.core.errors import warn
from okulo.core.metrics import Metrics, average
from okulo.core.policy import Inputs, to_device, to_inputs
from okulo.core.settings.agents import HindsightSettings, OffPolicySettings, ShiftSettings
from okulo.core.spaces import Observations
from okulo.core.state import State
from okulo.core.trainer import Context, StepResult
from okulo.methods.common.agent import Agent
from okulo.nn.shifts import shifted

S = TypeVar("S", bound=OffPolicySettings)
_OFFSETS = "(offsets)"


class ReplayBatch(NamedTuple):
    """Transitions on the device. All but `inputs`, `next_inputs` and `actions` are [B]."""

    inputs: Inputs
    actions: Tensor
    rewards: Tensor
    discounts: Tensor
    next_inputs: Inputs
    weights: Tensor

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
        self.replay.cache_frames_on(self.device)
        self.saved["replay"] = self.replay
        self.updates = 0
        self._most_shift = settings.random_shift if isinstance(settings, ShiftSettings) else 0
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
        if self.steps < settings.learning_starts:
            return StepResult({}, episodes)
        updates = [self._replay_once() for _ in range(rounds * settings.gradient_steps)]
        return StepResult(average(updates) | self.schedules(), episodes)

    def random_actions(self) -> np.ndarray:
        return self.envs.spaces.random_actions(self.envs.observation, self.rng)

    def state_dict(self) -> State:
        return super().state_dict() | {"updates": self.updates}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.updates = state["updates"]

    def learn(self) -> tuple[np.ndarray, Metrics, Tensor]:
        """Draw a batch and learn from it. Returns its slots, the metrics, and an error for each slot."""
        settings = self.settings
        drawn = self.replay.sample(settings.batch_size, settings.n_step, settings.gamma, self.rng)
        actions, rewards, discounts, weights = self.on_device(
            drawn.actions, drawn.rewards, drawn.discounts, self.importance(drawn.slots)
        )
        inputs, next_inputs = map(self.replayed, (drawn.observations, drawn.next_observations))
        batch = ReplayBatch(inputs, actions, rewards, discounts, next_inputs, weights)
        return drawn.slots, *self._update(batch, self.update_context())

    def replayed(self, observations: Observations) -> Inputs:
        """With the random numbers for `preprocessed`, since a compiled update cannot draw them."""
        inputs = to_inputs(observations, self.device)
        if most := self._most_shift:
            size = len(next(iter(inputs.values()))), len(self.policy.preprocess.images), 2
            (inputs[_OFFSETS],) = self.on_device(self.rng.integers(-most, most, size, endpoint=True))
        return inputs

    def preprocessed(self, replayed: Inputs) -> Inputs:
        """Shifts come last. Else the normaliser would subtract a background that is in another place."""
        inputs = self.policy.preprocess(replayed)
        for index, name in enumerate(self.policy.preprocess.images if self._most_shift else ()):
            inputs[name] = shifted(inputs[name], replayed[_OFFSETS][:, index], self._most_shift)
        return inputs

    def update_context(self) -> UpdateContext:
        return UpdateContext(self.now(self.settings.lr), self.rng, self.updates % self.cycle == 0)

    def importance(self, slots: np.ndarray) -> np.ndarray:
        if priorities := self.replay.priorities:
            return priorities.weights(slots, self.now(self.settings.priority_beta))
        return np.ones(len(slots), np.float32)

    def on_device(self, *arrays: np.ndarray) -> list[Tensor]:
        return [to_device(array, self.device) for array in arrays]

    def _replay_once(self) -> Metrics:
        self.updates += 1
        slots, metrics, errors = self.learn()
        if priorities := self.replay.priorities:
            priorities.update(slots, errors.detach().cpu().numpy())
        return {name: value.detach() for name, value in metrics.items()}
