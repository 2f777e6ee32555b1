"""The losses of PPO, and of A2C beside it, by hand."""

import math

import pytest
import torch
from by_hand import T, linear_trainer, set_linear

from okulo.core import RolloutBatch


def ppo_terms(count, value_clip=0, **columns):
    """Those of a policy that gives every action the chance 1/2, and values an observation as itself."""
    trainer = linear_trainer("ppo", value_clip=value_clip)
    set_linear(trainer.policy.head.linear, [[0.0], [0.0]], [0.0, 0.0])
    set_linear(trainer.policy.value_head, [[1.0]], [0.0])
    zeros = torch.zeros(count)
    inputs = {"observation": columns.pop("observations", zeros)[:, None]}
    batch = RolloutBatch(inputs, torch.empty(count, 0), zeros.bool(), zeros.long()[:, None], *[zeros] * 4)
    return trainer.loss(batch._replace(**columns), 0.2)[1]


def test_clipped_surrogate_by_hand():
    terms = ppo_terms(
        4, log_probs=(0.5 / T([1.5, 0.5, 1.5, 0.5])).log(), advantages=T([1.0, 1.0, -1.0, -1.0])
    )
    assert terms["policy_loss"].item() == pytest.approx(-(1.2 + 0.5 - 1.5 - 0.8) / 4)


def test_clipped_value_error_by_hand():
    """The first value has moved too far towards its return to gain more; the second has moved away."""
    values, before, returns = torch.tensor([[1.0, -1.0], [0.0, 0.0], [2.0, 2.0]])
    terms = ppo_terms(2, value_clip=0.5, observations=values, values=before, returns=returns)
    assert terms["value_loss"] == (1.5**2 + 3**2) / 2


@pytest.mark.parametrize("method", ["ppo", "a2c"])
def test_actor_critic_loss_by_hand(method):
    trainer = linear_trainer(method, normalize_advantages=False, entropy_coef=0.1, value_coef=0.5)
    set_linear(trainer.policy.head.linear, [[0.0], [0.0]], [0.0, math.log(3)])  # probabilities 1/4 and 3/4
    set_linear(trainer.policy.value_head, [[1.0]], [0.0])
    batch = RolloutBatch(
        inputs={"observation": T([[1.0], [2.0]])},
        rnn_state=torch.empty(2, 0),
        first=T([True, True]),
        actions=T([[0], [1]]),
        log_probs=T([0.5, 0.5]).log(),
        advantages=T([1.0, 2.0]),
        returns=T([2.0, 5.0]),
        values=T([1.0, 3.0]),
    )
    if method == "ppo":
        loss, policy_loss = trainer.loss(batch, 0.2)[0], -(0.5 * 1 + 1.2 * 2) / 2
    else:
        loss, policy_loss = trainer.loss(batch)[0], -(math.log(0.25) + 2 * math.log(0.75)) / 2
    entropy = -(0.25 * math.log(0.25) + 0.75 * math.log(0.75))
    assert loss.item() == pytest.approx(policy_loss + 0.5 * (1 + 9) / 2 - 0.1 * entropy)
