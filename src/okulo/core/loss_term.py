"""LossTerm: one more term in PPO's loss."""

from abc import ABC, abstractmethod
from typing import Any

from torch import Tensor

from okulo.core.batch import RolloutBatch
from okulo.core.metrics import Metrics
from okulo.core.state import State
from okulo.core.trainer import Context


class LossTerm(ABC):
    """PPO adds `loss` to its own, and saves the term's state. Most terms need only `loss`."""

    def __init__(self, settings: Any, context: Context) -> None:
        self.settings = settings

    @abstractmethod
    def loss(
        self, policy: Any, batch: RolloutBatch, dist_params: Tensor, values: Tensor
    ) -> tuple[Tensor | float, Metrics]:
        """The term, as a mean over the batch's steps, and its metrics. It draws no random numbers.

        `dist_params` and `values` are what `policy` has just computed from `batch.inputs`.
        """

    def start_rollout(self, steps: RolloutBatch) -> dict[str, float]:
        """Called with all the steps of a rollout, before PPO learns from them. Returns metrics."""
        return {}

    def prepare(self, batch: RolloutBatch) -> RolloutBatch:
        """Called with each minibatch first. It may draw random numbers, change inputs, and add extras."""
        return batch

    def state_dict(self) -> State:
        return {}

    def load_state_dict(self, state: State) -> None:  # noqa: B027 (most terms have no state)
        """Take back what `state_dict` gave."""
