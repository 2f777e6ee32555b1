"""Kill runs of every method at random moments, and count those that end as an unbroken run does.

    python benchmarks/soak.py [--kills 100] [--seed 0]

The runs are those of tests/training/test_kill.py. Each start is a real process, forked with torch
already imported, so that the kills fall on the run and not on that import.
"""

import argparse
import contextlib
import os
import random
import sys
import tempfile
import time
from pathlib import Path

import machine

TESTS = str(Path(__file__).resolve().parents[1] / "tests")
sys.path[:0] = [TESTS, f"{TESTS}/training"]
os.environ["PYTHONPATH"] = os.pathsep.join([TESTS, *os.environ.get("PYTHONPATH", "").split(os.pathsep)])

from forked import Forked, assert_all_end, family, run_script  # noqa: E402
from helpers import assert_same_run, train  # noqa: E402
from test_kill import CASES, command  # noqa: E402

LINE = "{}: {} kills; {} runs, {} identical; {} kills after a checkpoint"


def finish(case: str, out: str) -> float:
    started, process = time.monotonic(), Forked(*command(case, out))
    errors = process.communicate()[1]
    assert process.poll() == 0, errors
    return time.monotonic() - started


def soak(case: str, kills: int, rng: random.Random) -> tuple[int, int, int]:
    """The runs that were killed, those that ended identical, and the kills that came after a checkpoint."""
    seconds, number, saved = finish(case, "unbroken"), 1, 0
    killed: set[str] = set()
    while kills:
        process = Forked(*command(case, out := f"run-{number}"))
        time.sleep(rng.uniform(0, seconds))
        children = family(process) if process.poll() is None else []
        process.kill()
        errors = process.communicate()[1]
        assert_all_end(children)
        assert process.poll() in (0, -9), errors
        if process.poll():
            killed.add(out)
            saved += any(Path(out).glob("checkpoints/*-step-*"))
            kills -= 1
        else:
            number += 1
    identical = 0
    for out in killed:
        finish(case, out)
        with contextlib.suppress(AssertionError):
            assert_same_run(out, "unbroken")
            identical += 1
    return len(killed), identical, saved


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng, rows = random.Random(arguments.seed), []
    print(machine.describe(), flush=True)
    run_script("")  # so that no run's time includes that import
    for index, case in enumerate(CASES):
        if kills := len(range(index, arguments.kills, len(CASES))):
            with tempfile.TemporaryDirectory() as folder:
                (own := Path(folder, "runs")).mkdir()
                with contextlib.chdir(own):
                    if "vision" in CASES[case][2]:
                        train("permakey", "okulo/Catch-v0", out="eyes")
                    rows.append(row := (kills, *soak(case, kills, rng)))
            print(LINE.format(case, *row), flush=True)
    print(LINE.format("In all", *map(sum, zip(*rows, strict=True))))


if __name__ == "__main__":
    main()
