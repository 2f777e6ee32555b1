"""Returns and advantages, as pure functions.

Arrays are [T, ...], time first. Index t holds what the action at t led to. The sums run step by step, so
they use NumPy, whose small operations cost a fraction of torch's.
"""

import numpy as np


def discounted_sums(terms: np.ndarray, discounts: np.ndarray) -> np.ndarray:
    """S[t] = terms[t] + discounts[t] * S[t + 1], with nothing after the last."""
    assert terms.shape == discounts.shape
    sums = terms.copy()
    for time in reversed(range(len(terms) - 1)):
        sums[time] += discounts[time] * sums[time + 1]
    return sums


def generalized_advantages(
    rewards: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    *,
    gamma: float,
    gae_lambda: float,
) -> np.ndarray:
    """GAE (Schulman et al., 2016): A[t] = delta[t] + gamma lambda A[t + 1], within an episode.

    delta[t] = rewards[t] + gamma next_values[t] - values[t]. `next_values[t]` is the value of the true next
    observation. It counts after a truncation, and not after a termination.
    """
    assert rewards.shape == values.shape == next_values.shape == terminated.shape == truncated.shape
    deltas = rewards + gamma * np.where(terminated, 0, next_values) - values
    return discounted_sums(deltas, np.float32(gamma * gae_lambda) * ~(terminated | truncated))
