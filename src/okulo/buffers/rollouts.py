"""Fresh experience for an actor-critic, with its advantages."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from okulo.buffers.returns import generalized_advantages
from okulo.core.batch import RolloutBatch
from okulo.core.envs import Episode, Step
from okulo.core.policy import Inputs, to_inputs
from okulo.core.settings.agents import RolloutSettings
from okulo.core.spaces import Observations
from okulo.core.state import State
from okulo.core.trainer import Context
from okulo.nn.actor_critic import ValuingPolicy
from okulo.nn.moments import RunningMoments
from okulo.nn.preprocess import NORMALIZED_BOUND

_BYTES_SHUFFLED_AT_ONCE = 1 << 20  # a larger rollout is gathered a batch at a time, which stays in the cache


@dataclass(frozen=True)
class Rollout:
    steps: RolloutBatch
    """All T x N steps, with the RNN state before every one of them."""
    num_envs: int
    episodes: list[Episode]

    def whole(self) -> RolloutBatch:
        return self.steps._replace(rnn_state=self.steps.rnn_state[: self.num_envs])

    def minibatches(self, size: int, length: int, rng: np.random.Generator) -> Iterator[RolloutBatch]:
        """One pass in random order, in near-equal batches of at most `size` steps, or of one sequence.

        Sequences are `length` steps long, or the next length that divides the rollout.
        """
        rnn_state = self.steps.rnn_state
        total = len(rnn_state) // self.num_envs
        length = next(n for n in range(min(length, total), total + 1) if total % n == 0)
        rows = np.arange(len(rnn_state)).reshape(-1, length, self.num_envs)
        sequences = rows.transpose(1, 0, 2).reshape(length, -1)  # one in each column
        sequences = sequences[:, rng.permutation(sequences.shape[1])]
        count = -(-sequences.shape[1] // max(1, size // length))
        if length == 1 and sum(x.nbytes for x in self.steps.inputs.values()) <= _BYTES_SHUFFLED_AT_ONCE:
            return self.steps.select(sequences).split(count)
        return map(self.steps.select, np.array_split(sequences, count, axis=1))

    def about_values(self) -> dict[str, float]:
        """Their mean, and the variance that they explain: 1 if all, 0 if no more than a constant does."""
        returns = self.steps.returns
        advantages = self.steps.advantages
        variance = float(returns.var(correction=0))
        explained = 1 - float(advantages.var(correction=0)) / variance if variance else 0.0
        return {"value": float(self.steps.values.mean()), "explained_variance": explained}


class Collector:
    """Collects rollouts with a policy, and carries its RNN state from one rollout to the next."""

    def __init__(
        self,
        policy: ValuingPolicy,
        context: Context,
        step_envs: Callable[[np.ndarray], Step],
        rng: np.random.Generator,
        compiled: Callable[[Any], Any] = lambda method: method,
    ) -> None:
        """`step_envs` takes standard actions, [N, size]."""
        self._policy = policy
        self._step_envs = step_envs
        self._rng = rng
        self._envs = context.envs
        self._device = context.device
        self._workers = context.workers
        self._rnn_state = torch.zeros(
            self._envs.num_envs, policy.training_rnn_state_size, device=self._device
        )
        self._running_returns = np.zeros(self._envs.num_envs, np.float32)
        self._return_moments = RunningMoments(())
        self._decide = compiled(self.decide)

    def decide(self, inputs: Inputs, rnn_state: Tensor, noise: Tensor) -> tuple[Tensor, ...]:
        """The actions; then, unless they can wait, the head's parameters, the values and any RNN state."""
        policy = self._policy
        if policy.values_can_wait:
            return (policy.head.sample(policy.distribution(inputs, rnn_state)[0], noise),)
        dist_params, values, rnn_state = policy(inputs, rnn_state)
        decision = policy.head.sample(dist_params, noise), dist_params, values
        return (*decision, rnn_state) if policy.rnn_state_size else decision

    def _actor(
        self, observations: Inputs, noises: Tensor, hold: int, notes: list[tuple[Tensor, ...]]
    ) -> Callable[[int], np.ndarray]:
        """From a time to its actions. It fills `observations`, and notes what cannot be worked out later."""
        envs = self._envs
        policy = self._policy
        if policy.values_can_wait and (numpy_actor := policy.numpy_actor(envs.num_envs)):
            ((name, rows),) = ((name, x.numpy()) for name, x in observations.items())
            draws = noises.numpy()

            def quickly(time: int) -> np.ndarray:
                rows[time] = envs.observation[name]
                return (numpy_actor(envs.observation)[:, None] + draws[time // hold]).argmax(2)

            return quickly
        places = {name: x.unbind() for name, x in observations.items()}
        each = noises.unbind()

        def act(time: int) -> np.ndarray:
            inputs = {
                name: x[time].copy_(torch.from_numpy(envs.observation[name])) for name, x in places.items()
            }
            rnn_state = self._rnn_state
            if policy.rnn_state_size:
                rnn_state = rnn_state * torch.as_tensor(~envs.first, device=self._device)[:, None]
            actions, *more = self._decide(inputs, rnn_state, each[time // hold])
            self._rnn_state = more[2] if policy.rnn_state_size else rnn_state
            notes.append((rnn_state, *more[:2]))
            return actions.cpu().numpy()

        return act

    @torch.no_grad()
    def collect(self, settings: RolloutSettings, length: int = 0) -> Rollout:
        """So many steps of each env, or by default `rollout_steps`."""
        envs = self._envs
        policy = self._policy
        head = self._policy.head
        shape = (length or settings.rollout_steps, envs.num_envs)
        seen = to_inputs(envs.observation, self._device)
        observations = {name: x.new_empty(shape[0], *x.shape) for name, x in seen.items()}
        rewards = np.empty(shape, np.float32)
        next_values = np.zeros(shape, np.float32)
        first, terminated, truncated = (np.empty(shape, bool) for _ in range(3))
        actions = np.empty((*shape, envs.spaces.actions.size), envs.spaces.actions.standard_dtype)
        notes = list[tuple[Tensor, ...]]()
        episodes = []
        # Held noise explores further than noise that cancels out, at the price of a biased gradient.
        noises = head.noise(self._rng, -(-shape[0] // settings.noise_hold), shape[1])
        act = self._actor(observations, noises, settings.noise_hold, notes)

        for time in range(shape[0]):
            first[time] = envs.first
            actions[time] = act(time)
            step = self._step_envs(actions[time])
            rewards[time] = step.reward
            terminated[time] = step.terminated
            truncated[time] = step.truncated
            episodes += step.episodes
            if time == shape[0] - 1 or True in step.truncated.tolist():  # no next step sees where it led
                next_values[time] = self._value(step.next_observation)

        inputs = {name: x.flatten(0, 1) for name, x in observations.items()}
        action = self._flat(actions)
        if policy.values_can_wait:
            dist_params, value, rnn_state = policy(inputs, self._rnn_state.repeat(shape[0], 1))
        else:
            rnn_state, dist_params, value = map(torch.cat, zip(*notes, strict=True))
        values = value.view(shape).cpu().numpy()
        np.copyto(next_values[:-1], values[1:], where=~truncated[:-1])
        if settings.normalize_rewards:
            rewards = self._scale(rewards, first, settings.reward_gamma or settings.gamma)
        discounts = {"gamma": settings.gamma, "gae_lambda": settings.gae_lambda}
        advantages = generalized_advantages(rewards, values, next_values, terminated, truncated, **discounts)
        targets = self._flat(advantages), self._flat(advantages + values), value
        batch = RolloutBatch(
            inputs, rnn_state, self._flat(first), action, head.log_prob(dist_params, action), *targets
        )
        return Rollout(batch, envs.num_envs, episodes)

    def state_dict(self) -> State:
        moments = dict(self._return_moments.state_dict())
        return {"memory": self._rnn_state, "running_returns": self._running_returns, "moments": moments}

    def load_state_dict(self, state: State) -> None:
        self._rnn_state = state["memory"].to(self._device, copy=True)
        self._running_returns = state["running_returns"].copy()
        self._return_moments.load_state_dict(state["moments"])

    def start_from(self, state: State) -> None:
        """Values keep their meaning only if rewards keep their scale."""
        self._return_moments.load_state_dict(state["moments"])

    def _value(self, observations: Observations) -> np.ndarray:
        return self._policy(to_inputs(observations, self._device), self._rnn_state)[1].cpu().numpy()

    def _flat(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).flatten(0, 1).to(self._device, copy=True)

    def _scale(self, rewards: np.ndarray, first: np.ndarray, gamma: float) -> np.ndarray:
        """Divide by the running deviation of each episode's discounted reward so far."""
        returns = np.empty_like(rewards)
        for time, reward in enumerate(rewards):
            returns[time] = self._running_returns = gamma * self._running_returns * ~first[time] + reward
        self._return_moments.update(torch.from_numpy(returns).flatten(), self._workers)
        if self._policy.reward_scale is not None:
            self._policy.reward_scale.copy_(self._return_moments.deviation)
        return np.clip(rewards / float(self._return_moments.deviation), -NORMALIZED_BOUND, NORMALIZED_BOUND)


def standardize(values: Tensor) -> Tensor:
    """Zero mean and unit deviation. A single value has neither, and stays as it is."""
    if len(values) < 2:
        return values
    deviation, mean = torch.std_mean(values)
    return (values - mean) / (deviation + 1e-8)
