"""Policy: raw observation to action."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from okulo.core import images
from okulo.core.errors import UsageError
from okulo.core.spaces import Normalizer, Observations, Part, Spaces
from okulo.core.state import State

Inputs = dict[str, Tensor]
"""`Observations` as tensors on a policy's device."""


class Policy(nn.Module, ABC):
    """A trained agent's behaviour, with its own preprocessing, normaliser and RNN state.

    Call `act` with each observation of an episode, and `reset` between episodes.
    """

    rnn_state_size = 0
    """Numbers that it carries from one step to the next, for each env."""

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
        self._stacks: Observations = {}
        if seed is not None:
            self._rng = np.random.default_rng(seed)

    def act(self, observation: Any, temperature: float = 0.0) -> Any:
        """The action for one observation as the env gives it: the best one, unless given a temperature.

        A temperature of 1 samples from the policy as it was trained.
        """
        if not (math.isfinite(temperature) and temperature >= 0):
            raise UsageError(f"The temperature must be 0 or more; got {temperature}.")
        parts = self.spaces.parts
        self._stacks = {name: self._prepare(name, part, observation) for name, part in parts.items()}
        batch = self._complete({name: array[None] for name, array in self._stacks.items()})
        first = np.array([self._rnn_state is None])
        actions, self._rnn_state = self.act_in_batch(batch, first, self._rnn_state, temperature, self._rng)
        return actions[0].item() if self.spaces.actions.kind == "discrete" else np.asarray(actions[0])

    def act_in_batch(
        self,
        observations: Observations,
        first: np.ndarray,
        rnn_state: Tensor | None,
        temperature: float,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, Tensor]:
        """Actions for a batch from `Envs`, and the RNN state for the next call. The policy is unchanged."""
        device = next(itertools.chain(self.parameters(), self.buffers(), [torch.empty(0)])).device
        if rnn_state is None:
            rnn_state = torch.zeros(len(first), self.rnn_state_size, device=device)
        elif self.rnn_state_size:
            rnn_state = rnn_state * torch.as_tensor(~first, device=device)[:, None]
        with torch.no_grad():
            actions, rnn_state = self.decide(to_inputs(observations, device), rnn_state, temperature, rng)
        return self.spaces.actions.to_env(actions.cpu().numpy()), rnn_state

    @abstractmethod
    def decide(
        self, inputs: Inputs, rnn_state: Tensor, temperature: float, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """Standard actions [N, size] and the next RNN state [N, size]. Temperature 0 draws nothing."""

    def about(self) -> dict[str, Any]:
        """Plain data to save with it: what it takes to build it again, beyond settings and spaces."""
        return {}

    def _complete(self, batch: Observations) -> Observations:
        """Add to a batch of one what the method's own wrappers of `Envs` added in training."""
        return batch

    def _prepare(self, name: str, part: Part, observation: Any) -> np.ndarray:
        """Do to one raw observation what `Envs` did in training: shrink a screen, and stack frames."""
        try:
            array = part.pick(observation)
        except (KeyError, IndexError, TypeError):
            raise UsageError(f"The observation has no part {name!r}.") from None
        except ValueError:
            raise UsageError(
                f"The {name} is not an array. Did you pass reset's info along with it?"
            ) from None
        if self.wrapper_normalizer and array.shape in (part.shape, part.stacked_shape):
            array = self.wrapper_normalizer.apply(array)
        if array.shape != part.stacked_shape:
            if part.from_screen and array.shape != part.shape and array.shape[2:] == (3,):
                array = part.cast(array, f"The {name}")
                array = images.to_grey(array) if len(part.shape) == 2 else array
                array = images.resize(array, *part.shape[:2])
            if array.shape != part.shape:
                raise UsageError(f"Expected one {name} of shape {part.shape}; got {array.shape}.")
            if part.stack > 1:
                older = self._stacks[name][1:] if self._stacks else [array] * (part.stack - 1)
                array = np.stack([*older, array])
        if problem := part.problem_with(array[None]):
            raise UsageError(f"Cannot act on {problem[1]} in {name}.")
        return part.cast(array, f"The {name}")


def to_device(array: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """CUDA takes its own copy at once, so there is no need to wait for the work that it has in hand."""
    tensor = torch.from_numpy(array) if isinstance(array, np.ndarray) else array
    kind = device.type
    return tensor if kind == "cpu" else tensor.to(device, non_blocking=kind == "cuda")


def to_inputs(observations: Mapping[str, np.ndarray | Tensor], device: torch.device) -> Inputs:
    return {name: to_device(array, device) for name, array in observations.items()}
