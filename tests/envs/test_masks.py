"""The env raises on an illegal action, so every run here also shows that none was taken."""

import functools

import gymnasium
import numpy as np
import onnxruntime
import pytest
from helpers import assert_same_run, metrics, train
from task_envs import Masked

import okulo

MASKED = "task_envs:Masked-v0"
LEARNING = {
    "ppo": {"steps": 4000, "lr": 0.01},
    "a2c": {"steps": 6000, "lr": 0.005},
    "dqn": {"steps": 2000, "lr": "linear:0.01:0", "batch_size": 64},
}
SECOND_STEP = np.array([1, 0], np.float32)


@pytest.mark.parametrize(("method", "way"), [("ppo", "info"), ("a2c", "method"), ("dqn", "observation")])
def test_an_agent_learns_the_best_legal_action(method, way):
    run = train(method, MASKED, env_kwargs={"way": way}, action_mask=True, eval_every=0, **LEARNING[method])
    result = okulo.evaluate(run, episodes=200)
    assert set(result.scores) == {1, 2}
    assert result.mean == pytest.approx(1.5, abs=0.12)
    assert okulo.evaluate(run, episodes=50, agent="random").mean < 1.2


def test_the_target_of_dqn_counts_only_legal_actions():
    """A blind agent values action 2 at 2, but it is legal only half of the time. The value is 1.5, not 2."""
    options = {"env_kwargs": {"blind": True}, "gamma": 1, "n_step": 1, "loss": "squared", "eval_every": 0}
    policy = okulo.load(train("dqn", MASKED, action_mask=True, **options, **LEARNING["dqn"]))
    assert policy.value(np.zeros(2, np.float32), action_mask=[1, 1, 1, 1]) == pytest.approx(1.5, abs=0.12)
    assert policy.value(SECOND_STEP, action_mask=[1, 1, 0, 0]) == pytest.approx(1, abs=0.1)


def test_the_loss_of_ppo_counts_only_legal_actions():
    """With nothing learned, the policy is uniform over 4 actions, and then over 2 or 3."""
    rows = metrics(train("ppo", MASKED, action_mask=True, lr=1e-12, steps=1024, log_every=1024, eval_every=0))
    expected = np.log(4) / 2 + np.log(2) / 4 + np.log(3) / 4
    assert rows[-1]["train/entropy"] == pytest.approx(expected, abs=0.02)
    assert rows[-1]["train/approx_kl"] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("method", ["ppo", "dqn"])
def test_a_loaded_or_exported_policy_keeps_to_the_mask(method):
    run = train(method, MASKED, action_mask=True)
    policy = okulo.load(run)
    masks = np.eye(4, dtype=bool)
    batch = np.tile(SECOND_STEP, (4, 1))
    assert policy.act(batch, temperature=1, action_mask=masks).tolist() == [0, 1, 2, 3]
    assert policy.probabilities(batch, action_mask=masks).tolist() == masks.tolist()
    with pytest.raises(okulo.UsageError, match="action_mask"):
        policy.act(SECOND_STEP)
    okulo.export(run, "policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    assert session.run(None, {"observation": batch, "action_mask": masks})[0].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("method", ["ppo", "dqn"])
def test_a_masked_run_goes_on_exactly(method):
    options = {"action_mask": True, "frame_stack": 2, "lr": 0.01}
    train(method, MASKED, "whole", **options)
    train(method, MASKED, "parts", **options, steps=128)
    okulo.resume("parts", steps=256, progress=False)
    assert_same_run("whole", "parts")


@pytest.mark.parametrize(
    ("fault", "message"), [("empty", "allows no action"), ("size", "has 3 entries, and the env has 4")]
)
def test_a_bad_mask_is_named_and_the_checkpoint_stays(fault, message):
    with pytest.raises(okulo.OkuloError, match=message):
        train("ppo", functools.partial(Masked, fault=fault), action_mask=True)
    env = functools.partial(Masked, fault=fault, at=200)
    with pytest.raises(okulo.OkuloError, match=message):
        train("ppo", env, "late", action_mask=True, steps=2000, checkpoint_every=128)
    assert okulo.load("late", "last").act(SECOND_STEP, action_mask=[0, 1, 0, 0]) == 1


@pytest.mark.parametrize(
    ("method", "env", "message"),
    [
        ("ppo", "CartPole-v1", "found no mask"),
        ("ppo", "Pendulum-v1", "needs discrete actions"),
        ("drqn", MASKED, "drqn cannot keep to an action mask"),
    ],
)
def test_a_mask_that_cannot_work_is_refused(method, env, message):
    with pytest.raises(okulo.OkuloError, match=message):
        train(method, env, action_mask=True)


def test_taxi_never_tries_an_illegal_pickup():
    """That would cost 10, and any other step costs at most 1."""
    taxi = next(x for x in gymnasium.registry if x.startswith("Taxi-"))
    result = okulo.evaluate(train("ppo", taxi, action_mask=True, eval_every=0), episodes=3, temperature=1)
    assert min(result.scores) >= -200
