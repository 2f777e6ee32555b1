"""Temperatures, action noise and random actions."""

import math

import numpy as np
import pytest
import torch
from by_hand import linear_trainer, set_linear

from okulo.methods.common.exploration import ActionNoise, RandomActions


@pytest.mark.parametrize(("temperature", "share"), [(0, 1), (0.5, 0.9), (1, 0.75)])
@pytest.mark.parametrize("method", ["ppo", "dqn"])
def test_temperature_divides_the_logits(method, temperature, share):
    policy = linear_trainer(method).policy
    set_linear(policy.head.linear if method == "ppo" else policy.actions, [[0.0], [0.0]], [0.0, math.log(3)])
    batch, rng = {"observation": np.ones((20_000, 1), np.float32)}, np.random.default_rng(0)
    actions, _ = policy.act_in_batch(batch, np.ones(20_000, bool), None, temperature, rng)
    assert actions.mean() == pytest.approx(share, abs=0.01)


@pytest.mark.parametrize(("theta", "correlation"), [(1, 0), (0.15, 0.85)])
def test_action_noise_has_its_deviation_and_forgets_between_episodes(theta, correlation):
    noise, rng = ActionNoise(20_000, 1), np.random.default_rng(0)
    draws = [
        noise.add(torch.zeros(20_000, 1), 0.1, np.full(20_000, first), theta, rng)[:, 0]
        for first in (True, False, True)
    ]
    assert np.std(draws, axis=1) == pytest.approx(0.1, rel=0.03)
    assert np.corrcoef(draws)[1, [0, 2]] == pytest.approx([correlation, 0], abs=0.03)


@pytest.mark.parametrize(("longest", "opens", "share"), [(1, False, 0.2), (7, False, 0.5), (7, True, 0.2)])
def test_epsilon_is_the_chance_of_starting_a_random_action(longest, opens, share):
    """Held for 4 steps on average, random actions fill 0.2 x 4 of every 0.2 x 4 + 0.8 steps."""
    random, rng = RandomActions(20_000, 3), np.random.default_rng(0)
    for _ in range(40):
        actions, taken = random.draw(0.2, longest, np.full(20_000, opens), rng)
    assert taken.mean() == pytest.approx(share, abs=0.01)
    assert np.bincount(actions[taken]) / taken.sum() == pytest.approx(1 / 3, abs=0.02)
