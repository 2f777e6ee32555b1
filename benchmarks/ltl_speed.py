"""Frames a second and peak memory of `ltl` on image GridWorld, at the original's settings, with true labels.

Needs a quiet machine. Each network runs in a new process, with its task encoder frozen as in the original.
The figure is over all playing and learning, and leaves out start-up and the bootcamp.
"""

import json
import resource
import statistics
import subprocess
import sys
import tempfile

import machine

import okulo

SETTINGS = {"tasks": "e54", "grounder": "oracle", "num_envs": 16, "rollout_steps": 128, "batch_size": 256}
SETTINGS |= {"epochs": 4, "bootcamp_steps": 20_000, "eval_every": 0, "log_every": 2048, "threads": 2}
CASES = [(network, seed) for network in ("default", "paper") for seed in (0, 1, 2)]
STEPS = {"default": 100_000, "paper": 10_000}


def measure(network: str, seed: int) -> None:
    with tempfile.TemporaryDirectory() as out:
        settings = SETTINGS | {"preset": "paper" if network == "paper" else None, "seed": seed}
        run = okulo.train(
            "ltl", "okulo/GridWorld-v1", steps=STEPS[network], out=out, progress=False, **settings
        )
        rows = map(json.loads, (run.path / "metrics.jsonl").read_text().splitlines())
        speed = statistics.harmonic_mean([row["steps_per_second"] for row in rows if row["step"]])
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"| {network} | {seed} | {run.steps:,} | {speed:,.0f} | {gigabytes:.2f} |")


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(*CASES[int(sys.argv[1])])
    else:
        print(
            machine.describe(),
            "| Network | Seed | Steps | Frames a second | Peak GB |",
            sep="\n",
            flush=True,
        )
        for index in range(len(CASES)):
            subprocess.run([sys.executable, __file__, str(index)], check=True)
