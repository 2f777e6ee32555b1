"""Vectors of envs, nested actions, rendered pixels, wrappers by name, and `info`."""

import functools
import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from helpers import (
    assert_same_run,
    flags,
    flat,
    make_trainer,
    metrics,
    same_weights,
    small,
    train,
    work_until,
)
from task_envs import Lamp, Nested, Scale
from toy_envs import Counter, Walk

import okulo

WALK, TELLING = "toy_envs:Walk-v0", "task_envs:Telling-v0"
QUICK = flags(small("ppo", steps=256, eval_every=128, eval_episodes=2, log_every=64))


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_a_vector_gives_only_true_transitions_in_any_autoreset_mode(mode, is_wrapped):
    vector = SyncVectorEnv([Counter] * 3, autoreset_mode=mode)
    vector = VectorWrapper(vector) if is_wrapped else vector
    trainer = work_until(make_trainer("dqn", vector, num_envs=3, n_step=1), 300)
    drawn = trainer.replay.sample(500, 1, 0.5, np.random.default_rng(0))
    before, after = (x["observation"] for x in (drawn.observations, drawn.next_observations))
    assert np.array_equal(after, before + np.array([0, 1]))
    assert np.array_equal(drawn.rewards, after[:, 1])
    is_end = (after[:, 1] == Counter.length(after[:, 0])) & Counter.terminates(after[:, 0])
    assert is_end.any()
    assert np.array_equal(drawn.discounts, 0.5 * ~is_end)


@pytest.mark.parametrize("mode", ["sync", "async", "vector_entry_point", "generator"])
def test_a_vector_trains_goes_on_and_is_evaluated(mode):
    if mode == "generator":
        vector = SyncVectorEnv(lambda: gymnasium.make("CartPole-v1") for _ in range(2))
    else:
        vector = gymnasium.make_vec("CartPole-v1", 2, mode)
    options = {"num_envs": 2, "lr": 0.01}
    run = train("ppo", vector, "whole", **options)
    train("ppo", vector, "parts", **options, steps=128)
    train("ppo", vector, "parts", **options)
    assert metrics("whole") == metrics("parts")
    result = okulo.evaluate(run, episodes=4)
    assert result.scores == pytest.approx(result.lengths)
    vector.close()


def test_a_vector_with_statistics_of_its_own_is_refused():
    vector = gymnasium.wrappers.vector.NormalizeObservation(SyncVectorEnv([Walk] * 2))
    with pytest.raises(okulo.UsageError, match="use --normalize-observations"):
        train("ppo", vector)


CHOICES = spaces.Dict(move=spaces.Discrete(3, start=-1), more=spaces.Tuple([spaces.Discrete(2)] * 2))
NUMBERS = spaces.Tuple([spaces.Box(0, 1, (2,)), spaces.Dict(x=spaces.Box(-3, 1, ()))])
MIXED = spaces.Dict(gear=spaces.Discrete(3), throttle=spaces.Box(-1, 1, (2,)))
WHOLE = spaces.Box(-1, 2, (3,), np.int32)


@pytest.mark.parametrize(
    ("method", "space"), [("ppo", CHOICES), ("ppo", WHOLE), ("ppo", MIXED), ("td3", NUMBERS), ("td3", MIXED)]
)
def test_nested_and_whole_number_actions_are_learned(method, space):
    options = {"steps": 1500, "lr": 0.02, "eval_every": 0} | ({"noise_std": 0.5} if method == "td3" else {})
    run = train(method, functools.partial(Nested, space), **options)
    assert okulo.evaluate(run, episodes=2).mean == pytest.approx(3, abs=0.1)
    policy = okulo.load(run)
    assert policy.act(np.ones(1, np.float32)) in space
    assert policy.act(np.ones((5, 1), np.float32)) in gymnasium.vector.utils.batch_space(space, 5)


@pytest.mark.parametrize(
    ("method", "options"),
    [("ppo", {"pixel_size": 12, "lr": 0.005}), ("sac", {"pixel_size": 28, "steps": 300, "n_step": 1})],
)
def test_an_env_is_learned_from_what_it_renders(method, options):
    env = functools.partial(Lamp, continuous=method == "sac")
    run = train(method, env, from_pixels=True, eval_every=0, **{"steps": 1000} | options)
    assert okulo.evaluate(run, episodes=30).mean == 1


def test_an_env_that_renders_nothing_has_no_pixels():
    with pytest.raises(okulo.UsageError, match="render mode rgb_array"):
        train("ppo", WALK, from_pixels=True)


