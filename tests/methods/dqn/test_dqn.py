"""DQN's loss, by hand."""

import pytest
from by_hand import T, linear_trainer, set_linear, two_transitions


@pytest.mark.parametrize(
    ("settings", "errors", "loss"),
    [
        ({"double": False}, [1 - (1 + 0.5 * 10), 4 + 1], (4.5 + 0.5 * 4.5) / 2),
        ({"double": True}, [1 - (1 + 0.5 * 3), 4 + 1], (1.0 + 0.5 * 4.5) / 2),
        ({"double": True, "loss": "squared"}, [-1.5, 5], (2.25 + 0.5 * 25) / 2),
    ],
)
@pytest.mark.usefixtures("without_kinds")
def test_dqn_loss_by_hand(settings, errors, loss):
    trainer = linear_trainer("dqn", **settings)
    set_linear(trainer.policy.actions, [[1.0], [2.0]], [0.0, 0.0])  # Q = (s, 2s)
    set_linear(trainer.target.network.actions, [[0.0], [1.0]], [10.0, 0.0])  # target Q = (10, s)
    metrics, found = trainer.update(two_transitions([[0], [1]], weights=(1.0, 0.5)), trainer.update_context())
    assert found.tolist() == errors
    assert metrics["value_loss"].item() == pytest.approx(loss)


def test_dueling_centres_the_advantages():
    policy = linear_trainer("dqn", dueling=True).policy
    set_linear(policy.actions, [[1.0], [3.0]], [0.0, 0.0])
    set_linear(policy.value_head, [[10.0]], [0.0])
    assert policy({"observation": T([[1.0], [2.0]])}).tolist() == [[9, 11], [18, 22]]
