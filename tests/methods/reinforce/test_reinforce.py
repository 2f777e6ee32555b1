"""REINFORCE's loss, by hand."""

import math

import pytest
import toy_envs
from by_hand import set_linear
from helpers import make_trainer


def test_reinforce_loss_by_hand():
    """One episode paying 0 then 1. Its returns 0.5 and 1 standardise to -1/sqrt(2) and 1/sqrt(2)."""
    trainer = make_trainer(
        "reinforce", toy_envs.PaysLater, hidden_sizes="none", num_envs=1, batch_episodes=1, gamma=0.5
    )
    set_linear(trainer.policy.head.linear, [[0.0], [1.0]], [0.0, 0.3])  # the odds of action 1 are e^(s + 0.3)
    play, taken = trainer.step_envs, []
    trainer.step_envs = lambda actions: taken.append(actions.item()) or play(actions)
    trainer.train_step()
    loss = trainer.train_step().metrics["policy_loss"]
    first, second = (
        a * (s + 0.3) - math.log(1 + math.exp(s + 0.3)) for a, s in zip(taken, (-1, 1), strict=True)
    )
    assert loss == pytest.approx(-(second - first) / math.sqrt(2) / 2, rel=1e-4)