def test_a_repeated_action_sums_its_rewards_and_stops_with_the_episode():
    result = okulo.evaluate(train("ppo", TELLING, action_repeat=2), episodes=10)
    assert set(result.lengths) == {2}
    assert set(result.scores) == {-3, 3}


@pytest.mark.parametrize(
    "words", [["task_envs:Scale by=3"], ["task_envs:Scale(by=3)"], ['task_envs:Scale {"by": 3}']]
)
def test_a_wrapper_by_name_is_the_wrapper_from_python(cli, words):
    assert cli("train", "ppo", WALK, *QUICK, "--wrapper", *words, "--out", "named")[0] == 0
    train("ppo", WALK, "given", wrappers=[functools.partial(Scale, by=3)])
    train("ppo", WALK, "without")
    assert metrics("named") == metrics("given") != metrics("without")


def test_wrappers_by_name_reach_resume_and_eval(cli):
    named = ["--wrapper", "TimeLimit max_episode_steps=2", "--wrapper", "task_envs:Scale by=2", "--lr", 0.01]
    assert cli("train", "ppo", WALK, *QUICK, *named, "--out", "whole")[0] == 0
    assert cli("train", "ppo", WALK, *QUICK, *named, "--steps", 128, "--out", "parts")[0] == 0
    assert cli("resume", "parts", "--steps", 256)[0] == 0
    assert_same_run("whole", "parts")
    assert max(okulo.evaluate("parts").lengths) == 2


def test_a_strangers_wrapper_is_imported_only_when_it_is_named(cli, monkeypatch, tmp_path):
    train("ppo", "CartPole-v1", wrapper="task_envs:Scale by=2")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    for command in (["eval", "run"], ["resume", "run", "--steps", 320]):
        status, _, errors = cli(*command)
        assert status == 2
        assert "--wrapper" in errors
    assert cli("eval", "run", "--wrapper", "task_envs:Scale by=2")[0] == 0


@pytest.mark.parametrize(
    ("wrapper", "message"),
    [
        ("no_such_module:Scale", "no_such_module"),
        ("task_envs:Scal", "Scale"),
        ("TimeLimt", "TimeLimit"),
        ("TimeLimit", "max_episode_steps"),
        ("task_envs:Scale size=2", "size"),
        ("task_envs:Scale fails_at=1", "the wrapper broke"),
    ],
)
def test_a_bad_wrapper_is_named(cli, wrapper, message):
    status, _, errors = cli("train", "ppo", WALK, *QUICK, "--wrapper", wrapper, "--out", "run")
    assert status
    assert message in errors
    assert not Path("run").exists()


def test_a_wrapper_that_raises_later_leaves_the_last_checkpoint():
    with pytest.raises(okulo.EnvError, match="the wrapper broke"):
        train("ppo", WALK, wrapper="task_envs:Scale fails_at=300", steps=2000, checkpoint_every=640)
    train("ppo", WALK, "unbroken", steps=2000, checkpoint_every=640, keep_checkpoints="all")
    assert flat(okulo.load("run", "last")).equal(flat(okulo.load("unbroken", 640)))


@pytest.mark.parametrize("processes", [0, 2])
def test_info_is_logged_in_training_and_evaluation(cli, forking, processes):
    rows = metrics(train("ppo", TELLING, log_info=["fuel", "rare"], env_processes=processes))
    for prefix, score in (("train", "score"), ("eval", "mean")):
        row = next(x for x in rows if f"{prefix}/{score}" in x)
        assert (row[f"{prefix}/info/fuel"], row[f"{prefix}/info/rare"]) == (7, 5)
        assert row[f"{prefix}/success_rate"] == pytest.approx((row[f"{prefix}/{score}"] + 3) / 6)
    train("ppo", TELLING, "plain")
    assert same_weights("run", "plain")
    printed = json.loads(cli("eval", "plain", "--log-info", "fuel", "--json")[1])
    assert printed["info/fuel"] == 7
    assert printed["success_rate"] == pytest.approx((printed["mean"] + 3) / 6)


def test_an_info_key_that_never_comes_or_is_no_number_is_named():
    with pytest.warns(okulo.OkuloWarning, match="never had that key. Did you mean fuel"):
        train("ppo", TELLING, log_info="fule")
    with pytest.raises(okulo.OkuloError, match="needs one number"):
        train("ppo", TELLING, "other", log_info="words")
