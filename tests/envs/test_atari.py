"""Real Atari, checked against Gymnasium's own preprocessing and the bare game."""

import ale_py
import gymnasium
import numpy as np
import pytest
from helpers import make_trainer, train

import okulo
from okulo.config.planning import plan
from okulo.core import images
from okulo.core.settings.run import AtariSettings
from okulo.envs.atari import AtariGame

gymnasium.register_envs(ale_py)
BARE = {"sticky_actions": 0, "noop_max": 0, "fire_reset": False}


def game(name="Breakout", kwargs=None, **settings):
    return AtariGame(gymnasium.spec(f"ALE/{name}-v5"), kwargs or {}, AtariSettings(**settings))


def source(name="ALE/Breakout-v5", **settings):
    return plan("ppo", name, {"num_envs": 1} | settings).source


def trace(envs, steps):
    rng, count = np.random.default_rng(0), envs.spaces.actions.counts[0]
    return [envs.step(rng.integers(count, size=1)) for _ in range(steps)]


def test_a_game_is_the_same_whichever_was_made_before(monkeypatch):
    monkeypatch.setattr("okulo.envs.atari._POWER_ON", {})
    states = []
    for kwargs in ({}, {"mode": 4}, {}, {"mode": 4}):
        env = game(kwargs=kwargs)
        env.reset(seed=1)
        states.append(env.state_dict()["emulator"].tobytes())
    assert states[0] == states[2] != states[1] == states[3]


@pytest.mark.parametrize("grayscale", [True, False])
def test_frames_and_rewards_are_gymnasiums(grayscale):
    ours, rng = game("Pong", grayscale=grayscale, **BARE), np.random.default_rng(0)
    bare = gymnasium.make("PongNoFrameskip-v4")
    theirs = gymnasium.wrappers.AtariPreprocessing(bare, noop_max=0, grayscale_obs=grayscale)
    for env in (ours, theirs):
        env.reset(seed=0)
    total = 0
    for action in rng.integers(6, size=200):
        (found, reward, *_), (expected, expected_reward, *_) = ours.step(action), theirs.step(action)
        assert np.abs(found.astype(int) - expected).max() <= 1  # halves may round either way
        assert reward == expected_reward
        total += reward
    assert total < 0


def test_grey_is_ales():
    env = game("MsPacman", screen_size=0, max_pool=False)
    assert np.array_equal(env.reset(seed=0)[0], images.to_grey(env.render()))


@pytest.mark.parametrize(("name", "sticky"), [("ALE/Pong-v5", 0.25), ("PongNoFrameskip-v4", 0)])
def test_the_id_sets_the_protocol_and_scores_name_it(name, sticky):
    run = train("a2c", name, num_envs=1, steps=8, eval_every=0, env_kwargs="max_num_frames_per_episode=200")
    protocol = okulo.evaluate(run, 1).as_dict()["protocol"]
    assert protocol.startswith("sticky actions 0.25" if sticky else "no sticky actions")
    assert (
        okulo.evaluate(run, 1, env="PongNoFrameskip-v0").about["protocol"].startswith("sticky actions 0.25")
    )


def test_a_quarter_of_frames_repeat_the_action_before():
    env, stuck = game("Pong", frame_skip=1, screen_size=0), []
    env.reset(seed=0)
    for _ in range(2000):
        action = 2 if env._held != 2 else 3
        env.step(action)
        stuck.append(env._held != action)
    assert np.mean(stuck) == pytest.approx(0.25, abs=0.03)


OTHER_VALUES = {
    "sticky_actions": 0, "frame_skip": 3, "max_pool": False, "noop_max": 0, "fire_reset": False,
    "terminal_on_life_loss": False, "screen_size": 48, "grayscale": False,
}  # fmt: skip


@pytest.mark.parametrize("name", [x for x in AtariSettings.model_fields if x != "eval_epsilon"])
def test_each_step_of_preprocessing_is_a_setting(name):
    plain, changed = (
        trace(source(**settings).for_training(0), 80) for settings in ({}, {name: OTHER_VALUES[name]})
    )
    with pytest.raises(AssertionError):
        np.testing.assert_equal(plain, changed)


def test_the_agent_learns_per_life_from_clipped_rewards_but_scores_are_whole_games():
    training, scoring = (
        source("ALE/SpaceInvaders-v5").for_training(0),
        source("ALE/SpaceInvaders-v5").for_evaluation(1, 0),
    )
    learned, scored = trace(training, 1000), trace(scoring, 1000)
    (_, score, length, _), *_ = (episode for step in learned for episode in step.episodes)
    assert sum(step.terminated[0] for step in learned[:length]) == 3  # lives
    assert sum(step.terminated[0] for step in scored[:length]) == 1
    assert (
        sum(step.reward[0] for step in scored[:length])
        == score
        > sum(step.reward[0] for step in learned[:length])
        > 0
    )
    assert scored[length - 1].episodes == learned[length - 1].episodes != []


def test_the_frame_limit_truncates():
    steps = trace(source("ALE/Pong-v5", env_kwargs="max_num_frames_per_episode=100").for_training(0), 30)
    assert [(step.terminated[0], step.truncated[0]) for step in steps if step.episodes] == [(False, True)]


@pytest.mark.parametrize(
    ("name", "settings"),
    [("Breakout", {}), ("MsPacman", {"frame_skip": 1}), ("Seaquest", {"env_kwargs": "obs_type=ram"})],
)
def test_a_restored_game_goes_on_identically(name, settings):
    envs, restored = (source(f"ALE/{name}-v5", **settings).for_training(0) for _ in range(2))
    for steps in (1, 350, 40, 3):
        trace(envs, steps)
        restored.load_state_dict(envs.state_dict())
        np.testing.assert_equal(trace(restored, 150), trace(envs, 150))


def test_a_wrapped_game_is_restored_by_replay():
    def make():
        shape = [lambda env: gymnasium.wrappers.TransformReward(env, lambda reward: reward - 1)]
        return plan("ppo", "ALE/Breakout-v5", {"num_envs": 1}, wrappers=shape).source.for_training(0)

    envs, restored = make(), make()
    trace(envs, 300)
    restored.load_state_dict(envs.state_dict())
    np.testing.assert_equal(trace(restored, 100), trace(envs, 100))


def test_a_policy_prepares_raw_screens_as_training_did():
    policy = make_trainer("ppo", "ALE/Pong-v5", num_envs=1).policy
    envs, raw = (
        source("ALE/Pong-v5", max_pool=False, **BARE).for_training(0),
        gymnasium.make("ALE/Pong-v5", repeat_action_probability=0),
    )
    screen = raw.reset(seed=0)[0]
    for _ in range(30):
        action = policy.act(screen, temperature=1)
        assert np.array_equal(policy._stacks["observation"], envs.observation["observation"])
        screen = raw.step(action)[0]
        envs.step(np.array([action]))
