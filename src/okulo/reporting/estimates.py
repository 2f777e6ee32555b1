"""Estimates from few runs, with percentile bootstrap intervals (Agarwal et al., 2021).

Scores are one array of runs for each env. A statistic takes them with any leading axes, so that it can be
given all resamples at once.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Scores = Sequence[np.ndarray]

FEWEST_SEEDS = 3
RESAMPLES = 2000
CONFIDENCE = 0.95
_VALUES_AT_ONCE = 1 << 22


def estimate(statistic: Callable[[Scores], np.ndarray], scores: Scores) -> dict[str, Any]:
    """`value`, `low` and `high`. Each env's runs are resampled apart; with too few there is no interval."""
    value = statistic(scores)
    if min(map(len, scores)) < FEWEST_SEEDS:
        return {"value": value.tolist(), "low": None, "high": None}
    rng = np.random.default_rng(0)  # the same runs give the same report
    size = max(value.size, *map(len, scores)) * sum(map(len, scores))
    batches = np.array_split(range(RESAMPLES), min(RESAMPLES, 1 + RESAMPLES * size // _VALUES_AT_ONCE))
    drawn = [statistic([x[rng.integers(len(x), size=(len(y), len(x)))] for x in scores]) for y in batches]
    low, high = np.quantile(np.concatenate(drawn), [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=0)
    return {"value": value.tolist(), "low": low.tolist(), "high": high.tolist()}


def mean(scores: Scores) -> np.ndarray:
    return np.mean([runs.mean(-1) for runs in scores], axis=0)


def median(scores: Scores) -> np.ndarray:
    """Of the envs' means."""
    return np.median([runs.mean(-1) for runs in scores], axis=0)


def iqm(scores: Scores) -> np.ndarray:
    """The mean without the lowest and the highest quarter of all runs. Every env weighs the same."""
    pooled = np.concatenate(scores, axis=-1)
    order = pooled.argsort(-1)
    weights = np.concatenate([np.full(x.shape[-1], 1 / (x.shape[-1] * len(scores))) for x in scores])[order]
    cut = pooled.shape[-1] // 4 / pooled.shape[-1]
    above = weights.cumsum(-1)
    kept = above.clip(cut, 1 - cut) - (above - weights).clip(cut, 1 - cut)
    return (kept * np.take_along_axis(pooled, order, -1)).sum(-1) / kept.sum(-1)


def profile(scores: Scores, thresholds: np.ndarray) -> np.ndarray:
    """The share of runs above each threshold."""
    return np.mean([(runs[..., None] > thresholds).mean(-2) for runs in scores], axis=0)


def improvement(scores: Scores) -> np.ndarray:
    """The chance that a run of X beats one of Y on the same env. A tie counts half.

    The first half of `scores` is X's, and the second Y's.
    """
    pairs = zip(scores[: len(scores) // 2], scores[len(scores) // 2 :], strict=True)
    signs = [np.sign(x[..., :, None] - y[..., None, :]).mean((-2, -1)) for x, y in pairs]
    return (1 + np.mean(signs, axis=0)) / 2


def mean_curve(curves: Scores) -> np.ndarray:
    """Of one env's curves, [runs, steps]."""
    return curves[0].mean(-2)
