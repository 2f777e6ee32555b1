"""On a CPU, a large encoder learns faster from a batch in chunks that stay in the cache.

The gradient is that of the whole batch.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from okulo.core import RolloutBatch
from okulo.core.metrics import Metrics
from okulo.nn.encoders import Encoder


def chunk_size(policy: nn.Module, device: torch.device) -> int:
    """0 if the policy takes a whole batch at once."""
    sizes = [x.at_once for x in policy.modules() if isinstance(x, Encoder) and x.at_once]
    return min(sizes, default=0) if device.type == "cpu" else 0


def weighted(loss: Tensor, metrics: Metrics, share: float) -> tuple[Tensor, Metrics]:
    """A chunk's share of the loss, and metrics that do not keep its graph alive."""
    detached = {name: value.detach() for name, value in metrics.items()}
    return loss if share == 1 else loss * share, detached


class ChunkedLoss:
    """Gives each chunk's share of the loss, computed only when it is asked for, and gathers the metrics."""

    def __init__(
        self, loss: Callable[[RolloutBatch], tuple[Tensor, Metrics]], batch: RolloutBatch, size: int
    ) -> None:
        self._loss = loss
        self._chunks = batch.chunks(size) if size else [(batch, 1.0)]
        self.metrics: list[Metrics] = []

    def __iter__(self) -> Iterator[Tensor]:
        for chunk, share in self._chunks:
            loss, metrics = weighted(*self._loss(chunk), share)
            self.metrics.append(metrics)
            yield loss
