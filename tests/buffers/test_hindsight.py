import functools

import gymnasium
import numpy as np
import pytest
from helpers import assert_same_run, make_trainer, train, work_until
from task_envs import Bits

import okulo

BITS, REACH = "task_envs:Bits-v0", "task_envs:Reach-v0"


class Clock(gymnasium.Env):
    """It achieves (episode, step), and is never given a goal that it can reach."""

    observation_space = gymnasium.spaces.Dict(
        {x: gymnasium.spaces.Box(-1, 2**20, (2,)) for x in ("achieved_goal", "desired_goal")}
    )
    action_space = gymnasium.spaces.Discrete(2)

    def observe(self):
        return {"achieved_goal": np.float32([self.episode, self.time]), "desired_goal": np.float32([-1, -1])}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.time = int(self.np_random.integers(2**20)), 0
        return self.observe(), {}

    def compute_reward(self, achieved, desired, info):
        return (achieved == desired).all(-1).astype(float)

    def step(self, action):
        self.time += 1
        return self.observe(), 0.0, False, self.time == self.episode % 5 + 1, {}


@pytest.mark.parametrize(("num_envs", "buffer_size", "seed"), [(1, 40, 0), (3, 50, 1), (4, 2000, 2)])
def test_a_new_goal_is_one_that_the_same_episode_reached_later(num_envs, buffer_size, seed):
    options = {"num_envs": num_envs, "buffer_size": buffer_size, "seed": seed, "batch_size": 8}
    trainer = work_until(make_trainer("dqn", Clock, her=True, **options), 300)
    for _ in range(2):
        drawn = trainer.replay.sample(2000, 1, 0.9, np.random.default_rng(seed))
        reached, goals = (drawn.next_observations[x] for x in ("achieved_goal", "desired_goal"))
        is_new = goals[:, 0] >= 0
        assert is_new.mean() == pytest.approx(0.8, abs=0.04)
        assert np.array_equal(goals, drawn.observations["desired_goal"])
        assert np.array_equal(goals[is_new, 0], reached[is_new, 0])
        assert set(goals[is_new, 1] - reached[is_new, 1]) == {0, 1, 2, 3, 4}
        assert np.array_equal(drawn.rewards, (goals == reached).all(1))
        trainer.load_state_dict(trainer.state_dict())


def test_dqn_flips_bits_only_with_hindsight():
    options = {"steps": 12_000, "hidden_sizes": "64", "num_envs": 8, "train_every": 8, "batch_size": 128}
    options |= {"lr": 0.005, "buffer_size": 20_000, "target_every": 200, "eval_every": 0, "gamma": 0.9}
    with_it, without = (
        okulo.evaluate(train("dqn", BITS, str(her), her=her, **options), 100).measures["success_rate"]
        for her in (True, False)
    )
    assert with_it > 0.9
    assert without < 0.5


@pytest.mark.parametrize("method", ["sac", "td3"])
def test_a_continuous_agent_reaches_its_goals(method):
    options = {"steps": 6000, "hidden_sizes": "32,32", "num_envs": 4, "train_every": 4, "batch_size": 128}
    options |= {"lr": 0.005, "tau": 0.05, "gamma": 0.9, "buffer_size": 6000, "learning_starts": 500}
    run = train(method, REACH, her=True, eval_every=0, **options)
    assert okulo.evaluate(run, 50).measures["success_rate"] > 0.8


@pytest.mark.parametrize(("method", "env"), [("dqn", BITS), ("sac", REACH)])
def test_a_run_with_hindsight_goes_on_exactly(method, env):
    options = {"her": True, "buffer_size": 90, "lr": 0.01, "prioritized": method == "dqn", "frame_stack": 2}
    options |= {"priority_beta": 0.5} if method == "dqn" else {}
    train(method, env, "whole", **options)
    train(method, env, "parts", **options, steps=128)
    okulo.resume("parts", steps=256, progress=False)
    assert_same_run("whole", "parts")


class OneAtATime(Bits):
    def compute_reward(self, achieved, desired, info):
        return -float((achieved != desired).any())


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("CartPole-v1", {}, "needs an env with goals"),
        (BITS, {"n_step": 3}, "needs --n-step 1"),
        (OneAtATime, {}, "a finite reward for each of a batch"),
        (
            BITS,
            {"wrappers": [functools.partial(gymnasium.wrappers.TransformReward, func=lambda x: x * 2)]},
            "Does a wrapper change the rewards",
        ),
    ],
)
def test_hindsight_that_cannot_work_is_refused(env, options, message):
    with pytest.raises(okulo.UsageError, match=message):
        train("dqn", env, her=True, **options)
