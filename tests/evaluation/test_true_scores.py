"""A score means what it seems to, or says what it lacks."""

import csv
import json
import shutil
import statistics
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import toy_envs
from helpers import make_policy, metrics, train
from hypothesis import given
from hypothesis import strategies as st

import okulo
from okulo.config.planning import plan
from okulo.core.envs import Episode
from okulo.core.errors import OkuloWarning, UsageError
from okulo.core.settings.run import AtariSettings
from okulo.core.trainer import StepResult
from okulo.envs import resumable
from okulo.envs.atari import AtariGame
from okulo.envs.registry import find
from okulo.evaluation import scoring
from okulo.storage import loading
from okulo.storage.metrics import MetricAggregator

WALK = "toy_envs:Walk-v0"
ATARI = {"steps": 16, "num_envs": 1, "screen_size": 14, "encoder": "patches", "eval_every": 0}


class Long(toy_envs.Toy):
    def outcome(self, choice):
        return 1.0, self.time == 90 and self.coin > 0, self.time == 300


class Declared(Long):
    max_steps = 300


@pytest.fixture
def short_patience(monkeypatch):
    monkeypatch.setattr(resumable, "ENDLESS_STEPS", 100)


@pytest.mark.usefixtures("short_patience")
@pytest.mark.filterwarnings("error::okulo.OkuloWarning")
@pytest.mark.parametrize("env", [lambda: gymnasium.wrappers.TimeLimit(Long(), 300), Declared])
def test_an_env_with_its_own_limit_is_not_cut(env):
    result = okulo.evaluate(train("a2c", env, steps=32), 10)
    assert (set(result.scores), result.cut) == ({90, 300}, 0)
    assert okulo.evaluate("run", 10, env=env, eval_max_steps=300).cut == 0


def test_atari_has_its_own_limit_at_any_frame_skip():
    envs = plan("ppo", "ALE/Pong-v5", {"frame_skip": 1}).source.for_evaluation(1, 0)
    assert envs.cut_at > 108_000


