"""Running mean and variance."""

from typing import Any

import torch
from torch import Tensor, nn

from okulo.core.workers import Workers


class RunningMoments(nn.Module):
    """The moments of all that every worker has seen. As buffers, they are saved with their owner."""

    mean: Tensor
    variance: Tensor
    count: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.ones(shape))
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))

    @property
    def deviation(self) -> Tensor:
        return (self.variance + 1e-8).sqrt()

    def update(self, batch: Tensor, workers: Workers) -> None:
        """Merge in `batch` [B, *shape], by the pairwise formula of Chan, Golub and LeVeque."""
        size = workers.total(len(batch))
        mean = workers.sum_(batch.sum(0)) / size
        variance = workers.sum_((batch - mean).square().sum(0)) / size
        self.count += size
        shift = mean - self.mean
        share: Any = size / (int(self.count) if self.count.is_cpu else self.count)  # a GPU is not waited for
        self.variance.lerp_(variance, share)
        if self.count.is_cpu:
            self.variance.add_(shift.square(), alpha=share * (1 - share))
        else:
            self.variance.addcmul_(shift.square(), share * (1 - share))
        self.mean.lerp_(mean, share)
