"""Procgen through EnvPool, against EnvPool's own behaviour."""

import copy
import json
import sys

import gymnasium
import numpy as np
import pytest
from helpers import assert_same_run, metrics, train

import okulo
from okulo.envs import procgen
from okulo.envs.builtin import PROCGEN_GAMES
from okulo.evaluation.saved import job_for
from okulo.storage.folder import read_config

needs_it = pytest.mark.procgen


def batch(game, count=3, seed=0, max_steps=None, **options):
    return gymnasium.make(f"procgen/{game}", **options).unwrapped.batch(count, seed, max_steps=max_steps)


def screens(observations):
    return observations["observation"]


def play(envs, steps, seed=0):
    rng = np.random.default_rng(seed)
    return [envs.step(rng.integers(15, size=envs.num_envs)) for _ in range(steps)]


@needs_it
def test_every_step_is_a_real_one_of_the_level_that_it_names():
    """EnvPool's step after an end ignores its action and resets. None of ours may be that one."""
    import envpool

    def opened(level):
        pool = envpool.make_gymnasium(
            "StarpilotEasy-v0", channel_first=False, num_levels=1, start_level=level
        )
        assert np.array_equal(pool.reset()[0], screens(envs.observation))
        return pool

    envs, rng, games = batch("starpilot", 1), np.random.default_rng(0), 0
    own, score, length = opened(int(envs.levels[0])), 0, 0
    while games < 3:
        step = envs.step(action := rng.integers(15, size=1))
        seen, reward, terminated, *_ = own.step(action)
        score, length = score + reward[0], length + 1
        assert np.array_equal(seen, screens(step.next_observation))
        assert (step.reward, step.terminated, envs.first) == (reward, terminated, terminated)
        if terminated:
            assert [episode[:3] for episode in step.episodes] == [(0, score, length)]
            own, score, length, games = opened(int(envs.levels[0])), 0, 0, games + 1


@needs_it
def test_levels_come_from_their_range_and_no_two_envs_or_seeds_share_an_order():
    def orders(seed, **levels):
        envs = batch("maze", seed=seed, max_steps=1, **levels)
        return np.array([(play(envs, 1), envs.levels.copy())[1] for _ in range(40)]).T

    found = np.concatenate([orders(seed, start_level=30, num_levels=5) for seed in (0, 1)])
    assert set(found.flat) == set(range(30, 35))
    assert len(np.unique(found, axis=0)) == 6
    assert orders(0, num_levels=0).min() > 200


@needs_it
@pytest.mark.parametrize("bootstraps", [False, True])
def test_the_time_limit_ends_an_episode_unless_it_is_to_cut_it(bootstraps):
    envs = batch("maze", 1, bootstrap_time_limit=bootstraps)
    steps = [envs.step(np.array([4])) for _ in range(500)]  # 4 presses nothing
    assert [len(step.episodes) for step in steps] == [0] * 499 + [1]
    assert (steps[-1].terminated, steps[-1].truncated) == (not bootstraps, bootstraps)


@needs_it
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("game", PROCGEN_GAMES)
def test_every_game_goes_on_exactly_from_its_state(game, monkeypatch):
    monkeypatch.setattr(procgen, "GAMES_PER_POOL", 3)
    envs, other = (batch(game, max_steps=25) for _ in range(2))
    play(envs, 30)
    while len(envs._pools) < 2:
        envs._next_games(np.array([1], np.int32))
    play(envs, 5)
    other.load_state_dict(copy.deepcopy(envs.state_dict()))
    assert np.array_equal(screens(envs.observation), screens(other.observation))
    for ours, theirs in zip(play(envs, 30), play(other, 30), strict=True):
        assert np.array_equal(screens(ours.next_observation), screens(theirs.next_observation))
        assert ours.episodes == theirs.episodes


@needs_it
def test_a_state_that_does_not_repeat_starts_new_games_with_a_warning():
    envs, other = batch("chaser", seed=0), batch("chaser", seed=1)
    play(envs, 3)
    with pytest.warns(okulo.OkuloWarning, match="not exact"):
        other.load_state_dict(envs.state_dict())
    assert other.first.all()


@needs_it
@pytest.mark.filterwarnings("ignore:.*cut")
def test_a_run_resumes_exactly_and_is_scored_on_both_sets_of_levels(cli):
    settings = {
        "lr": 1e-3,
        "epochs": 1,
        "eval_every": 256,
        "eval_max_steps": 120,
        "num_levels": 3,
        "threads": 1,
    }
    train("drac", "Procgen/StarPilot", "halves", steps=256, **settings)
    whole = train("drac", "procgen/starpilot", "whole", steps=512, **settings)
    assert_same_run(whole, okulo.resume("halves", steps=512, progress=False))
    assert {"eval/normalized_median", "eval/unseen/normalized_mean"} <= metrics(whole)[-1].keys()
    result = json.loads(cli("eval", "whole", "--episodes", 5, "--json", "--video", "v.gif")[1])
    assert [part["levels"] for part in result["parts"]] == ["unseen", "training"]
    assert result["scores"] == result["parts"][0]["scores"] != result["parts"][1]["scores"]
    for name in ("mean", "median"):
        assert result[f"normalized_{name}"] == pytest.approx((result[name] - 2.5) / (64 - 2.5))
    assert okulo.evaluate(whole, 1, env="procgen/maze", levels="unseen").normalized_mean in (-1, 1)
    assert job_for(read_config(whole.path), "procgen/maze", {}, ()).config.levels.num_levels == 3


@needs_it
def test_exploration_trains_on_the_one_published_hard_level(cli):
    own, hard = (
        batch("maze", difficulty="exploration"),
        batch("maze", difficulty="hard", num_levels=1, start_level=158988835),
    )
    assert own.levels.tolist() == [158988835] * 3
    assert np.array_equal(screens(own.observation), screens(hard.observation))
    assert len({*batch("maze", difficulty="exploration", num_levels=0).levels}) == 3
    error = cli("train", "ppo", "procgen/maze", "--difficulty", "exploration", "--num-levels", 5)[2]
    assert "--num-levels has no effect with --difficulty exploration" in error


@needs_it
def test_difficulty_and_arguments_reach_the_game_and_bad_ones_do_not(cli):
    options = [{}, {"difficulty": "Hard"}, {"use_backgrounds": False}]
    assert len({screens(batch("maze", **x).observation).tobytes() for x in options}) == 3
    for words, says in [
        ("--difficulty memory", "has no --difficulty memory"),
        ("--difficulty exploration", "has no --difficulty exploration"),
        ("--env-kwargs use_background=false", "Did you mean use_backgrounds?"),
        ("--env-kwargs center_agent=2", "must be true or false"),
    ]:
        status, _, error = cli("train", "ppo", "procgen/bigfish", *words.split())
        assert (status, says in error) == (2, True), error


def test_without_envpool_or_qt_the_error_gives_the_command(cli, monkeypatch):
    for missing, says in [("envpool", "pip install envpool"), ("envpool.procgen", "apt install libqt5gui5")]:
        monkeypatch.setitem(sys.modules, "envpool", sys)
        monkeypatch.setitem(sys.modules, missing, None)
        status, _, error = cli("train", "drac", "procgen/coinrun")
        assert (status, says in error) == (2, True), error
