"""Which runs a report compares, and by what: groups, sparse evaluations, early ends and `--metric`."""

from pathlib import Path

import pytest
from helpers import flags, small, train
from made_up_runs import evenly, logged

import okulo
from okulo.core.errors import OkuloWarning

SCORES = {"eval/mean": evenly([1, 2])}


def groups(**options):
    return okulo.report(".", **options)["groups"]


def test_how_a_run_is_watched_does_not_split_its_group():
    others = {"log_info": "cost", "logger": "wandb", "keep_checkpoints": 5, "eval_share": 0.1}
    for seed, (name, value) in enumerate([("threads", 0), *others.items()]):
        logged(name, SCORES, seed=seed, **{name: value})
    assert [(x["label"], len(x["runs"])) for x in groups()] == [("ppo", 5)]


@pytest.mark.parametrize(
    "settings",
    [
        {"wrapper": "gymnasium.wrappers:ClipAction"},
        {"from_pixels": True},
        {"from_pixels": True, "pixel_size": 32},
        {"action_repeat": 2},
        {"action_mask": True},
        {"eval_env": "CartPole-v0"},
        {"eval_env_kwargs": "gravity=2"},
        {"init_from": "/earlier"},
        {"target_score": 9},
    ],
    ids=lambda settings: [*settings][-1],
)
def test_other_terms_split_a_group_and_are_told_even_if_all_share_them(settings):
    logged("b", SCORES, seed=1, **settings)
    (alone,) = groups(latex="table.tex")
    assert (alone["label"], set(alone["terms"])) == ("ppo", set(settings))
    assert all(x.replace("_", r"\_") + "=" in Path("table.tex").read_text() for x in settings)
    logged("a", SCORES)
    assert [(len(x["runs"]), set(x["terms"])) for x in groups()] == [(1, set()), (1, set(settings))]


def test_a_name_labels_a_group_and_never_pools_other_settings():
    logged("a", SCORES, name="Ours", lr=0.1)
    logged("b", SCORES, name="Ours", lr=0.1, seed=1)
    logged("c", SCORES, name="Theirs", lr=0.2)
    assert [(x["label"], x["settings"], len(x["runs"])) for x in groups()] == [
        ("Ours", {"lr": 0.1}, 2),
        ("Theirs", {"lr": 0.2}, 1),
    ]
    logged("d", SCORES, name="Ours", lr=0.3)
    assert [x["label"] for x in groups()] == ["Ours lr=0.1", "Theirs", "Ours lr=0.3"]


def test_seeds_that_were_evaluated_at_other_steps_meet_between_their_points():
    logged("a", {"eval/mean": {100: 0, 500: 40}})
    logged("b", {"eval/mean": {200: 0, 400: 0, 500: 20}}, seed=1)
    (group,) = groups()
    curve = group["curves"]["eval/mean"]
    assert (curve["steps"], curve["value"]) == ([200, 400, 500], [5, 15, 30])
    assert (group["scores"], curve["held"]) == ([40, 20], False)


def test_an_only_evaluation_is_never_drawn_before_its_step():
    logged("a", {"eval/mean": {500: 40}})
    logged("b", {"eval/mean": {100: 0, 500: 20}}, seed=1)
    logged("going", {"eval/mean": {100: 0}}, seed=2, steps=500)
    (group,) = groups()
    curve = group["curves"]["eval/mean"]
    assert (curve["steps"], curve["seeds"]) == ([500], {"0": [40], "1": [20]})
    assert (group["score"]["value"], group["finished"]) == (30, True)


def test_the_scale_across_envs_does_not_shrink_with_skipped_evaluations():
    for env in ("CartPole-v1", "Acrobot-v1"):
        for seed, score in enumerate((90, 100)):
            columns = {"eval/mean": {500: score}, "train/score": {100: 0, 500: 80}}
            logged(f"{env}/{seed}", columns, env, seed=seed, eval_share=0.1)
    (suite,) = okulo.report(".")["suites"]
    assert (suite["bounds"], suite["groups"][0]["mean"]["value"]) == ([[0, 100]] * 2, pytest.approx(0.95))


def test_a_seed_that_reached_its_target_stays_at_its_last_value():
    logged("a", {"eval/mean": evenly([0, 10])}, steps=400, target_score=10)
    logged("b", {"eval/mean": evenly([0, 2, 4, 6])}, seed=1, target_score=10)
    numbers = okulo.report(".", figure="figure.svg")
    (group,) = numbers["groups"]
    assert (group["scores"], group["curves"]["eval/mean"]["value"]) == ([10, 6], [0, 6, 7, 8])
    assert "ended early stays at its last value. Settings: target_score=10" in numbers["caption"]


def test_a_run_that_a_target_or_a_callback_ended_has_finished():
    class Ends(okulo.Callback):
        def on_evaluation(self, event):
            event.end_run()

    train("ppo", "CartPole-v1", "a", steps=1024, target_score=1)
    train("ppo", "CartPole-v1", "b", steps=1024, callbacks=[Ends()])
    assert [(x["finished"], x["runs"][0]["steps"]) for x in groups()] == [(True, 128)] * 2


def test_a_sweep_is_reported_as_it_is(cli, forking):
    settings = small("a2c", steps=256, eval_every=64, eval_episodes=1, eval_share=0.01, log_every=64)
    words = [
        "sweep",
        "a2c",
        "--envs",
        "CartPole-v1",
        "--seeds",
        "0",
        "1",
        "--vary",
        "lr",
        "1e-2",
        "1e-3",
        "--threads",
        "1",
        "--out",
        "runs",
    ]
    assert cli(*words, *flags(settings))[0] == 0
    status, printed, errors = cli("report", "runs", "--figure", "curves.svg", "--latex", "scores.tex")
    assert (status, printed.splitlines()[0]) == (0, "Reported on 4 runs: curves.svg, scores.tex")
    assert "shows the score in training" in errors
    assert r"Environment & a2c lr=0.001 & a2c lr=0.01 \\" in Path("scores.tex").read_text()
    assert not Path("report.html").exists()


@pytest.mark.parametrize(
    ("metric", "figure", "score", "lower_is_better"),
    [
        ("info/cost", "eval/info/cost", 7, False),
        ("train/info/cost", "train/info/cost", 19, False),  # the mean of steps 1800, 1900 and 2000
        ("success_rate", "eval/success_rate", 0.5, False),
        ("value_loss", "train/value_loss", 3, True),
    ],
)
def test_a_metric_takes_the_place_of_the_score(metric, figure, score, lower_is_better):
    columns = {"eval/info/cost": {1000: 9, 2000: 7}, "train/info/cost": evenly(range(1, 21))}
    logged("a", SCORES | columns | {"eval/success_rate": {2000: 0.5}, "train/value_loss": {2000: 3}})
    (group,) = groups(metric=metric)
    assert (group["figure"], group["scores"], group["lower_is_better"]) == (figure, [score], lower_is_better)


def test_a_metric_is_read_on_unseen_levels_as_the_score_is():
    logged("a", {"eval/success_rate": {100: 1}, "eval/unseen/success_rate": {100: 0.25}}, "procgen/maze")
    assert groups(metric="success_rate")[0]["scores"] == [0.25]


def test_a_run_without_the_metric_is_named():
    logged("a", SCORES | {"eval/info/cost": {200: 4}})
    logged("b", SCORES, seed=1)
    with pytest.warns(OkuloWarning, match="have no info/cost: b"):
        assert groups(metric="info/cost")[0]["scores"] == [4]
