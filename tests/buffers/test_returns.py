"""Returns and advantages, by hand and by their definitions."""

import numpy as np
import pytest
import torch
import toy_envs
from by_hand import T
from helpers import make_trainer
from hypothesis import given
from hypothesis import strategies as st

from okulo.buffers.returns import discounted_sums, generalized_advantages


def test_gae_by_hand():
    """Step 1 is truncated: it bootstraps from 8 and takes nothing from step 2. Step 3 is terminal."""
    rewards, values, next_values = np.float32([[1, 2, 3, 4], [1, 2, 1, 2], [2, 8, 2, 100]])
    terminated, truncated = np.array([[0, 0, 0, 1], [0, 1, 0, 0]], bool)
    advantages = generalized_advantages(
        rewards, values, next_values, terminated, truncated, gamma=0.5, gae_lambda=0.5
    )
    assert advantages.tolist() == [1 + 0.25 * 4, 4, 3 + 0.25 * 2, 2]


@given(st.integers(0, 2**32), st.integers(1, 12), st.floats(0, 1), st.floats(0, 1))
def test_gae_is_its_definition(seed, length, gamma, gae_lambda):
    rng = np.random.default_rng(seed)
    rewards, values, next_values = rng.normal(size=(3, length, 3)).astype(np.float32)
    terminated, truncated = rng.random((2, length, 3)) < 0.2
    found = generalized_advantages(
        rewards, values, next_values, terminated, truncated, gamma=gamma, gae_lambda=gae_lambda
    )
    for time, env in np.ndindex(length, 3):
        expected = 0.0
        for later in range(time, length):
            bootstrap = 0 if terminated[later, env] else gamma * next_values[later, env]
            expected += (gamma * gae_lambda) ** (later - time) * (
                rewards[later, env] + bootstrap - values[later, env]
            )
            if terminated[later, env] or truncated[later, env]:
                break
        assert found[time, env] == pytest.approx(expected, abs=1e-4)


def test_discounted_sums_stop_at_a_zero():
    assert discounted_sums(np.float32([1, 2, 4, 8]), np.float32([0.5, 0, 0.5, 0])).tolist() == [2, 2, 8, 8]


def test_rewards_are_scaled_by_the_deviation_of_returns():
    """Episodes pay 0 then 1, so discounted rewards so far are 0 and 1, with deviation 0.5."""
    trainer = make_trainer("a2c", toy_envs.PaysLater, normalize_rewards=True, gamma=0.9)
    returns = trainer.collector.collect(trainer.settings).steps.returns.view(8, 4)
    torch.testing.assert_close(returns, T([1.8, 2.0]).repeat(4)[:, None].expand(8, 4))
