"""How well a model predicts steps that it has not learned from, beside what no model would score."""

import numpy as np

from okulo.methods.simple.experience import Experience, Windows
from okulo.methods.simple.model import WorldModel

_WINDOWS = 128
_STEPS = 256


def score(
    model: WorldModel, experience: Experience, horizon: int, rng: np.random.Generator
) -> dict[str, float]:
    """A figure is left out if the steps hold no case of it."""
    figures = _single_steps(model, experience, rng) | _rollouts(model, experience, horizon, rng)
    return {f"model/{name}": float(cases.mean()) for name, cases in figures.items() if cases.size}


def long_windows(experience: Experience, count: int, length: int, rng: np.random.Generator) -> Windows:
    """Those that last `length` steps or to an episode's end, if there are any."""
    starts = experience.starts
    ahead = experience.ahead[experience.starts]
    is_whole = (ahead >= length) | experience.rows.terminated[starts + ahead]
    chosen = _some(starts[is_whole] if is_whole.any() else starts, count, rng)
    return experience.windows(chosen, min(length, int(experience.ahead[chosen].max())))


def _single_steps(
    model: WorldModel, experience: Experience, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    rows = experience.rows
    starts = experience.starts
    windows = experience.windows(_some(starts, _STEPS, rng), 1)
    dreamed = model.replay(windows, rng)
    real = windows.steps
    rewards = model.rounded(rows.rewards[starts + 1])
    figures = {
        "all_cells": (dreamed.cells == real.cells).all(-1),
        "all_cells_by_copying": (windows.stacks[:, -1:] == real.cells).all(-1),
        "false_rewards": dreamed.rewards[model.rounded(real.rewards) == 0] != 0,
        "false_ends": dreamed.ended[~real.terminated],
    }
    kinds, counts = np.unique(rewards[rewards != 0], return_counts=True)
    for reward in np.sort(kinds[np.argsort(-counts, kind="stable")[: model.rewards.room]]):
        cases = experience.windows(_some(starts[rewards == reward], _STEPS // 4, rng), 1)
        figures[f"recall_of_{reward:+g}"] = model.replay(cases, rng).rewards == reward
    if len(ending := starts[rows.terminated[starts + 1]]):
        figures["recall_of_ends"] = model.replay(
            experience.windows(_some(ending, _STEPS // 4, rng), 1), rng
        ).ended
    return figures


def _rollouts(
    model: WorldModel, experience: Experience, horizon: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Replay the real actions. A cell has changed if it differs from the real frame before."""
    windows = long_windows(experience, _WINDOWS, horizon, rng)
    dreamed = model.replay(windows, rng)
    steps = windows.steps
    real = windows.real
    sums, true_sums = ((x * real).cumsum(1) for x in (dreamed.rewards, model.rounded(steps.rewards)))
    last = windows.stacks[:, -1:]
    figures = {}
    for length in sorted({1, max(1, horizon // 4), horizon}):
        time = min(length, real.shape[1]) - 1
        lasts = real[:, time] & (time == length - 1)
        is_known = lasts | steps.terminated[:, time]
        figures[f"reward_sum_at_{length}"] = np.isclose(sums[:, time], true_sums[:, time], atol=1e-4)[
            is_known
        ]
        figures[f"reward_sum_by_zero_at_{length}"] = np.isclose(true_sums[is_known, time], 0, atol=1e-4)
        target = steps.cells[lasts, time]
        before = (steps.cells[:, time - 1] if time else last[:, 0])[lasts]
        changed = (target != before).any(-1)
        figures[f"changed_cells_at_{length}"] = (dreamed.cells[lasts, time] == target).all(-1)[changed]
        figures[f"changed_cells_by_copying_at_{length}"] = (last[lasts, 0] == target).all(-1)[changed]
    return figures


def _some(starts: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.choice(starts, min(count, len(starts)), replace=False)
