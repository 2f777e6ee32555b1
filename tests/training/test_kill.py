"""Real runs of the command, stopped by real signals."""

import os
import re
import signal
import time
from pathlib import Path

import pytest
from forked import Forked, assert_all_end, family
from helpers import METHODS, assert_same_run, flags, logged_step, small, start, train, wait_for_step

from okulo.core.children import Child

CADENCE = {"log_every": 50, "eval_every": 500, "eval_episodes": 1, "checkpoint_every": 150}
BRIEF = {"steps": 400, "log_every": 20, "eval_every": 200, "checkpoint_every": 60}  # for slow steps
ALL_OF_DQN = {"dueling": True, "n_step": 3, "prioritized": True, "noisy": True, "buffer_size": 200}
NORMALIZED = {"normalize_observations": True, "normalize_rewards": True}
SELDOM = {"train_every": 8}
ATARI = BRIEF | {"num_envs": 2, "eval_every": 400, "eval_max_steps": 50, "threads": 1}
CASES = {
    "ppo": ("ppo", "Pendulum-v1", {"steps": 1200, "lstm": True, "lr": "linear:1e-3:0"} | NORMALIZED),
    "a2c": ("a2c", "Acrobot-v1", {"steps": 3000} | NORMALIZED),
    "reinforce": ("reinforce", "CartPole-v1", {"steps": 4000}),
    "dqn": ("dqn", "okulo/Catch-v0", BRIEF | {"threads": 1} | SELDOM | ALL_OF_DQN),
    "ddpg": ("ddpg", "Pendulum-v1", {"steps": 1000, "noise": "ou"} | SELDOM),
    "td3": (
        "td3",
        "toy_envs:Walk-v0",
        {"steps": 1000, "env_kwargs": "continuous=true", "env_processes": 2} | SELDOM,
    ),
    "sac": ("sac", "Pendulum-v1", {"steps": 1000, "buffer_size": 400} | SELDOM),
    "ppo on Atari": ("ppo", "ALE/Pong-v5", ATARI),
    "dqn on Atari": ("dqn", "ALE/Breakout-v5", ATARI | {"buffer_size": 200, "train_every": 32}),
    "drac": ("drac", "okulo/Doors-v0", {"steps": 1200, "augmentation": "ucb"}),
    "asynchronous rollouts": (
        "drac",
        "okulo/Catch-v0",
        {"steps": 1200, "async_rollouts": True, "threads": 2, "lstm": True} | NORMALIZED,
    ),
    "grounder": ("grounder", "okulo/GridWorld-v1", {"steps": 4000, "grounder_patience": 0}),
    "ltl on two workers": ("ltl", "okulo/GridWorld-v1", {"steps": 1024, "workers": 2, "warmup_steps": "40%"}),
    "drqn": ("drqn", "okulo/Catch-v0", BRIEF | {"vision": "eyes", "bars": "both"} | SELDOM),
    "permakey": (
        "permakey",
        "okulo/Catch-v0",
        BRIEF | {"readout": "pointnet", "decoder": "conv", "screen_size": 16},
    ),
    "transporter": ("transporter", "okulo/Catch-v0", BRIEF),
    "simple": (
        "simple",
        "okulo/Catch-v0",
        {"steps": 900, "rounds": 5, "model": "stochastic", "video_every": 300},
    ),
    "two workers": ("ppo", "CartPole-v1", {"steps": 2000, "workers": 2} | NORMALIZED),
}


def command(case, out, **more):
    method, env, settings = CASES[case]
    return ["train", method, env, "--out", out, *flags(small(method, **CADENCE | settings | more))]


def test_every_method_is_a_case():
    assert {method for method, _, _ in CASES.values()} == set(METHODS)


