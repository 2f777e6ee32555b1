"""Every agent on problems with known answers, from the simplest up. The first to fail locates the fault."""

import numpy as np
import pytest
import torch
import toy_envs
from helpers import AGENTS, CONTINUOUS, ON_POLICY, WITH_VALUES, make_trainer, toy, work_until

STEPS = {"ppo": 4000, "a2c": 6000, "reinforce": 2400} | dict.fromkeys(["dqn", "drqn", *CONTINUOUS], 600)
ALL_OF_DQN = {"double": True, "dueling": True, "n_step": 3, "prioritized": True, "noisy": True}


def trained(method, env, longer=1, **settings):
    steps = longer * STEPS[method]
    settings = {"steps": steps, "lr": "linear:0.02:0", "gamma": 0.9} | settings
    if method in CONTINUOUS:
        settings = {
            "tau": 0.2,
            "actor_lr_scale": 0.4 if method == "td3" else 0.2,
            "learning_starts": 100,
        } | settings
    if method == "sac":  # so that values hold no entropy bonus
        settings = {"entropy_coef": 1e-4, "learn_entropy_coef": False} | settings
    return work_until(make_trainer(method, env, **settings), steps)


@torch.no_grad()
def value(trainer, observation):
    inputs = {"observation": torch.tensor([[observation]])}
    if hasattr(trainer, "critics"):
        action = torch.from_numpy(trainer.policy.act([observation]))[None]
        return float(trainer.critics(inputs, action).mean())
    if hasattr(trainer, "replay"):
        return float(trainer.policy(inputs).max())
    return float(trainer.policy(inputs, torch.empty(1, 0))[1])


def choice(trainer, observation):
    action = trainer.policy.act([observation])
    return 2 * action - 1 if isinstance(action, int) else float(action[0])


@pytest.mark.parametrize("method", WITH_VALUES)
@pytest.mark.usefixtures("without_kinds")
def test_one_step_that_pays_one_is_worth_one(method):
    assert value(trained(method, toy(toy_envs.PaysOne, method)), 1.0) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("method", WITH_VALUES)
@pytest.mark.usefixtures("without_kinds")
def test_value_follows_the_observation(method):
    trainer = trained(method, toy(toy_envs.PaysObservation, method))
    assert [value(trainer, -1.0), value(trainer, 1.0)] == pytest.approx([-1, 1], abs=0.05)


@pytest.mark.parametrize("method", WITH_VALUES)
@pytest.mark.usefixtures("without_kinds")
def test_a_later_reward_is_discounted(method):
    trainer = trained(method, toy(toy_envs.PaysLater, method), gamma=0.5)
    assert [value(trainer, -1.0), value(trainer, 1.0)] == pytest.approx([0.5, 1], abs=0.05)


@pytest.mark.parametrize("method", AGENTS)
def test_finds_the_better_arm(method):
    assert choice(trained(method, toy(toy_envs.Bandit, method)), 1.0) > 0.8


@pytest.mark.parametrize(
    ("method", "actions", "settings"),
    [(method, {}, {}) for method in AGENTS]
    + [(method, {"continuous": True}, {}) for method in ON_POLICY]
    + [("dqn", {}, ALL_OF_DQN | {"epsilon": 0}), ("ddpg", {}, {"noise": "ou", "prioritized": True})],
)
def test_finds_the_arm_that_the_observation_names(method, actions, settings):
    trainer = trained(method, toy(toy_envs.ObservedBandit, method, **actions), **settings)
    assert choice(trainer, -1.0) < -0.8
    assert choice(trainer, 1.0) > 0.8


@pytest.mark.parametrize(
    ("method", "settings"), [(method, {}) for method in WITH_VALUES] + [("dqn", ALL_OF_DQN)]
)
@pytest.mark.usefixtures("without_kinds")
def test_a_time_limit_is_not_terminal(method, settings):
    """Reward 1 for ever at gamma 0.9 is worth 10. Ending at the limit of 5 would give less than 4.1."""
    trainer = trained(method, toy(toy_envs.TimeLimited, method), longer=3, **settings)
    assert value(trainer, 1.0) == pytest.approx(10, abs=0.3)


@pytest.mark.parametrize("method", ON_POLICY + CONTINUOUS)
def test_reaches_an_optimum_inside_asymmetric_bounds(method):
    settings = {"lr": "linear:0.005:0"}  # faster, an actor overshoots into the bound and stays there
    if method in CONTINUOUS:
        settings |= {"hidden_sizes": "32,32", "learning_starts": 300, "gradient_steps": 2}
        settings |= {"entropy_coef": 0.05} if method == "sac" else {"noise_std": 0.3, "actor_lr_scale": 0.1}
    assert choice(trained(method, toy_envs.Target, longer=2, **settings), 1.0) == pytest.approx(4.25, abs=0.2)


@pytest.mark.parametrize("shared_network", [False, True])
@pytest.mark.parametrize("method", ["ppo", "a2c"])
def test_an_lstm_recalls_a_cue(method, shared_network):
    settings = {"lstm": True, "lstm_size": 16, "shared_network": shared_network, "entropy_coef": 0.02}
    trainer = trained(method, toy_envs.Recall, lr=0.005, **settings)
    for cue in (-1.0, 1.0, -1.0):
        trainer.policy.reset()
        assert [choice(trainer, seen) for seen in (cue, 0.0, 0.0, 0.0)][-1] == cue


def test_drqn_recalls_a_cue_that_dqn_cannot():
    answers = {}
    for method, settings in [("drqn", {"sequence_steps": 4}), ("dqn", {})]:
        trainer = trained(method, toy_envs.Recall, longer=2, **settings)
        for cue in (-1.0, 1.0):
            trainer.policy.reset()
            answers[method, cue] = [choice(trainer, seen) for seen in (cue, 0.0, 0.0, 0.0)][-1]
    assert (answers["drqn", -1], answers["drqn", 1]) == (-1, 1)
    assert answers["dqn", -1] == answers["dqn", 1]


def test_a_frame_stack_recalls_a_cue():
    trainer = trained("dqn", toy_envs.Recall, longer=2, frame_stack=4)
    for cue in (-1.0, 1.0, -1.0):
        trainer.policy.reset()
        assert [choice(trainer, seen) for seen in (cue, 0.0, 0.0, 0.0)][-1] == cue


def test_sac_reaches_its_target_entropy():
    trainer = make_trainer("sac", toy_envs.Target, lr=0.01, target_entropy=-0.5, entropy_coef=0.2)
    work_until(trainer, 1400)
    assert np.mean([trainer.train_step().metrics["entropy"] for _ in range(100)]) == pytest.approx(
        -0.5, abs=0.15
    )
