"""Metrics that are still tensors, and their means."""

from collections.abc import Sequence

import torch
from torch import Tensor

Metrics = dict[str, Tensor]


def average(updates: Sequence[Metrics]) -> dict[str, float]:
    """Each metric's mean over the updates that have it. Only here does a GPU have to catch up."""
    columns: dict[str, list[Tensor]] = {}
    for metrics in updates:
        for name, value in metrics.items():
            columns.setdefault(name, []).append(value.detach() if value.requires_grad else value)
    means = [column[0] if len(column) == 1 else torch.stack(column).mean() for column in columns.values()]
    if means and not any(mean.is_cpu for mean in means):  # one transfer, since each is a wait
        return dict(zip(columns, torch.stack([x.float().reshape(()) for x in means]).tolist(), strict=True))
    return dict(zip(columns, map(float, means), strict=True))
