"""Kill runs of every method at random moments, and count those that end as an unbroken run does.

    python benchmarks/soak.py [--kills 300] [--seed 0] [--only CASE ...]

The runs are those of tests/training/test_kill.py, and more with the switches that those leave off. Each
start is a real process, forked with torch already imported, so that the kills fall on the run itself.
"""

import argparse
import contextlib
import multiprocessing
import os
import random
import sys
import tempfile
import time
from pathlib import Path

import machine
import psutil

ROOT = Path(__file__).resolve().parents[1]
FOLDERS = [str(ROOT / name) for name in ("tests", "tests/training", "benchmarks")]
sys.path[:0] = FOLDERS
os.environ["PYTHONPATH"] = os.pathsep.join([*FOLDERS, *os.environ.get("PYTHONPATH", "").split(os.pathsep)])

from forked import PRELOADED, Forked, assert_all_end, family  # noqa: E402
from helpers import assert_same_population, assert_same_run, train  # noqa: E402
from test_kill import BRIEF, CASES, SELDOM, command  # noqa: E402

CATCH, POLE = "okulo/Catch-v0", "CartPole-v1"
POPULATION = "a population"
EFFICIENT = {"distribution": "hl-gauss", "layer_norm": True, "weight_decay": 0.1, "random_shift": 2}
EFFICIENT |= {"n_step": 2, "n_step_start": 5, "anneal_steps": 300, "reset_every": 150, "spr_weight": 1}
CASES |= {
    "a batch of CartPoles": ("ppo", POLE, {"steps": 6000, "num_envs": 8, "target_kl": 0.01}),
    "action masks": ("ppo", "Taxi-v4", {"steps": 3000, "action_mask": True}),
    "wrappers": ("ppo", "Pendulum-v1", {"steps": 2000, "wrapper": "gymnasium.wrappers:NormalizeObservation"}),
    "rendered pixels": (
        "sac",
        "Pendulum-v1",
        BRIEF | SELDOM | {"from_pixels": True, "pixel_size": 24, "action_repeat": 8, "batch_size": 8},
    ),
    "hindsight": ("td3", "task_envs:Reach-v0", BRIEF | SELDOM | {"her": True}),
    "efficient dqn": ("dqn", CATCH, BRIEF | SELDOM | EFFICIENT | {"batch_size": 8}),
    "c51": ("dqn", POLE, SELDOM | {"steps": 1500, "distribution": "c51", "keep_checkpoints": "all"}),
    "drac on Procgen": ("drac", "procgen/starpilot", BRIEF | {"eval_max_steps": 50}),
    "mbpo": ("simple", CATCH, {"steps": 400, "learner": "mbpo", "keep_objects": True}),
    "ltl with cycles": (
        "ltl",
        "okulo/FlatWorld-v0",
        {"steps": 1024, "tasks": "G F red & G F blue,F red"},
    ),
    "compiled": ("dqn", POLE, SELDOM | {"steps": 6000, "compile": "on"}),
    "a schedule": ("ppo", POLE, {"steps": 3000, "config": "schedule.toml"}),
    POPULATION: ("ppo", POLE, {"steps": 2240, "ready": 320, "population": 3, "eval_every": 0}),
}
SCHEDULE = "[[changes]]\nstep = 1000\nlr = 1e-2\n\n[[changes]]\nstep = 2000\nepochs = 1\n"
LINE = "{}: {} kills; {} runs, {} identical; {} kills after a checkpoint"


def start(case: str, out: str) -> Forked:
    return Forked("tune" if case == POPULATION else "train", *command(case, out)[1:])


def finish(case: str, out: str) -> float:
    started, process = time.monotonic(), start(case, out)
    errors = process.communicate()[1]
    assert process.poll() == 0, errors
    return time.monotonic() - started


def soak(case: str, kills: int, rng: random.Random) -> tuple[int, int, int]:
    """The runs that were killed, those that ended identical, and the kills that came after a checkpoint."""
    Forked("--version").communicate()  # so that no run's time includes the imports
    seconds, number, saved = finish(case, "unbroken"), 1, 0
    killed: set[str] = set()
    while kills:
        process = start(case, out := f"run-{number}")
        time.sleep(rng.uniform(0, seconds))
        try:
            children = family(process) if process.poll() is None else []
        except psutil.NoSuchProcess:  # it has just finished
            children = []
        process.kill()
        errors = process.communicate()[1]
        assert_all_end(children)
        assert process.poll() in (0, -9), errors
        if process.poll():
            killed.add(out)
            saved += any(Path(out).rglob("checkpoints/*-step-*"))
            kills -= 1
        else:
            number += 1
    identical = 0
    for out in killed:
        finish(case, out)
        with contextlib.suppress(AssertionError):
            (assert_same_population if case == POPULATION else assert_same_run)(out, "unbroken")
            identical += 1
    return len(killed), identical, saved


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=list(CASES), default=list(CASES), metavar="CASE")
    arguments = parser.parse_args()
    rng, rows = random.Random(arguments.seed), []
    print(machine.describe(), flush=True)
    multiprocessing.set_forkserver_preload([*PRELOADED, "machine", "test_kill"])
    for index, case in enumerate(arguments.only):
        if kills := len(range(index, arguments.kills, len(arguments.only))):
            with tempfile.TemporaryDirectory() as folder:
                (own := Path(folder, "runs")).mkdir()
                with contextlib.chdir(own):
                    Path("schedule.toml").write_text(SCHEDULE)
                    if "vision" in CASES[case][2]:
                        train("permakey", "okulo/Catch-v0", out="eyes")
                    rows.append(row := (kills, *soak(case, kills, rng)))
            print(LINE.format(case, *row), flush=True)
    print(LINE.format("In all", *map(sum, zip(*rows, strict=True))))


if __name__ == "__main__":
    main()
