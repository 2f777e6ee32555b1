"""Extension: what another method adds to PPO's loss."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from torch import Tensor

from okulo.core.policy import Inputs
from okulo.core.state import State

Forward = Callable[[Inputs], tuple[Tensor, Tensor]]
"""The head's parameters and the values, for other inputs in a batch's place."""


class LossTerm(ABC):
    """The agent calls it, and saves it with its own state."""

    @abstractmethod
    def begin(self, settings: Any, returns: Tensor) -> dict[str, float]:
        """An update begins, on a rollout with these value targets. Gives metrics."""

    @abstractmethod
    def views(self, inputs: Inputs) -> tuple[Inputs, Inputs]:
        """What the agent's own loss is to see of a batch, and what `loss` is. Empty, it is not called."""

    @abstractmethod
    def loss(
        self, forward: Forward, others: Inputs, head: Any, dist_params: Tensor, values: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """One more term and its metrics, given what the agent has computed. It draws nothing."""

    @abstractmethod
    def pictures(self) -> Iterator[tuple[str, np.ndarray]]:
        """For `Trainer.pictures`."""

    @abstractmethod
    def state_dict(self) -> State: ...

    @abstractmethod
    def load_state_dict(self, state: State) -> None: ...
