"""A captured function is the plain one, to the last bit."""

import numpy as np
import pytest
import torch
from helpers import assert_same_run, flat, make_trainer, train

import okulo
from okulo.nn import captured, kernels
from okulo.nn.captured import Captured
from okulo.nn.dense import normal

POLE, SWING, CATCH = "CartPole-v1", "Pendulum-v1", "okulo/Catch-v0"
FALLING = {"lr": "linear:1e-2:1e-4", "steps": 192, "normalize_observations": True, "weight_decay": 0.1}
ONCE = {"gradient_steps": 1, "train_every": 8}


@pytest.fixture
def graphs(monkeypatch):
    """What each capture gave: a graph, or None."""
    made, capture = [], captured._capture
    monkeypatch.setattr(captured, "_capture", lambda *x: made.append((y := capture(*x))[1]) or y)
    return made


@pytest.mark.parametrize(
    ("method", "env", "settings"),
    [
        ("ppo", POLE, {"clip_range": "linear:0.1:0.001", "value_clip": 0.1, "entropy_coef": 0.1}),
        ("ppo", SWING, {"num_envs": 1, "batch_size": 7, "target_kl": 0.01}),
        ("ppo", CATCH, {"lstm": True, "lstm_size": 4, "bfloat16": True}),
        ("ppo", "Taxi-v4", {"action_mask": True, "normalize_observations": False}),
        ("a2c", POLE, {"lstm": True, "lstm_size": 4, "rollout_steps": 2, "optimizer": "rmsprop"}),
        ("drac", "okulo/Doors-v0", {"encoder": "patches", "augmentation": "ucb", "aug_share": 0.5}),
        ("dqn", POLE, ONCE | {"noisy": True, "prioritized": True, "distribution": "c51", "n_step": 2}),
        (
            "dqn",
            CATCH,
            ONCE | {"distribution": "hl-gauss", "random_shift": 1, "reset_every": 64},
        ),
        ("ddpg", SWING, {}),
        ("td3", SWING, {"policy_delay": 3, "actor_lr_scale": 0.3}),
        ("sac", SWING, {"hidden_sizes": [256, 256], "batch_size": 32, "train_every": 8}),
    ],
)
def test_a_captured_agent_is_the_plain_one(graphs, monkeypatch, method, env, settings):
    monkeypatch.setattr(kernels, "AVOIDS_MKL", torch.backends.mkldnn.is_available())
    monkeypatch.setattr(kernels, "HAS_AVX512", True)
    plain, fast = (make_trainer(method, env, captures=x, **FALLING | settings) for x in (False, True))
    before = flat(plain.policy)
    while plain.steps < 192:
        assert fast.train_step().metrics == plain.train_step().metrics
    assert not torch.equal(flat(plain.policy), before)
    assert torch.equal(flat(fast.policy), flat(plain.policy))
    assert fast.rng.bit_generator.state == plain.rng.bit_generator.state
    assert graphs
    assert all(graphs)


def test_python_runs_once_for_each_shape_and_results_are_kept():
    calls, total = [], torch.zeros(())

    def function(x, scale, rng):
        calls.append(len(x))
        counted = torch.tensor([1.0]).add_(x.sum())  # a constant that is changed
        total.add_(counted[0])
        return {"y": x * scale + normal(rng, x.shape, x.device), "size": len(x)}

    fast, rng, same = Captured(function), np.random.default_rng(0), np.random.default_rng(0)
    arguments = [(torch.ones(size), scale) for size, scale in ((2, 1.0), (2, 3.0), (3, 5.0), (2, 7.0))]
    results = [fast(x, scale, rng) for x, scale in arguments]
    assert (calls, total.item()) == ([2, 3], 13)
    for (x, scale), result in zip(arguments, results, strict=True):
        assert torch.equal(result["y"], scale + normal(same, x.shape, x.device))
        assert result["size"] == len(x)


@pytest.mark.parametrize(
    "function",
    [lambda x: x if x.sum() > 0 else -x, lambda x: x[x > 0], lambda x: torch.dropout(x, 0.5, True)],
)
def test_what_depends_on_data_or_chance_is_simply_called(graphs, function):
    fast = Captured(function)
    for x in (torch.ones(9), -torch.ones(9)):
        torch.manual_seed(0)
        own = fast(x)
        torch.manual_seed(0)
        assert torch.equal(own, function(x))
    assert graphs == [None]


def test_a_run_is_captured_unless_a_callback_could_change_its_policy(graphs):
    seen = []

    class Hooks(okulo.Callback):
        def on_log(self, event):
            event.policy.value_head.register_forward_hook(lambda *_: seen.append(torch.is_grad_enabled()))

    train("ppo", POLE, out="hooked", callbacks=[Hooks()], log_every=64)
    assert any(seen)
    assert not graphs
    train("ppo", POLE, out="captured", log_every=64)
    assert graphs
    assert_same_run("hooked", "captured")


def test_a_global_hook_sees_every_call():
    seen, layer = [], torch.nn.Linear(1, 1)
    fast = Captured(layer)
    fast(torch.ones(1))
    with torch.nn.modules.module.register_module_forward_hook(lambda *_: seen.append(1)):
        fast(torch.ones(1))
    assert seen == [1]