@pytest.mark.filterwarnings("ignore:Evaluation cut")
@pytest.mark.parametrize("case", CASES)
@pytest.mark.usefixtures("forking")
def test_a_killed_run_ends_as_an_unbroken_one(cli, case):
    settings = CADENCE | CASES[case][2]
    steps = settings["steps"]
    opening_rows = set()
    if "vision" in CASES[case][2]:
        train("permakey", "okulo/Catch-v0", out="eyes")
    for words, share in [(command(case, "killed"), 0.25), (["resume", "killed"], 0.5)]:
        is_first = not opening_rows  # this kill falls within a checkpoint, and the next wherever it may
        process = Forked(*words, freezes_after=share * steps * is_first)
        process.wait_until_frozen() if is_first else wait_for_step(process, "killed", share * steps)
        children = family(process)
        process.kill()
        process.communicate()
        assert_all_end(children)
        assert logged_step("killed") < steps
        assert not is_first or Path("killed/checkpoints/staging/last.safetensors").exists()
        opening_rows.add(Path("killed/metrics.jsonl").read_text().partition("\n")[0])
    status, _, progress = cli(*command(case, "killed"))
    # A run that began again would end the same too. This one goes on, and keeps its first row's timing.
    opening = re.search(r": ([\d,]+) of [\d,]+ steps(?:  round (\d+) of 5)?", progress)
    # Within a round, the line counts the steps of a phase.
    resumed_at = int(opening[2]) * steps / 6 if opening[2] else int(opening[1].replace(",", ""))
    assert (status, len(opening_rows)) == (0, 1)
    assert resumed_at >= 0.5 * steps - 2 * settings["checkpoint_every"] > 0
    assert cli(*command(case, "unbroken"))[0] == 0
    assert_same_run("killed", "unbroken")


def test_ltl_is_killed_in_each_stage_and_ends_as_an_unbroken_run(cli):
    settings = CADENCE | {
        "steps": 3000,
        "bootcamp_steps": 12_000,
        "warmup_steps": 1800,
        "tasks": "ga211,Sequence_1_3",
    }
    words = ["train", "ltl", "okulo/GridWorld-v1", *flags(small("ltl", **settings))]
    for stage, following in [("bootcamp", "warmup"), ("warmup", "train"), ("train", "none")]:
        process = Forked(*words, "--out", "killed")
        log = Path("killed/metrics.jsonl")
        while not log.exists() or log.read_text().count(f'"{stage}/score"') < 4:
            assert process.poll() is None, process.communicate()
            time.sleep(0.005)
        process.kill()
        progress = process.communicate()[1]
        assert f"{following}/score" not in log.read_text()
        assert logged_step("killed") < 3000
        assert progress.startswith("ltl okulo/GridWorld-v1: 0 of") == (stage == "bootcamp")
    assert cli("resume", "killed")[0] == cli(*words, "--out", "unbroken")[0] == 0
    assert_same_run("killed", "unbroken")


@pytest.mark.parametrize(("case", "number"), [("td3", signal.SIGINT), ("two workers", signal.SIGTERM)])
@pytest.mark.usefixtures("forking")
def test_a_signal_checkpoints_and_says_how_to_go_on(cli, case, number):
    """The signal goes to the whole process group, as from a terminal or a cluster's scheduler."""
    process = start(*command(case, "a run", checkpoint_every=0), start_new_session=True)
    wait_for_step(process, "a run", 500)
    children = family(process)
    os.killpg(process.pid, number)
    _, errors = process.communicate()
    assert process.returncode == 128 + number
    assert errors.endswith("To go on: okulo resume 'a run'\n")
    assert "Traceback" not in errors
    assert_all_end(children)
    assert cli("eval", "a run", "--episodes", 1)[0] == 0
    rows = Path("a run/metrics.jsonl").read_text()
    assert cli("resume", "a run")[0] == cli(*command(case, "unbroken"))[0] == 0
    assert Path("a run/metrics.jsonl").read_text().startswith(rows)
    assert_same_run("a run", "unbroken")


def test_a_child_outlives_a_signal_that_comes_as_it_starts():
    child = Child("the child", lambda channel: channel.send("here"))
    child._process.send_signal(signal.SIGINT)
    assert child.receive() == "here"
    child.close(5)


@pytest.mark.usefixtures("forking")
def test_a_signal_stops_copies_and_they_go_on(cli):
    process = start(*command("reinforce", "copies", copies=3), start_new_session=True)
    wait_for_step(process, "copies/seed-0", 500)
    children = family(process)
    process.terminate()
    assert "okulo resume copies" in process.communicate()[1]
    assert logged_step("copies/seed-0") < 4000
    assert_all_end(children)
    assert cli("resume", "copies")[0] == cli(*command("reinforce", "alone"))[0] == 0
    assert_same_run("copies/seed-0", "alone")
    assert logged_step("copies/seed-2") == 4000


def test_a_second_process_on_the_same_run_is_refused():
    words = command("reinforce", "run", steps="1e9")
    process = Forked(*words)
    try:
        wait_for_step(process, "run", 100)
        for second in (words, ["resume", "run"]):
            errors = (refused := Forked(*second)).communicate()[1]
            assert (refused.poll(), errors.count("\n")) == (2, 1)
            assert "Another process is training in run" in errors
        wait_for_step(process, "run", logged_step("run") + 100)
    finally:
        process.kill()
        process.communicate()
