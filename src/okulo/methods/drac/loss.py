"""What DrAC, RAD and UCB-DrAC add to PPO."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from okulo.core import images, layout, seeding
from okulo.core.loss_term import Forward, LossTerm
from okulo.core.policy import Inputs, to_inputs
from okulo.core.state import State
from okulo.core.trainer import Context
from okulo.methods.drac.augmentations import Augmenter
from okulo.methods.drac.bandit import Bandit
from okulo.methods.drac.checks import augmentations_for
from okulo.methods.drac.settings import AugmentationSettings

_EXAMPLES, _SHOWN_SIDE = 6, 128


class AugmentationLoss(LossTerm):
    """It draws from a stream of its own, so that with `aug_coef` 0 the run is PPO's, bit for bit."""

    def __init__(self, settings: AugmentationSettings, context: Context) -> None:
        parts, self._envs, self._workers = context.envs.spaces.parts, context.envs, context.workers
        self._augmenters = {name: Augmenter(part) for name, part in parts.items() if part.kind == "image"}
        self._names = max((augmentations_for(part) for part in parts.values()), key=len)
        self._rng = seeding.stream(context.seed, "augmentation", context.workers.rank)
        self._bandit, self._tried = Bandit(self._names), ""
        self._choose(settings)

    def begin(self, settings: AugmentationSettings, returns: Tensor) -> dict[str, float]:
        if self._tried:  # this rollout is the first that shows what the last update did
            reward = float(self._workers.sum_(returns.mean())) / self._workers.size
            self._bandit.pay(self._tried, reward, settings.ucb_window)
        self._choose(settings)
        self._tried = self._name * (settings.augmentation == "ucb")
        return {f"augmentation/{x}": float(x == self._name) for x in self._names} if self._tried else {}

    def views(self, inputs: Inputs) -> tuple[Inputs, Inputs]:
        if self._settings.objective == "rad":
            return self._augmented(inputs), {}
        return inputs, self._augmented(inputs) if self._settings.aug_coef and self._name != "none" else {}

    def loss(
        self, forward: Forward, others: Inputs, head: Any, dist_params: Tensor, values: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """aug_coef (KL(pi(s) || pi(f(s))) + (V(f(s)) - V(s))^2 / 2), with no gradient through the clean side.

        The paper's log-probability of a fresh action has the KL's gradient as its mean, and more noise.
        """
        other_params, other_values = forward(others)
        divergence = head.divergence(dist_params.detach(), other_params)
        error = F.mse_loss(other_values, values.detach())
        terms = {"aug_policy_loss": divergence.detach(), "aug_value_loss": error.detach()}
        return self._settings.aug_coef * divergence.add(error, alpha=0.5), terms

    def pictures(self) -> Iterator[tuple[str, np.ndarray]]:
        if self._name == "none":
            return
        name, augmenter = next(iter(self._augmenters.items()))
        frames = np.resize(self._envs.observation[name], (_EXAMPLES, *augmenter.part.stacked_shape))
        clean, rng, strips = (
            to_inputs({name: frames}, torch.device("cpu"))[name],
            np.random.default_rng(0),
            [],
        )
        for kind in ("none", *augmentations_for(augmenter.part)):
            shown = clean if kind == "none" else augmenter(kind, clean, rng)
            if kind == "random-conv":  # its values have no range, so each image is stretched
                low, high = (x.view(-1, *[1] * (shown.ndim - 1)) for x in shown.flatten(1).aminmax(dim=1))
                shown = (shown - low) / (high - low).clamp(min=1e-6) * augmenter.part.scale
            pictures = augmenter.part.pictures(shown.numpy()).astype(np.uint8)
            zoom = max(1, _SHOWN_SIDE // max(pictures.shape[1:3]))
            tiles = [images.to_colour(x).repeat(zoom, 0).repeat(zoom, 1) for x in pictures]
            strips.append(layout.captioned(layout.joined(tiles, 1), kind))
        yield "augmentations", layout.joined(strips, 0)

    def state_dict(self) -> State:
        return {
            "rng": self._rng.bit_generator.state,
            "bandit": self._bandit.state_dict(),
            "tried": self._tried,
        }

    def load_state_dict(self, state: State) -> None:
        self._rng.bit_generator.state, self._tried = state["rng"], state["tried"]
        self._bandit.load_state_dict(state["bandit"])

    def _choose(self, settings: AugmentationSettings) -> None:
        self._settings, self._name = settings, str(settings.augmentation)
        if self._name == "ucb":
            self._name = self._bandit.choose(settings.ucb_exploration)

    def _augmented(self, inputs: Inputs) -> Inputs:
        chosen = {name: x for name, x in self._augmenters.items() if self._name in augmentations_for(x.part)}
        return inputs | {name: x(self._name, inputs[name], self._rng) for name, x in chosen.items()}
