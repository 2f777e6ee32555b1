"""What DrAC, RAD and UCB-DrAC add to PPO."""

import functools
import math
from typing import Any, get_args

import torch
from torch import Tensor
from torch.nn import functional as F

from okulo.core import RolloutBatch
from okulo.core.loss_term import LossTerm
from okulo.core.metrics import Metrics
from okulo.core.policy import Inputs
from okulo.core.state import State
from okulo.core.trainer import Context
from okulo.methods.drac.augmentations import Augmenter
from okulo.methods.drac.bandit import Bandit
from okulo.methods.drac.checks import augmentations_for
from okulo.methods.drac.settings import AugmentationSettings, PublishedName

_AUGMENTED = "augmented/"


def _first(steps: Tensor, batch: RolloutBatch, count: int) -> Tensor:
    """The steps of the batch's first sequences, which are in a random order."""
    return steps.unflatten(0, (-1, len(batch.rnn_state)))[:, :count].flatten(0, 1)


def _with_first(steps: Tensor, batch: RolloutBatch, first: Tensor) -> Tensor:
    """`steps`, with other values for the first sequences."""
    if len(first) == len(steps):
        return first
    steps = steps.unflatten(0, (-1, len(batch.rnn_state)))
    first = first.unflatten(0, (len(steps), -1))
    return torch.cat([first, steps[:, first.shape[1] :]], dim=1).flatten(0, 1)


class AugmentationLoss(LossTerm):
    """It draws from a stream of its own, so that with `aug_coef` 0 the run is PPO's, bit for bit."""

    def __init__(self, settings: AugmentationSettings, context: Context) -> None:
        super().__init__(settings, context)
        parts = context.envs.spaces.parts
        self._workers = context.workers
        self._augmenters = {name: Augmenter(part) for name, part in parts.items() if part.kind == "image"}
        usable = max((augmentations_for(part) for part in parts.values()), key=len)
        self._names = [x for x in usable if x in get_args(PublishedName)]
        self._rng = context.rng("augmentation")
        self._bandit = Bandit(self._names)
        self._tried = ""
        self._name = str(settings.augmentation)

    def start_rollout(self, steps: RolloutBatch) -> dict[str, float]:
        if self._tried:  # this rollout is the first that shows what the last update did
            reward = float(self._workers.sum_(steps.returns.mean())) / self._workers.size
            self._bandit.pay(self._tried, reward, self.settings.ucb_window)
        if self.settings.augmentation != "ucb":
            self._tried = ""
            return {}
        self._name = self._tried = self._bandit.choose(self.settings.ucb_exploration)
        return {f"augmentation/{x}": float(x == self._name) for x in self._names}

    def prepare(self, batch: RolloutBatch) -> RolloutBatch:
        if self.settings.objective == "rad":
            return batch._replace(inputs=batch.inputs | self._augmented(batch.inputs))
        if not self.settings.aug_coef:
            return batch
        count = self._count(batch)
        shown = {name: _first(x, batch, count) for name, x in batch.inputs.items()}
        extras = {
            _AUGMENTED + name: _with_first(batch.inputs[name], batch, images)
            for name, images in self._augmented(shown).items()
        }
        return batch._replace(extras=batch.extras | extras)

    def loss(
        self, policy: Any, batch: RolloutBatch, dist_params: Tensor, values: Tensor
    ) -> tuple[Tensor | float, Metrics]:
        """aug_coef (KL(pi(s) || pi(f(s))) + (V(f(s)) - V(s))^2 / 2). The clean side may be held fixed.

        The paper's log-probability of a fresh action has the KL's gradient as its mean, and more noise.
        """
        if not any(name.startswith(_AUGMENTED) for name in batch.extras):
            return 0.0, {}
        count = self._count(batch)
        part = functools.partial(_first, batch=batch, count=count)
        augmented = {name: part(batch.extras.get(_AUGMENTED + name, x)) for name, x in batch.inputs.items()}
        augmented_params, augmented_values, _ = policy(augmented, batch.rnn_state[:count], part(batch.first))
        if not self.settings.aug_symmetric:
            dist_params, values = dist_params.detach(), values.detach()
        divergence = policy.head.divergence(part(dist_params), augmented_params)
        error = F.mse_loss(augmented_values, part(values))
        metrics = {"aug_policy_loss": divergence, "aug_value_loss": error}
        return self.settings.aug_coef * divergence.add(error, alpha=0.5), metrics

    def state_dict(self) -> State:
        return {
            "rng": self._rng.bit_generator.state,
            "bandit": self._bandit.state_dict(),
            "tried": self._tried,
        }

    def load_state_dict(self, state: State) -> None:
        self._rng.bit_generator.state = state["rng"]
        self._tried = state["tried"]
        self._bandit.load_state_dict(state["bandit"])

    def _count(self, batch: RolloutBatch) -> int:
        """How many sequences the second pass sees."""
        return math.ceil(self.settings.aug_share * len(batch.rnn_state))

    def _augmented(self, inputs: Inputs) -> Inputs:
        """The parts that the augmentation changes."""
        chosen = {name: x for name, x in self._augmenters.items() if self._name in augmentations_for(x.part)}
        return {name: x(self._name, inputs[name], self._rng) for name, x in chosen.items()}
