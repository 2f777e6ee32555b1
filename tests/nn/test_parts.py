"""Heads, layers, the optimiser and running moments, beside torch's and their definitions."""

import math

import numpy as np
import pytest
import torch
from by_hand import T
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from okulo.core.settings.agents import AgentSettings
from okulo.core.workers import Workers
from okulo.nn.dense import Dense
from okulo.nn.distributions import Categorical, Gaussian
from okulo.nn.moments import RunningMoments
from okulo.nn.optimizer import Optimizer


@torch.no_grad()
def test_heads_agree_with_torch_distributions():
    rng, features = np.random.default_rng(0), torch.randn(5, 4, generator=torch.Generator().manual_seed(0))
    head = Gaussian(4, 2)
    head.log_std.copy_(T([0.3, -0.7]))
    means = head(features)
    actions, reference = (
        head.sample(means, head.noise(rng, 5)),
        torch.distributions.Normal(means, head.log_std.exp()),
    )
    torch.testing.assert_close(head.log_prob(means, actions), reference.log_prob(actions).sum(1))
    torch.testing.assert_close(head.entropy(means), reference.entropy().sum(1).mean())

    head = Categorical(4, (2, 3))
    logits = head(features)
    actions = head.sample(logits, head.noise(rng, 5))
    two, three = (torch.distributions.Categorical(logits=x) for x in (logits[:, 0, :2], logits[:, 1]))
    torch.testing.assert_close(
        head.log_prob(logits, actions), two.log_prob(actions[:, 0]) + three.log_prob(actions[:, 1])
    )
    torch.testing.assert_close(head.entropy(logits), (two.entropy() + three.entropy()).mean())


@torch.no_grad()
def test_a_noisy_layer_has_the_papers_weights():
    layer, x = Dense(3, 2, noisy_std=0.5), T([[1.0, -2.0, 0.5]])
    noise = torch.from_numpy(np.random.default_rng(0).standard_normal(5, np.float32))
    before, after = (noise.sign() * noise.abs().sqrt()).split([3, 2])
    std = 0.5 / math.sqrt(3)
    expected = x @ (layer.weight + std * torch.outer(after, before)).T + layer.bias + std * after
    torch.testing.assert_close(layer(x, np.random.default_rng(0)), expected)
    torch.testing.assert_close(layer(x), x @ layer.weight.T + layer.bias)


@pytest.mark.parametrize("kind", ["adam", "rmsprop"])
def test_the_flat_optimizer_is_torchs(kind):
    torch.manual_seed(0)
    ours, theirs = (nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1)) for _ in range(2))
    theirs.load_state_dict(ours.state_dict())
    optimizer, settings = Optimizer(ours, Workers()), AgentSettings(optimizer=kind, max_grad_norm=0.5)
    reference = (torch.optim.Adam if kind == "adam" else torch.optim.RMSprop)(
        theirs.parameters(), 0.01, eps=1e-5
    )
    for x in torch.randn(20, 16, 3):
        norm = optimizer.step((ours(x) - 1).square().mean(), 0.01, settings)
        reference.zero_grad()
        (theirs(x) - 1).square().mean().backward()
        torch.testing.assert_close(norm, nn.utils.clip_grad_norm_(theirs.parameters(), 0.5))
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@given(st.lists(st.integers(1, 30), min_size=1, max_size=6))
def test_running_moments_are_those_of_all_batches(sizes):
    data = 3 * torch.randn(sum(sizes), 2, generator=torch.Generator().manual_seed(0)) + 100
    moments = RunningMoments((2,))
    for batch in data.split(sizes):
        moments.update(batch, Workers())
    torch.testing.assert_close(moments.mean, data.mean(0))
    torch.testing.assert_close(moments.variance, data.var(0, correction=0), rtol=1e-3, atol=1e-3)