@pytest.mark.usefixtures("short_patience")
@pytest.mark.filterwarnings("ignore:.*cut")
def test_a_cut_score_is_marked_as_a_bound_wherever_it_appears(cli, monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Long-v0", gymnasium.envs.registration.EnvSpec("Long-v0", Long))
    output = cli("train", "a2c", "Long-v0", "--steps", 40, "--out", "run")[1]
    assert output.count("a bound") == 2
    assert 0 < metrics("run")[-1]["eval/cut"] < 10
    assert okulo.resume("run", progress=False).cut == ("score", "best_score")
    result = okulo.evaluate("run")
    assert 0 < result.cut == result.scores.count(100) < 20
    assert f"a bound, since {result.cut} were cut" in cli("eval", "run")[1]
    assert okulo.evaluate("run", eval_max_steps=90).cut == result.cut  # the others end there by themselves
    for episodes in (0, 20):
        (group,) = okulo.report("run", "page.html", csv="table.csv", episodes=episodes)["groups"]
        assert (group["cut"], group["runs"][0]["cut"]) == (True, True)
        assert Path("page.html").read_text().count("a bound") == 2
        rows = list(csv.DictReader(Path("table.csv").read_text().splitlines()))
        assert {x["cut"] for x in rows if x["kind"] in ("run", "final")} == {"true"}


@pytest.mark.filterwarnings("ignore:.*cut")
def test_the_protocol_of_atari_tells_all_that_moves_a_score():
    run = train("a2c", "PongNoFrameskip-v4", **ATARI)
    assert okulo.evaluate(run, 1, eval_max_steps=5).about["protocol"] == (
        "no sticky actions, up to 30 no-op frames, frame skip 4, automatic FIRE, the game's minimal actions, "
        "epsilon 0.001, games cut at 5 steps"
    )
    kwargs = {"full_action_space": True, "max_num_frames_per_episode": 60}
    run = train("a2c", "ALE/Pong-v5", "other", fire_reset=False, env_kwargs=kwargs, **ATARI)
    assert okulo.evaluate(run, 1).about["protocol"] == (
        "sticky actions 0.25, up to 30 no-op frames, frame skip 4, no automatic FIRE, all 18 actions, "
        "epsilon 0, games that end after 60 frames"
    )


@pytest.mark.filterwarnings("ignore:.*cut")
def test_without_sticky_actions_an_evaluation_takes_some_random_ones(monkeypatch):
    taken = []
    run = train("a2c", "PongNoFrameskip-v4", **ATARI)
    policy = okulo.load(run)
    monkeypatch.setattr(
        type(policy), "act_in_batch", lambda _, x, first, *rest: (np.zeros(len(first), int), None)
    )
    monkeypatch.setattr(
        AtariGame, "step", lambda game, x: taken.append(x) or (game.shown, 0, False, False, {})
    )
    monkeypatch.setattr(AtariGame, "shown", np.zeros((14, 14), np.uint8), raising=False)
    for options, share in [({}, 0.001), ({"eval_epsilon": 0.5}, 0.5), ({"temperature": 1}, 0)]:
        taken.clear()
        okulo.evaluate(run, 1, eval_max_steps=1000 if options else 12_000, **options)
        assert np.mean(np.array(taken) > 0) == pytest.approx(share * 5 / 6, rel=0.1 if options else 0.7)


def test_sticky_actions_never_swallow_the_automatic_fire():
    game = AtariGame(find("ALE/Breakout-v5"), {}, AtariSettings(sticky_actions=0.25))
    stuck = AtariGame(find("ALE/Breakout-v5"), {}, AtariSettings(sticky_actions=0.99))
    for env, seed, lives in [(game, 168, 4), (game, 968, 4), (game, 1326, 4), (stuck, 0, 2)]:
        env.reset(seed=seed)
        assert any(env.step(0)[4]["lives"] == lives for _ in range(400))  # only a ball can cost a life


def test_a_temperature_of_zero_is_kept_and_simple_samples_where_ppo_does():
    def temperatures(method, env, **settings):
        job = plan(method, env, settings)
        policy = make_policy(job.config, job.source.spaces())
        evaluator = loading.evaluator(job.config, policy)
        return [
            scoring.settled(x, job.config).temperature for x in (*evaluator.periodic(), evaluator.test({}))
        ]

    doors = "okulo/Doors-v0"
    assert temperatures("ppo", doors) == temperatures("simple", doors) == [1, 1]
    assert temperatures("simple", doors, eval_temperatures="0,0.5") == [0, 0.5, 1]
    assert temperatures("simple", doors, learner="dqn") == temperatures("simple", "okulo/Catch-v0") == [0, 0]


def test_simples_eight_noops_are_steps():
    atari = plan("simple", "ALE/Pong-v5", {}).config.atari
    assert atari.noop_max == 8 * atari.frame_skip


class Explodes(toy_envs.Toy):
    """Pays -5, and from its step `at` more than a loss can hold. Other seeds get 1."""

    def __init__(self, seed, at):
        super().__init__()
        self.is_doomed, self.at, self.steps = Path("doomed").exists(), at, 0

    def outcome(self, choice):
        self.steps += 1
        return (3e38 if self.steps > self.at else -5.0) if self.is_doomed else 1.0, True, False


@pytest.mark.parametrize(("at", "score"), [(40, -5), (30, 1)])
@pytest.mark.usefixtures("without_probe")
@pytest.mark.usefixtures("without_kinds")
def test_a_seed_that_diverged_counts_in_its_group(at, score):
    """With its last evaluation or, without any, as the worst of its group."""
    train("a2c", lambda: Explodes(0, at), "a")
    Path("doomed").touch()
    with pytest.raises(okulo.OkuloError, match="diverged"):
        train("a2c", lambda: Explodes(0, at), "b", seed=1)
    (group,) = okulo.report(".", "page.html")["groups"]
    assert (group["scores"], group["diverged"], group["finished"]) == ([1, score], True, True)
    assert [run["diverged"] for run in group["runs"]] == [False, True]
    curve = group["curves"]["eval/mean"]
    assert (curve["steps"][-1], [row[-1] for row in curve["seeds"].values()]) == (256, group["scores"])
    assert '<span class="flag">diverged' in Path("page.html").read_text()


def test_a_report_finds_runs_at_any_depth_and_inside_runs():
    for seed, place in enumerate(["top/a", "top/a/again", "top/1/2/3/4/5/6/b"]):
        train("a2c", WALK, place, seed=seed, steps=32)
    Path("top/1/up").symlink_to(Path("top").resolve())
    Path("top/config.toml").write_text("lr = 0.1")
    with pytest.warns(OkuloWarning, match="leaves out top\\."):
        assert [run["seed"] for run in okulo.report("top")["groups"][0]["runs"]] == [0, 1, 2]


def test_an_extended_run_is_pooled_only_if_it_equals_a_straight_one():
    for lr, labels in [
        ("0.01", {"a2c": 2}),
        ("linear:0.01:0", {"a2c": 1, "a2c extended_from=128 at step 128": 1}),
    ]:
        train("a2c", WALK, "runs/a", lr=lr)
        train("a2c", WALK, "runs/b", lr=lr, seed=1, steps=128)
        okulo.resume("runs/b", steps=256, progress=False)
        assert {x["label"]: len(x["scores"]) for x in okulo.report("runs")["groups"]} == labels
        if len(labels) == 1:
            shutil.rmtree("runs")
    for config in Path("runs").glob("*/config.toml"):  # format 1 has only the rate to tell by
        text = config.read_text().replace("format = 2", "format = 1")
        config.write_text("".join(x for x in text.splitlines(True) if "extended" not in x))
    assert [x["label"] for x in okulo.report("runs")["groups"]] == ["a2c", "a2c extended_from=fewer steps"]


def test_scores_of_different_envs_have_no_common_mean(cli):
    for name, env, seed in [("a", "CartPole-v1", 0), ("b", "CartPole-v1", 1), ("c", WALK, 0)]:
        train("a2c", env, name, seed=seed, steps=32, eval_every=0)
    train("a2c", WALK, "d", steps=32, eval_every=0, env_kwargs={"pay": 100})
    assert okulo.evaluate(["a", "b"], 2).mean > 0
    for runs in (["a", "c"], ["c", "d"]):
        result = okulo.evaluate(runs, 2)
        assert [part.scores for part in result.parts] == [okulo.evaluate(run, 2).scores for run in runs]
        with pytest.raises(UsageError, match="no common mean"):
            _ = result.mean
    assert "All:" not in cli("eval", "a", "c", "--episodes", 2)[1]
    assert json.loads(cli("eval", "a", "c", "--episodes", 2, "--json")[1])["mean"] is None


@given(
    st.sampled_from([0, 1e9]),
    st.lists(st.lists(st.integers(-9, 9), min_size=1, max_size=6), min_size=1, max_size=3),
)
def test_the_spread_of_training_scores_is_exact_at_any_size(offset, workers):
    aggregators = [MetricAggregator() for _ in workers]
    for aggregator, scores in zip(aggregators, workers, strict=True):
        aggregator.add(StepResult({}, [Episode(0, offset + score, 1) for score in scores]))
    expected = statistics.pstdev(score for scores in workers for score in scores)
    assert MetricAggregator.combine(aggregators)["train/score_std"] == pytest.approx(expected, abs=1e-5)


def test_a_tally_of_format_1_goes_on():
    aggregator = MetricAggregator(
        {"sums": {"train/score": [4.0, 2]}, "ranges": {"train/score": [10.0, 1.0, 3.0]}, "gauges": {}}
    )
    aggregator.add(StepResult({}, [Episode(0, 8.0, 1)]))
    assert MetricAggregator.combine([aggregator])["train/score_std"] == pytest.approx(
        statistics.pstdev([1, 3, 8])
    )


@pytest.mark.filterwarnings("ignore:(No reward of these|The grounder learned nothing)")
def test_a_report_scores_instructions_on_held_out_tasks_or_says_that_it_does_not():
    Path("tasks.txt").write_text("F(gem & F door)\nF key")
    for tasks, figure, is_marked in [("e22", "held_out/", False), ("tasks.txt", "", True)]:
        train("ltl", "okulo/GridWorld-v1", tasks[:3], tasks=tasks)
        logged, fresh = (okulo.report(tasks[:3], episodes=count)["groups"][0] for count in (0, 2))
        assert logged["scores"] == [metrics(tasks[:3])[-1][f"eval/{figure}discounted_return"]]
        assert logged["on_training_tasks"] == fresh["on_training_tasks"] == is_marked
