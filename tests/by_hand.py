"""Linear networks with set weights, whose losses can be worked out by hand."""

import torch
import toy_envs
from helpers import make_trainer, toy

from okulo.methods.common import off_policy

T = torch.tensor


def set_linear(layer, weight, bias):
    with torch.no_grad():
        layer.weight.copy_(T(weight))
        layer.bias.copy_(T(bias))


def linear_trainer(method, **settings):
    """With no hidden layers, each network is one linear map that a test can set."""
    return make_trainer(method, toy(toy_envs.PaysOne, method), hidden_sizes="none", **settings)


def two_transitions(actions, weights=(1.0, 1.0)):
    """From 1 to 3 with reward 1 and discount 0.5; from 2 to 4 with reward -1, terminal."""
    observations, next_observations = ({"observation": T(x)} for x in ([[1.0], [2.0]], [[3.0], [4.0]]))
    return off_policy.ReplayBatch(
        observations, T(actions), T([1.0, -1.0]), T([0.5, 0.0]), next_observations, T(weights)
    )


def set_critics(critics):
    """Q1 = s + a and Q2 = s - 1"""
    for estimate, numbers in zip(
        critics.estimates, [([[1.0, 1.0]], [0.0]), ([[1.0, 0.0]], [-1.0])], strict=False
    ):
        set_linear(estimate[1], *numbers)
