"""The benchmarks run seldom, so a change to the code that they use could break them unseen."""

import subprocess
import sys

from helpers import ROOT

NEED_EXTRAS = {"ppo_envpool", "procgen_sb3"}


def test_every_benchmark_can_be_imported():
    names = sorted({file.stem for file in (ROOT / "benchmarks").glob("*.py")} - NEED_EXTRAS)
    command = [sys.executable, "-c", f"import {', '.join(names)}"]
    done = subprocess.run(command, cwd=ROOT / "benchmarks", capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
