"""Choose each action by playing ahead, in the model or in copies of the real env."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from okulo.core.envs import Envs, Step
from okulo.core.errors import UsageError
from okulo.core.policy import Inputs, Policy
from okulo.core.spaces import Observations
from okulo.methods.simple.actions import NO_ACTION
from okulo.methods.simple.model_env import WorldModelEnv
from okulo.methods.simple.policy import SimplePolicy
from okulo.methods.simple.settings import DreamEvalSettings
from okulo.methods.simple.tokenizer import FrameTokenizer

_REMEMBERED = 30
_LEAST_SPREAD = 1e-3
_STANDARD_ERRORS = 2


class Emulators:
    """Tokenized copies of the one env in `original`. `make` must give envs of the same seed."""

    def __init__(self, original: Envs, make: Callable[[], Envs], tokenizer: FrameTokenizer) -> None:
        self._original = original
        self._make = make
        self._tokenizer = tokenizer
        self._copies: list[Envs] = []

    def begin(self, count: int) -> None:
        self._copies += [self._make() for _ in range(count - len(self._copies))]
        state = self._original.state_dict()
        for copy in self._copies[:count]:
            copy.load_state_dict(state)
            if copy.first[0] and not self._original.first[0]:
                raise UsageError(
                    "This env cannot be copied, because it does not follow its seed. Use --plan-in model."
                )

    def step(self, actions: np.ndarray) -> Step:
        steps = [copy.step(action[None]) for copy, action in zip(self._copies, actions, strict=False)]
        observations, rewards, terminated, truncated, *_ = zip(*steps, strict=True)
        raw = {name: np.concatenate([x[name] for x in observations]) for name in observations[0]}
        seen = self._tokenizer.shown(self._tokenizer.look_at_stacks(raw))
        return Step(seen, np.concatenate(rewards), np.concatenate(terminated), np.concatenate(truncated), [])

    def close(self) -> None:
        while self._copies:
            self._copies.pop().close()


class Planner(Policy):
    """No tree: it averages the returns of the rollouts that begin with each action.

    A model errs, so it keeps the policy's own action unless another is clearly better.

    The temperature is that of the agent which plays them. Its state holds its latest actions, the number of
    decisions so far, and the best values of the latest of them.
    """

    def __init__(self, policy: SimplePolicy, settings: DreamEvalSettings, gamma: float) -> None:
        super().__init__(policy.spaces)
        if policy.spaces.actions.kind != "discrete":
            raise UsageError("The planner tries each action in turn, so it needs discrete actions.")
        self.policy = policy
        self._settings = settings
        self._gamma = gamma
        self._stack = policy.model.tokenizer.stack
        self._choices = policy.spaces.actions.counts[0]
        self.rnn_state_size = self._stack + 1 + _REMEMBERED
        self.emulators: Emulators | None = None

    def decide(
        self, inputs: Inputs, rnn_state: Tensor, temperature: float, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        rows = rnn_state.cpu().numpy().copy()
        chosen = []
        for stack, row in zip(self.policy.stacks(inputs), rows, strict=True):
            history, decisions, bests = np.split(row, [self._stack, self._stack + 1])
            chances = self._advice(self.policy.model.tokenizer.shown(stack[None]), temperature)[0][0]
            values, counts, errors = self.values(
                stack, history.astype(np.int32) + NO_ACTION, chances, temperature, rng
            )
            bests[:] = [values.max(), *bests[:-1]]
            decisions[:] = decisions + 1
            spread = max(_LEAST_SPREAD, float(bests[: int(decisions[0])].std()))
            curiosity = chances * np.sqrt(math.log(counts.sum()) / (1 + counts))
            best = int((values / spread + self._settings.plan_exploration * curiosity).argmax())
            own = int(chances.argmax())
            chosen.append(best if self._is_clearly_better(values[[best, own]], errors[[best, own]]) else own)
            history[:] = [*history[1:], chosen[-1] - NO_ACTION]
        return torch.tensor(chosen)[:, None], torch.from_numpy(rows).to(rnn_state.device)

    def _is_clearly_better(self, values: np.ndarray, errors: np.ndarray) -> bool:
        """Whether the first of two actions is, by more than the margin and the noise of the rollouts."""
        settings = self._settings
        if settings.plan_with != "policy" or not settings.plan_margin:
            return True
        margin = settings.plan_margin * np.ptp(np.append(self.policy.model.rewards.known, 0))
        return bool(values[0] - values[1] > margin + _STANDARD_ERRORS * math.hypot(*errors))

    def values(
        self,
        stack: np.ndarray,
        history: np.ndarray,
        chances: np.ndarray,
        temperature: float,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each action's mean return (-inf without a rollout), number of rollouts, and standard error."""
        settings = self._settings
        total = self._settings.plan_rollouts
        firsts = np.arange(total) * self._choices // total
        firsts = firsts if settings.plan_uniformly else _draw(np.tile(chances, (total, 1)), rng)
        if chances.argmax() not in firsts:  # or any other action would look clearly better
            firsts[-1] = chances.argmax()
        returns = []
        for batch in np.array_split(firsts, math.ceil(total / (settings.plan_batch_size or total))):
            envs: WorldModelEnv | Emulators
            if self.emulators:
                envs = self.emulators
                envs.begin(len(batch))
            else:
                envs = WorldModelEnv(
                    self.policy.model, len(batch), lambda envs, rng: (stack[None], history[None]), rng
                )
                envs.begin(settings.plan_steps + 1)
            returns.append(self._play(envs, batch, temperature, rng))
        counts = np.bincount(firsts, minlength=self._choices)
        divisors = counts.clip(min=1)
        each = np.concatenate(returns)
        means = np.bincount(firsts, each, self._choices) / divisors
        squares = np.bincount(firsts, (each - means[firsts]) ** 2, self._choices)
        return np.where(counts > 0, means, -np.inf), counts, np.sqrt(squares) / divisors

    def _play(
        self,
        envs: WorldModelEnv | Emulators,
        actions: np.ndarray,
        temperature: float,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """r_0 + gamma r_1 + ... + gamma^H r_H + gamma^(H + 1) V, or as far as each episode goes."""
        returns = np.zeros(len(actions))
        weights = np.ones(len(actions))
        for time in range(self._settings.plan_steps + 1):
            step = envs.step(self.spaces.actions.to_env(actions[:, None]))
            chances, values = self._advice(step.next_observation, temperature)
            is_cut = step.truncated | (time == self._settings.plan_steps)
            returns += weights * (step.reward + self._gamma * values * (is_cut & ~step.terminated))
            weights *= self._gamma * ~(is_cut | step.terminated)
            if not weights.any():
                break
            actions = _draw(chances, rng)
        return returns

    def _advice(self, seen: Observations, temperature: float) -> tuple[np.ndarray, np.ndarray]:
        if self._settings.plan_with == "policy":
            return self.policy.advice(seen, temperature)
        count = len(next(iter(seen.values())))
        return np.full((count, self._choices), 1 / self._choices), np.zeros(count)


def _draw(chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return (chances.cumsum(1)[:, :-1] <= rng.random((len(chances), 1))).sum(1)
