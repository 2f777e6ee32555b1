"""Policy: raw observation to action."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from okulo.core import observing
from okulo.core.errors import UsageError
from okulo.core.spaces import Normalizer, Observations, Spaces
from okulo.core.state import State

Inputs = dict[str, Tensor]
"""`Observations` as tensors on a policy's device."""
_CPU = torch.device("cpu")


class Assessment(NamedTuple):
    """What a policy thinks of a batch. Whatever it cannot tell is None."""

    probabilities: Tensor | None = None
    """[N, size, most choices]"""
    values: Tensor | None = None
    value_state: Tensor | None = None


class _UnlessSubmodule:
    """A method that yields to a submodule of its name, as in `self.value = nn.Linear(...)`."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, policy: "Policy | None", owner: type) -> Any:
        own = None if policy is None else policy._modules.get(self._method.__name__)
        return self._method.__get__(policy, owner) if own is None else own


class Policy(nn.Module, ABC):
    """A trained agent's behaviour, with its own preprocessing, normaliser and RNN state.

    Call `act` with each observation of an episode, and `reset` between episodes.
    """

    rnn_state_size = 0
    """Numbers that it carries from one step to the next, for each env."""
    value_state_size = 0
    """Likewise, those that only its value needs."""

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        self.spaces = spaces
        self.wrapper_statistics: State = {}
        """For a policy that was loaded: what `Envs.statistics` gave when it was saved."""
        self.wrapper_normalizer: Normalizer | None = None
        """If `act` is to do the work of the env's NormalizeObservation."""
        self._rng = np.random.default_rng()
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        """Forget the episode so far. `seed` makes sampled actions repeatable."""
        self._rnn_state: Tensor | None = None
        self._value_state: Tensor | None = None
        self._stacks: Observations = {}
        if seed is not None:
            self._rng = np.random.default_rng(seed)

    def act(
        self,
        observation: Any,
        temperature: float = 0.0,
        *,
        action_mask: Any = None,
        first: Any = None,
        **told: Any,
    ) -> Any:
        """The action for one observation as the env gives it, or the actions for a batch of them.

        Args:
            observation: One, or a batch as a Gymnasium vector gives it.
            temperature: 0 takes the best action, and 1 samples from the policy as it was trained.
            action_mask: The legal actions, if the run trained with masks and the observation holds none.
            first: For a batch: which rows open an episode, so that their past is forgotten.
            told: What the method's own policy takes, such as `proposition`.
        """
        if not (math.isfinite(temperature) and temperature >= 0):
            raise UsageError(f"The temperature must be 0 or more; got {temperature}.")
        batch, first, is_batch = self._observe(observation, action_mask, first, told)
        if self.value_state_size:
            self._value_state = self._assessed(batch, first).value_state
        actions, self._rnn_state = self.act_in_batch(batch, first, self._rnn_state, temperature, self._rng)
        return self.spaces.actions.nested(actions if is_batch else actions[0], is_batch)

    @_UnlessSubmodule
    def value(self, observation: Any, **options: Any) -> Any:
        """The discounted return that it expects from here: a number, or an array for a batch.

        It takes the options of `act`, and remembers nothing, so call it before `act` on that observation.
        """
        assessment, is_batch = self._peek(observation, **options)
        if assessment.values is None:
            raise UsageError("This policy holds no estimate of a state's value.")
        values = assessment.values.cpu().numpy()
        return values if is_batch else float(values[0])

    @_UnlessSubmodule
    def probabilities(self, observation: Any, **options: Any) -> np.ndarray:
        """The chance of each discrete action at temperature 1: [actions], or [N, actions] for a batch.

        An action of several elements has a row for each. Q-learning gives its best action all the chance.
        Call it before `act` on that observation, as with `value`.
        """
        assessment, is_batch = self._peek(observation, **options)
        if assessment.probabilities is None:
            raise UsageError("This policy has no probabilities: they are for discrete actions.")
        chances = assessment.probabilities.cpu().numpy()
        chances = chances[:, 0] if self.spaces.actions.kind == "discrete" else chances
        return chances if is_batch else chances[0]

    def act_in_batch(
        self,
        observations: Observations,
        first: np.ndarray,
        rnn_state: Tensor | None,
        temperature: float,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, Tensor]:
        """Actions for a batch from `Envs`, and the RNN state for the next call. The policy is unchanged."""
        rnn_state = self._carried(rnn_state, self.rnn_state_size, first)
        with torch.no_grad():
            inputs = to_inputs(observations, rnn_state.device)
            actions, rnn_state = self.decide(inputs, rnn_state, temperature, rng)
        return self.spaces.actions.to_env(actions.cpu().numpy()), rnn_state

    @abstractmethod
    def decide(
        self, inputs: Inputs, rnn_state: Tensor, temperature: float, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """Standard actions [N, size] and the next RNN state [N, size]. Temperature 0 draws nothing."""

    def assess(self, inputs: Inputs, rnn_state: Tensor, value_state: Tensor) -> Assessment:
        """Override it to offer `value` and `probabilities`."""
        return Assessment()

    def about(self) -> dict[str, Any]:
        """Plain data to save with it: what it takes to build it again, beyond settings and spaces."""
        return {}

    def _complete(self, batch: Observations) -> Observations:
        """Add to a batch what the method's own wrappers of `Envs` added in training."""
        return batch

    def _carried(self, state: Tensor | None, size: int, first: np.ndarray) -> Tensor:
        device = device_of(self)
        if state is None or not size:
            return torch.zeros(len(first), size, device=device)
        return state * torch.as_tensor(~first, device=device)[:, None]

    def _observe(
        self, observation: Any, action_mask: Any, first: Any, told: dict[str, Any]
    ) -> tuple[Observations, np.ndarray, bool]:
        """The batch that `Envs` would have given, its `first`, and whether the caller gave a batch."""
        frames, is_batch = observing.read(self.spaces, observation, action_mask, self.wrapper_normalizer)
        count = len(next(iter(frames.values())))
        opening = np.full(count, self._rnn_state is None)
        if first is not None:
            if np.size(first) != count:
                raise UsageError(f"`first` needs an entry for each of the {count} observations.")
            opening |= np.ravel(first).astype(bool)
        remembers = self.rnn_state_size or any(part.stack > 1 for part in self.spaces.parts.values())
        if remembers and self._rnn_state is not None and len(self._rnn_state) != count:
            raise UsageError(
                f"This policy remembers {len(self._rnn_state)} episodes, and got {count} observations. "
                "Call reset() before the batch changes its size."
            )
        self._stacks = observing.stacked(self.spaces, frames, self._stacks, opening)
        return self._complete(self._stacks, **told), opening, is_batch

    def _peek(
        self, observation: Any, action_mask: Any = None, first: Any = None, **told: Any
    ) -> tuple[Assessment, bool]:
        remembered = dict(vars(self))
        try:
            batch, first, is_batch = self._observe(observation, action_mask, first, told)
            return self._assessed(batch, first), is_batch
        finally:
            vars(self).update(remembered)

    def _assessed(self, batch: Observations, first: np.ndarray) -> Assessment:
        rnn_state = self._carried(self._rnn_state, self.rnn_state_size, first)
        value_state = self._carried(self._value_state, self.value_state_size, first)
        with torch.no_grad():
            return self.assess(to_inputs(batch, rnn_state.device), rnn_state, value_state)


def device_of(module: nn.Module) -> torch.device:
    return next(itertools.chain(module.parameters(), module.buffers(), [torch.empty(0)])).device


def to_device(array: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """CUDA takes its own copy at once, so there is no need to wait for the work that it has in hand."""
    tensor = torch.from_numpy(array) if isinstance(array, np.ndarray) else array
    return tensor if device == _CPU else tensor.to(device, non_blocking=device.type == "cuda")


def to_inputs(observations: Mapping[str, np.ndarray | Tensor], device: torch.device) -> Inputs:
    return {name: to_device(array, device) for name, array in observations.items()}
