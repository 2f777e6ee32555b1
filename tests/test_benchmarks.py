"""The benchmarks run seldom, so a change to the code that they use could break them unseen."""

import json
import subprocess
import sys

import pytest
from helpers import ROOT

NEED_EXTRAS = {"ppo_envpool", "procgen_sb3"}


def test_every_benchmark_can_be_imported():
    names = sorted({file.stem for file in (ROOT / "benchmarks").glob("*.py")} - NEED_EXTRAS)
    command = [sys.executable, "-c", f"import {', '.join(names)}"]
    done = subprocess.run(command, cwd=ROOT / "benchmarks", capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def output_of(script, arguments, folder):
    command = [sys.executable, ROOT / "benchmarks" / script, json.dumps(arguments)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[-1]


def test_growth_finds_the_parts_that_it_times(tmp_path):
    row = output_of("growth.py", ["short", "a2c", "CartPole-v1", {"steps": 200, "eval_every": 0}], tmp_path)
    figures = [float(cell.strip(" %").replace(",", "")) for cell in row.split("|")[3:-1]]
    assert len(figures) == 4
    assert min(figures) > 0


@pytest.mark.parametrize("work", ["ppo-8x128", "dqn"])
def test_the_race_finds_the_parts_that_it_times(work, tmp_path):
    figures = json.loads(output_of("racer.py", [work, "okulo", 0, 1, "cpu", 0.02], tmp_path))
    assert min(figures["env"], figures["learning"]) > 0
    assert figures["env"] + figures["learning"] < 1
