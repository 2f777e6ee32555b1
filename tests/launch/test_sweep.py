from pathlib import Path

import psutil
import pytest
from forked import assert_all_end
from helpers import assert_same_run, contents, flags, logged_step, small, start, train, wait_for_step

import okulo
from okulo.envs.suites import ENV_SETS
from okulo.reporting import published

WALK, BANDIT = "toy_envs:Walk-v0", "toy_envs:Bandit-v0"
QUICK = {"steps": 256, "eval_every": 128, "eval_episodes": 2, "log_every": 64}


def test_each_run_of_a_sweep_is_the_run_that_train_gives(cli, forking):
    words = ["ppo", "a2c", "--envs", WALK, BANDIT, "--seeds", 3, "--vary", "epochs", 1, 3, "--out", "all"]
    assert cli("sweep", *words, *flags(QUICK), "--num-envs", 2, "--rollout-steps", 16)[0] == 0
    runs = sorted(Path("all").iterdir())
    assert len(runs) == 6  # a2c has no epochs
    (own,) = (x for x in runs if "walk" in x.name.lower() and "epochs=3" in x.name)
    okulo.train("ppo", WALK, out="alone", seed=3, epochs=3, num_envs=2, rollout_steps=16, **QUICK)
    assert_same_run(own, "alone")
    assert cli("report", "all", "--csv", "all.csv")[0] == 0
    assert len(Path("all.csv").read_text().splitlines()) > 6


def test_a_repeated_sweep_runs_only_what_is_missing(forking):
    options = small("ppo", **QUICK, out="all", progress=False)
    first = okulo.sweep("ppo", WALK, seeds=[0, 1], vary={"lr": ["1e-3"]}, **options)
    before = [(contents(x), (x.path / "metrics.jsonl").stat().st_mtime_ns) for x in first]
    again = okulo.sweep("ppo", WALK, seeds=[0, 1, 2], vary={"lr": [0.001]}, **options)
    assert again[:2] == first
    assert again[2].seed == 2
    assert [(contents(x), (x.path / "metrics.jsonl").stat().st_mtime_ns) for x in first] == before


def test_a_killed_sweep_goes_on_exactly(cli, forking):
    settings = small("ppo", **QUICK | {"steps": 3200, "eval_every": 1600, "checkpoint_every": 640})
    words = ["sweep", "ppo", "--envs", WALK, "--seeds", 0, 1, 2, *flags(settings), "--out", "all"]
    with start(*words) as process:
        wait_for_step(process, "all/ppo-Walk-v0-s0", 1000)
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    assert_all_end(children)
    assert cli(*words)[0] == 0
    assert_same_run("all/ppo-Walk-v0-s0", train("ppo", WALK, "alone", **settings))
    assert [logged_step(x) for x in Path("all").iterdir()] == [3200] * 3


def test_a_run_that_fails_leaves_the_others_to_finish(forking):
    options = small("ppo", **QUICK | {"steps": 2000}, out="all", progress=False)
    with pytest.raises(okulo.OkuloError, match=r"(?s)1 of 2 runs failed.*the simulator broke"):
        okulo.sweep(
            "ppo", "toy_envs:Faulty-v0", vary={"env_kwargs": ["fault=raise at=300", "at=0"]}, **options
        )
    assert [logged_step(x) for x in Path("all").glob("*at_0*")] == [2048]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["ppo", "sac", "--envs", WALK], "sac on toy_envs:Walk-v0"),
        (["ppo", "--envs", WALK, "Nothing-v0"], "Nothing-v0"),
        (["ppo", "--envs", WALK, "--vary", "lr", "0.1", "fast"], "--lr"),
        (["ppo", "--envs", WALK, "--vary", "lr"], "needs a list of values"),
        (["ppo", "--envs", WALK, "--vary", "learning_rate", "0.1"], "In okulo it is --lr"),
        (["ppo", "--envs", WALK, "--vary", "lr", "0.1", "--lr", "0.2"], "both given and varied"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_run(cli, words, message):
    status, _, errors = cli("sweep", *words, "--out", "all")
    assert status == 2
    assert message in errors
    assert not Path("all").exists()


def test_atari100k_stands_for_the_games_that_have_published_scores(monkeypatch):
    asked = []
    monkeypatch.setattr("okulo.launch.sweeping.plan", lambda _, env, *__, **___: asked.append(env) or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        okulo.sweep("dqn", " Atari100k", out="all")
    assert asked == ["ALE/Alien-v5"]
    assert ENV_SETS["atari100k"] == [f"ALE/{game}-v5" for game in published._tables()["atari"]["games"]]
