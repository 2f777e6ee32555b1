"""The GPU tests, a short learning run of each method, and okulo's speed, in one table.

    make gpu-check
    python benchmarks/gpu_check.py --device cpu   the same runs, to compare with

A run passes if its score is at least the bar.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import machine
import race

import okulo
from okulo.core.devices import find_device
from okulo.core.machine import cores

CATCH, POLE, PENDULUM, GRID = "okulo/Catch-v0", "CartPole-v1", "Pendulum-v1", "okulo/GridWorld-v1"
PACMAN, LABELS = "ALE/MsPacman-v5", Path(__file__).parent / "labels/mspacman.npz"
SHARE_OF_A_RACE = 0.5


class Run(NamedTuple):
    method: str
    env: str
    flags: str
    figure: str
    bar: float


class Row(NamedTuple):
    name: str
    result: str
    passes: bool
    seconds: float


RUNS = [
    Run("simple", CATCH, "", "mean", 0.5),
    Run("ltl", GRID, "--tasks ga111,Sequence_1_2 --steps 160k --walk-steps 4096", "success_rate", 0.8),
    Run("drqn", CATCH, "--steps 40k", "mean", 0.0),
    Run("grounder", GRID, "--tasks ga211 --steps 60k --walk-steps 4096", "lowest_recall", 0.9),
    Run("permakey", PACMAN, "--keypoints 7", "recall", 0.8),
    Run("transporter", PACMAN, "--keypoints 7", "recall", 0.6),
    Run("drac", "okulo/Doors-v0", "", "mean", 0.8),
    Run("dqn", CATCH, "--steps 30k", "mean", 0.3),
    *(Run(method, PENDULUM, "--steps 8k", "mean", -600) for method in ("ddpg", "td3", "sac")),
    Run("ppo", CATCH, "", "mean", 0.8),
    *(Run(method, POLE, "--steps 50k", "mean", 100) for method in ("a2c", "reinforce")),
]


def command(*words: Any) -> tuple[subprocess.CompletedProcess[str], float]:
    started = time.time()
    done = subprocess.run([sys.executable, "-m", *map(str, words)], capture_output=True, text=True)
    return done, time.time() - started


def last_line(done: subprocess.CompletedProcess[str]) -> str:
    return (done.stdout or done.stderr).strip().rpartition("\n")[2]


def tests() -> Row:
    done, seconds = command(
        "pytest", "-q", "-m", "gpu", "-n", min(4, cores()), Path(__file__).parents[1] / "tests"
    )
    return Row("the GPU tests", last_line(done), not done.returncode, seconds)


def learning(run: Run, device: str) -> Row:
    name = f"{run.method} on {run.env}"
    with tempfile.TemporaryDirectory() as out:
        flags = ["--device", device, "--threads", 1, "--out", out, *run.flags.split()]
        done, seconds = command("okulo", "train", run.method, run.env, *flags)
        if done.returncode:
            return Row(name, last_line(done), False, seconds)
        result = okulo.evaluate(out, labels=LABELS) if run.env == PACMAN else okulo.evaluate(out, 100)
    score = getattr(result, run.figure)
    return Row(name, f"{run.figure} {score:.3g}; the bar is {run.bar:g}", score >= run.bar, seconds)


def speeds(device: str) -> Iterator[Row]:
    for name in race.WORKLOADS:
        started = time.time()
        speed = race.measured(name, "okulo", 0, min(4, cores()), device, SHARE_OF_A_RACE)["speed"]
        yield Row(f"speed of {name}", f"{speed:,.0f} steps a second", True, time.time() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cuda")
    try:
        device = find_device(parser.parse_args().device)
    except okulo.UsageError as error:
        sys.exit(f"Error: {error}")
    with ThreadPoolExecutor(min(8, cores())) as pool:
        futures = [pool.submit(tests)] if device.startswith("cuda") else []
        futures += [pool.submit(learning, run, device) for run in RUNS]
        rows = [future.result() for future in futures]
    rows += speeds(device)  # only now, when nothing else runs
    print(machine.describe(), "", "| Check | Result | Passes | Seconds |", "|---|---|---|---|", sep="\n")
    for row in rows:
        print(f"| {row.name} | {row.result} | {'yes' if row.passes else 'NO'} | {row.seconds:.0f} |")
    sys.exit(not all(row.passes for row in rows))


if __name__ == "__main__":
    main()
