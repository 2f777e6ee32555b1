"""Envs that hold other envs, logs and objects of their own follow the seed, keep score and resume."""

import collections
import csv
import ctypes
import logging
import os
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import toy_envs
from gymnasium import spaces
from helpers import metrics, train
from playing import envs_of, play

import okulo
from okulo.core.errors import OkuloWarning, UsageError

pytestmark = pytest.mark.filterwarnings("error::okulo.OkuloWarning")

NOISE = spaces.Box(0, 1)


def assert_resumes(env, wrappers=(), steps=37):
    with envs_of(env, wrappers) as envs, envs_of(env, wrappers) as restored:
        play(envs, steps)
        restored.load_state_dict(envs.state_dict())
        np.testing.assert_equal(play(restored, 30), play(envs, 30))


# Generators without a seed


class NeverSeeds(toy_envs.TimeLimited):
    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def observe(self):
        return np.float32([self.np_random.random()])


class NewSpace(toy_envs.TimeLimited):
    def observe(self):
        return spaces.Box(0, 1).sample()


class GlobalSpace(toy_envs.TimeLimited):
    def observe(self):
        return NOISE.sample()


class Holder(gymnasium.Env):
    def __init__(self):
        self.game = gymnasium.make("CartPole-v1")
        self.observation_space = self.game.observation_space
        self.action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return self.game.reset()

    def step(self, action):
        return self.game.step(self.game.action_space.sample())


@pytest.mark.parametrize("env", [NeverSeeds, NewSpace, GlobalSpace, Holder])
def test_a_generator_that_gymnasium_would_seed_from_the_system_follows_the_runs_seed(env):
    original = gymnasium.utils.seeding.np_random
    with envs_of(env) as one, envs_of(env) as other:
        np.testing.assert_equal(steps := play(one, 30), play(other, 30))
    assert not np.array_equal(*steps[0][0]["observation"])
    assert gymnasium.utils.seeding.np_random is original
    assert_resumes(env)


# Logs, and what cannot be saved


class CountBonus(gymnasium.RewardWrapper):
    """Its counts are too many to copy at each reset."""

    def __init__(self, env):
        super().__init__(env)
        self.counts = collections.Counter(range(500))

    def reward(self, reward):
        self.counts[0] += 1
        return reward + self.counts[0] ** -0.5


class Logs(gymnasium.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.path = Path(os.devnull)
        self.file = self.path.open("w")
        self.writers = [logging.getLogger("env"), csv.writer(self.file), csv.DictWriter(self.file, ["score"])]

    def close(self):
        self.file.close()


def test_logs_do_not_keep_an_env_from_resuming_exactly():
    assert_resumes(toy_envs.Walk, [Logs, CountBonus])


class Progress(ctypes.Structure):
    _fields_ = [("episodes", ctypes.c_int)]


class Hides(gymnasium.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.progress = Progress()

    def reset(self, **arguments):
        self.progress.episodes += 1
        return self.env.reset(**arguments)


def test_an_object_of_the_users_that_cannot_be_read_is_named_in_a_warning():
    with pytest.warns(OkuloWarning, match="Hides.progress is not plain data"):
        assert_resumes(toy_envs.Walk, [Hides])


# A wrapper that replaces its env


class Stage(toy_envs.Toy):
    def __init__(self, length=2):
        super().__init__()
        self.length = length

    def observe(self):
        return np.float32([self.length])

    def outcome(self, choice):
        return 1.0, self.time == self.length, False


def doubled(env):
    return gymnasium.wrappers.TransformReward(env, lambda reward: 2 * reward)


class Stages(gymnasium.Wrapper):
    episodes = 0

    def next_stage(self):
        return doubled(Stage(4))

    def reset(self, **arguments):
        self.episodes += 1
        if self.episodes == 4:
            self.env = self.next_stage()
        return self.env.reset(**arguments)


class HeldStages(Stages):
    def __init__(self, env):
        super().__init__(env)
        self.stages = [env, Stage(4)]

    def next_stage(self):
        return self.stages[1]


@pytest.mark.parametrize("wrappers", [[doubled, Stages], [HeldStages]])
def test_scores_go_on_and_stay_raw_after_a_wrapper_replaces_its_env(wrappers):
    with envs_of(Stage, wrappers, num_envs=1) as envs:
        episodes = [x for _ in range(14) for x in envs.step(np.zeros(1, int)).episodes]
    assert [episode[1:3] for episode in episodes] == [(2, 2)] * 3 + [(4, 4)] * 2
    run = train("ppo", Stage, wrappers=wrappers)
    assert [row["train/score"] for row in metrics("run") if "train/score" in row][-1] == 4
    assert okulo.load(run).wrapper_statistics == {}


def test_a_stage_that_was_made_at_the_start_resumes_and_a_later_one_is_warned_of():
    assert_resumes(Stage, [HeldStages])

    class Alike(Stages):
        def next_stage(self):
            return Stage(2)

    with envs_of(Stage, [Alike]) as envs, envs_of(Stage, [Alike]) as restored:
        play(envs, 12)
        with pytest.warns(OkuloWarning, match="Alike.env is not plain data"):
            restored.load_state_dict(envs.state_dict())


def test_a_wrapper_that_loses_the_score_is_refused():
    class Midway(gymnasium.Wrapper):
        def step(self, action):
            self.env = self.env.unwrapped
            return self.env.step(action)

    with pytest.raises(okulo.EnvError, match="replaced its env within an episode; do that in reset"):
        train("ppo", Stage, wrappers=[Midway])
    with pytest.raises(UsageError, match="must play the env that it is given"):
        train("ppo", Stage, "other", wrappers=[lambda env: doubled(env.unwrapped)])
