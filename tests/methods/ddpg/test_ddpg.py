"""The losses of DDPG, and of TD3 beside it, by hand."""

import math

import pytest
from by_hand import linear_trainer, set_critics, set_linear, two_transitions


@pytest.mark.parametrize(
    ("method", "settings", "value_loss"),
    [
        # Targets 1 + 0.5 (3 + 0.5) and -1, against Q1 = 1.5 and 1.
        ("ddpg", {}, (1.25**2 + 2**2) / 2),
        # Targets 1 + 0.5 min(3.5, 2) and -1, against that Q1 and Q2 = 0 and 1.
        ("td3", {"target_noise": 0, "policy_delay": 1}, (0.5**2 + 2**2) / 2 + (2**2 + 2**2) / 2),
    ],
)
def test_deterministic_losses_by_hand(method, settings, value_loss):
    trainer = linear_trainer(method, lr=1e-12, **settings)
    set_critics(trainer.critics)
    set_critics(trainer.target_critics.network)
    set_linear(trainer.policy.head, [[0.0]], [math.atanh(0.25)])
    set_linear(trainer.target_actor.network.head, [[0.0]], [math.atanh(0.5)])
    metrics, _ = trainer.update(two_transitions([[0.5], [-1.0]]), trainer.update_context())
    assert metrics["value_loss"].item() == pytest.approx(value_loss)
    assert metrics["policy_loss"].item() == pytest.approx(-(1.25 + 2.25) / 2)
