"""How the network states a value, and its loss: as one number, or as a distribution over fixed atoms."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from okulo.methods.common.off_policy import ReplayBatch
from okulo.methods.dqn.settings import USUAL_LIMIT, QLearningSettings


class ValueModel(nn.Module, ABC):
    shape: tuple[int, ...] = ()
    """Of the outputs for one action."""
    replays_by_loss = False
    """Whether a step's priority is its loss, and not its TD error."""

    @abstractmethod
    def mean(self, outputs: Tensor) -> Tensor:
        """Q [...] of outputs [..., *shape]."""

    @abstractmethod
    def losses(self, outputs: Tensor, batch: ReplayBatch, next_outputs: Tensor, targets: Tensor) -> Tensor:
        """[B], from the outputs for the action taken and for the next one. `targets` are r + gamma Q'."""


class Scalar(ValueModel):
    def __init__(self, settings: QLearningSettings) -> None:
        super().__init__()
        self._distance = F.huber_loss if settings.loss == "huber" else F.mse_loss

    def mean(self, outputs: Tensor) -> Tensor:
        return outputs

    def losses(self, outputs: Tensor, batch: ReplayBatch, next_outputs: Tensor, targets: Tensor) -> Tensor:
        return self._distance(outputs, targets, reduction="none")


class Categorical(ValueModel):
    """Logits over evenly spaced atoms, learned by cross-entropy."""

    atoms: Tensor

    def __init__(self, settings: QLearningSettings) -> None:
        super().__init__()
        limit = settings.value_limit or USUAL_LIMIT
        self.register_buffer("atoms", torch.linspace(-limit, limit, settings.atoms))
        self.shape = (settings.atoms,)

    def mean(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(-1) @ self.atoms

    def losses(self, outputs: Tensor, batch: ReplayBatch, next_outputs: Tensor, targets: Tensor) -> Tensor:
        return -(self.target_probabilities(batch, next_outputs, targets) * outputs.log_softmax(1)).sum(1)

    @abstractmethod
    def target_probabilities(self, batch: ReplayBatch, next_outputs: Tensor, targets: Tensor) -> Tensor:
        """[B, atoms]"""

    def position(self, values: Tensor) -> Tensor:
        """On the scale on which the atoms are 0, 1, 2 and so on. A value beyond them is at the end."""
        last = len(self.atoms) - 1
        return ((values / self.atoms[-1]).clamp(-1, 1) + 1) * (last / 2)


class C51(Categorical):
    """Bellemare et al., 2017: the next distribution is moved by the Bellman equation, and projected back."""

    replays_by_loss = True  # as in Rainbow

    def target_probabilities(self, batch: ReplayBatch, next_outputs: Tensor, targets: Tensor) -> Tensor:
        moved = self.position(batch.rewards[:, None] + batch.discounts[:, None] * self.atoms)
        indices = torch.arange(len(self.atoms), device=moved.device)
        shares = (1 - (moved[:, :, None] - indices).abs()).clamp(min=0)  # their equation 7
        return (next_outputs.softmax(1)[:, None] @ shares)[:, 0]


class HLGauss(Categorical):
    """Farebrother et al., 2024: a narrow Gaussian around the scalar target, cut into the atoms' bins."""

    def __init__(self, settings: QLearningSettings) -> None:
        super().__init__(settings)
        self._std = settings.target_std

    def target_probabilities(self, batch: ReplayBatch, next_outputs: Tensor, targets: Tensor) -> Tensor:
        edges = torch.arange(len(self.atoms) + 1, device=targets.device) - 0.5
        masses = ((edges - self.position(targets)[:, None]) / (self._std * math.sqrt(2))).erf().diff(dim=1)
        return masses / masses.sum(1, keepdim=True)


def value_model(settings: QLearningSettings) -> ValueModel:
    kinds: dict[str, type[Scalar | C51 | HLGauss]] = {"none": Scalar, "c51": C51, "hl-gauss": HLGauss}
    return kinds[settings.distribution](settings)
