"""Train PPO and DrAC on some levels, and score them on others.

    python benchmarks/generalization.py        everything
    python benchmarks/generalization.py doors  some of: doors, starpilot, paper

Runs are kept in --out, so the script goes on where it was stopped. Every run has one thread.
"""

import json
import statistics
from pathlib import Path

import machine
from machine import interval, listed, trained

import okulo

DOORS, STARPILOT = "okulo/Doors-v0", "procgen/starpilot"
SEEDS = range(5)  # the settings were chosen on seeds from 100 up
ON_DOORS = {
    "ppo": ("ppo", {}),
    "drac": ("drac", {}),
    "random-conv": ("drac", {"augmentation": "random-conv"}),
    "rad": ("drac", {"objective": "rad"}),
    "ucb": ("drac", {"augmentation": "ucb"}),
}


def doors(out: Path) -> None:
    for name, (method, settings) in ON_DOORS.items():
        pairs = [
            trained(method, DOORS, out / f"doors-{name}-{seed}", seed=seed, progress=False, **settings)
            for seed in SEEDS
        ]
        results = [okulo.evaluate(run, 1000, checkpoint="last").parts for run, _ in pairs]
        unseen, training = ([parts[index].mean for parts in results] for index in (0, 1))
        mean = interval(unseen)
        seconds = 60 * statistics.fmean(cost["minutes"] for _, cost in pairs)
        print(f"{name}, {seconds:.0f} s: training {listed(training)}; unseen {listed(unseen)}: {mean}")
    print("random play:", okulo.evaluate(pairs[0][0], 1000, agent="random"))


def starpilot(out: Path) -> None:
    def show(name: str, result: okulo.Evaluation) -> None:
        for part in result.parts:
            print(
                f"{name}, {part.about['levels']}: {interval(part.scores)}, median {part.median}",
                part.measures,
            )

    for method in ("drac", "ppo"):
        run, cost = trained(method, STARPILOT, out / f"starpilot-{method}", seed=SEEDS[0])
        print(f"{method}: {cost['minutes']:.0f} minutes")
        show(method, okulo.evaluate(run, 500, checkpoint="last"))
    show("random play", okulo.evaluate(run, 500, agent="random"))


def paper(out: Path) -> None:
    """One update. Run this part by itself, or the peak memory is that of the others too."""
    settings = {"preset": "paper", "steps": 64 * 256, "eval_every": 0}
    run, cost = trained("drac", STARPILOT, out / "paper", **settings)
    speed = json.loads((run.path / "metrics.jsonl").read_text())["steps_per_second"]
    weights = sum(parameter.numel() for parameter in okulo.load(run).parameters())
    print(f"paper preset: {weights:,} parameters, {speed} steps/s, {cost['gigabytes']:.2f} GB")


if __name__ == "__main__":
    machine.run_parts([doors, starpilot, paper], __doc__, Path("runs/generalization"))
