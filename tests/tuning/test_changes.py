"""Settings that change at given steps of a run."""

from pathlib import Path

import pytest
import torch
from helpers import assert_same_run, flat, metrics, train

import okulo

WALK, CLOCK = "toy_envs:Walk-v0", "toy_screens:Clock-v0"
CHANGES = [{"step": 100, "lr": 0.01, "epochs": 1}, {"step": 192, "lr": 0.02}]


def test_a_change_acts_from_the_first_pause_at_its_step_and_stays():
    run = train("ppo", WALK, lr=1e-3, epochs=2, changes=CHANGES, eval_every=0, threads=1)
    assert [row["train/lr"] for row in metrics(run)] == [1e-3, 1e-3, 0.01, 0.02]
    assert not torch.equal(
        flat(okulo.load(run)),
        flat(
            okulo.load(
                train(
                    "ppo",
                    WALK,
                    "other",
                    lr=1e-3,
                    epochs=2,
                    eval_every=0,
                    changes=[CHANGES[0] | {"epochs": 2}, CHANGES[1]],
                )
            )
        ),
    )


def test_a_change_to_the_same_value_changes_nothing():
    settings = {"lr": 1e-3, "epsilon": 0.3}
    assert_same_run(
        train("dqn", WALK, **settings),
        train("dqn", WALK, "other", changes=[{"step": 99, "lr": 1e-3}], **settings),
    )


@pytest.mark.parametrize(("method", "env", "steps"), [("ppo", WALK, 256), ("simple", CLOCK, 132)])
def test_a_run_that_is_stopped_at_any_checkpoint_goes_on_with_the_right_settings(method, env, steps):
    class Crash(okulo.Callback):
        def on_checkpoint(self, event):
            raise RuntimeError

    settings = {
        "steps": steps,
        "changes": [{"step": 50, "lr": 0.01}],
        "checkpoint_every": 40,
        "eval_every": 0,
    }
    crashes = 0
    while True:
        try:
            run = train(method, env, callbacks=[Crash()], **settings)
            break
        except okulo.OkuloError:
            assert (crashes := crashes + 1) < 40
    assert crashes > 3
    assert_same_run(run, train(method, env, "unbroken", **settings))


def test_a_flag_fixes_its_setting(cli):
    Path("s.toml").write_text(
        'rollout-steps = 8\nnum_envs = 8\n[[changes]]\nStep = "1e2"\nLR = 0.5\nclip-range = 0.3\n'
    )
    assert (
        cli(
            "train",
            "ppo",
            WALK,
            "--config",
            "s.toml",
            "--steps",
            192,
            "--log-every",
            64,
            "--lr",
            0.01,
            "--out",
            "run",
        )[0]
        == 0
    )
    rows = [(row["train/lr"], row["train/clip_range"]) for row in metrics("run") if "train/lr" in row]
    assert rows == [(0.01, 0.2), (0.01, 0.2), (0.01, 0.3)]


@pytest.mark.parametrize(
    ("command", "text", "says"),
    [
        ("train", 'method = "a2c"\n[[changes]]\nstep = 5\nlr = 1', "was made for a2c, not for ppo"),
        ("train", "[[changes]]\nstep = 1000\nlr = 1", "longer than the run: it has a change at step 1,000"),
        ("train", "[[changes]]\nlr = 1", "must each have a step"),
        ("train", "[[changes]]\nstep = 9\n[[changes]]\nstep = 9", "above the one before"),
        ("train", "[[changes]]\nstep = 9\nlr = 1\nLR = 2", "twice"),
        ("train", "[changes]\nstep = 9", "written under [[changes]]"),
        ("train", "[[changes]]\nstep = 9\nnum_envs = 2", "num_envs cannot change during a run"),
        ("train", "[[changes]]\nstep = 9\nepoch = 2", "Did you mean epochs?"),
        ("train", "[[changes]]\nstep = 9\nlr = -1", "At step 9 of changes in s.toml"),
        ("tune", "[[changes]]\nstep = 9\nlr = 1", "makes its own schedule"),
    ],
)
def test_a_bad_schedule_is_named_before_any_work(cli, command, text, says):
    Path("s.toml").write_text(text)
    status, _, error = cli(command, "ppo", WALK, "--config", "s.toml", "--steps", 1000)
    assert (status, says in error, Path("runs").exists()) == (2, True, False), error
