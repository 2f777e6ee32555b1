"""SPR's loss (Schwarzer et al., 2021): from the features and the actions, predict the later features."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def rescaled(features: Tensor) -> Tensor:
    """Each row into 0..1."""
    low, high = features.amin(1, keepdim=True), features.amax(1, keepdim=True)
    return (features - low) / (high - low + 1e-5)


class SelfPrediction(nn.Module):
    """As in BBF, the transition model has no batch norm. Features without a map are a map of one cell."""

    def __init__(self, features: int, sides: tuple[int, int], actions: int, projected: int) -> None:
        super().__init__()
        channels = features // (sides[0] * sides[1])
        kernel = 1 if sides == (1, 1) else 3
        self._sides = sides
        self._actions = actions
        self.transition = nn.Sequential(
            nn.Conv2d(channels + actions, channels, kernel, padding=kernel // 2),
            nn.ReLU(),
            nn.Conv2d(channels, channels, kernel, padding=kernel // 2),
            nn.ReLU(),
        )
        self.predictor = nn.Linear(projected, projected)

    def losses(
        self, features: Tensor, actions: Tensor, project: Callable[[Tensor], Tensor], targets: Tensor
    ) -> Tensor:
        """1 - cosine [K, B], for `actions` [K, B] and the projected features [K * B, size] that followed."""
        predicted = []
        for action in actions:
            maps = features.view(len(features), *self._sides, -1)
            planes = F.one_hot(action, self._actions)[:, None, None].expand(-1, *self._sides, -1)
            joined = torch.cat([maps, planes.to(maps.dtype)], dim=3).permute(0, 3, 1, 2)
            features = rescaled(self.transition(joined).permute(0, 2, 3, 1).flatten(1))
            predicted.append(features)
        predictions = self.predictor(project(torch.cat(predicted)))
        return 1 - F.cosine_similarity(predictions, targets).view(actions.shape)
