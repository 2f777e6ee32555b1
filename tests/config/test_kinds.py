"""Defaults by the kind of env."""

import functools

import numpy as np
import pytest
from gymnasium import spaces
from helpers import METHODS
from task_envs import Bits, Lamp, Reach
from toy_envs import AnySpaces

from okulo.config.planning import plan

CHOICE, NUMBER = spaces.Discrete(2), spaces.Box(-1, 1, (1,))
KINDS = {
    "categories": spaces.Discrete(5),
    "features": spaces.Box(-1, 1, (3,)),
    "grid": spaces.Box(0, 1, (10, 10, 4), bool),
    "frames": spaces.Box(0, 255, (64, 64, 3), np.uint8),
}


def values(method, env, preset=None, **flags):
    return plan(method, env, flags, preset=preset).config.values()


def of_kind(kind, actions=CHOICE):
    return functools.partial(AnySpaces, KINDS[kind], actions)


def test_ppo_normalises_features_and_not_categories():
    for kind, expected in (("features", True), ("categories", False)):
        own = values("ppo", of_kind(kind))
        assert own["normalize_observations"] == own["normalize_advantages"] == expected


@pytest.mark.parametrize("method", ["sac", "td3", "ddpg"])
def test_on_frames_a_continuous_agent_shares_its_encoder_and_shifts(method):
    own = values(method, functools.partial(Lamp, continuous=True), from_pixels=True)
    assert (own["shared_encoder"], own["random_shift"], own["frame_stack"]) == (True, 4, 3)
    assert not values(method, of_kind("features", NUMBER))["shared_encoder"]


@pytest.mark.parametrize(("method", "env"), [("dqn", Bits), ("sac", Reach)])
def test_hindsight_needs_no_other_flag(method, env):
    assert values(method, env, her=True)["n_step"] == 1


def test_an_env_with_a_table_of_its_own_keeps_it():
    assert not values("ppo", "CartPole-v1")["normalize_rewards"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("method", ["ppo", "a2c", "dqn", "sac"])
def test_a_published_preset_is_the_same_with_and_without_kinds(method, kind):
    assert METHODS[method].presets.kinds
    job = plan(method, of_kind(kind, NUMBER if method == "sac" else CHOICE), {}, preset="paper")
    assert job.config.values() == job.format_1_config.values()


def test_rainbow_only_adds_its_switches():
    assert values("dqn", of_kind("grid"), "rainbow")["lr"] == values("dqn", of_kind("grid"))["lr"]


def test_evaluations_that_are_asked_for_are_never_skipped():
    env = of_kind("features")
    shares = [values("ppo", env, **x)["eval_share"] for x in ({}, {"eval_every": 100}, {"target_score": 0})]
    assert shares == [0.1, 0, 0]
