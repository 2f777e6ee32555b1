"""Train PPO and DrAC on some levels, and score them on others.

    python benchmarks/generalization.py        everything
    python benchmarks/generalization.py doors  some of: doors, starpilot, gap, sb3, paper

Runs are kept in --out, so the script goes on where it was stopped. Every run has one thread.
"""

import itertools
import json
import statistics
from pathlib import Path
from typing import Any

import machine
import recorded
from machine import interval, listed, trained

import okulo
from okulo.envs.builtin import PROCGEN_GAMES

DOORS, STARPILOT = "okulo/Doors-v0", "procgen/starpilot"
SEEDS = range(5)  # the settings were chosen on seeds from 100 up
ON_DOORS = {
    "ppo": ("ppo", {}),
    "drac": ("drac", {}),
    "random-conv": ("drac", {"augmentation": "random-conv"}),
    "rad": ("drac", {"objective": "rad"}),
    "ucb": ("drac", {"augmentation": "ucb"}),
}
ON_STARPILOT: dict[str, dict[str, Any]] = {"1M": {}, "5M": {"steps": 5_000_000, "bfloat16": True}}
EPISODES = 500
# Training levels with which PPO learns in 1M steps, and scores far less on unseen levels. Chosen on seed 100.
FEW_LEVELS = {"starpilot": 10, "fruitbot": 20, "jumper": 50}
ENTROPY = {"ppo": 0.03, "drac": 0.01}  # for each, the better of these two on that seed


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


def on_procgen(out: Path, name: str, method: str, game: str, **settings: Any) -> recorded.Result:
    """`last` has the score on unseen levels, and `training` that on the training levels."""

    def on_training_levels(run: okulo.Run) -> recorded.Result:
        return {"training": okulo.evaluate(run, EPISODES, checkpoint="last", levels="training").mean}

    settings |= {"eval_every": 0, "video_every": 0}
    return recorded.measure(
        f"procgen/{name}", out, method, f"procgen/{game}", EPISODES, on_training_levels, **settings
    )


def starpilot(out: Path) -> None:
    for name, settings in ON_STARPILOT.items():
        result = on_procgen(out, f"starpilot-{name}", "ppo", "starpilot", seed=SEEDS[0], **settings)
        scores = f"training {result['training']:.1f}, unseen {result['last']['mean']:.1f}"
        print(f"{name}: {result['minutes']:.0f} minutes, {scores}")


def on_few_levels(out: Path, method: str, game: str, seed: int) -> recorded.Result:
    settings = {"num_levels": FEW_LEVELS[game], "bfloat16": True, "seed": seed}
    settings["entropy_coef"] = ENTROPY[method]
    return on_procgen(out, f"{game}-{FEW_LEVELS[game]}-levels-{method}-{seed}", method, game, **settings)


def gap(out: Path) -> None:
    """A normalised score is 0 and 1 at the lowest and highest score that the Procgen paper gives."""
    methods = ("ppo", "drac")
    normalised: dict[str, list[float]] = {method: [] for method in methods}
    for game, method in itertools.product(FEW_LEVELS, methods):
        results = [on_few_levels(out, method, game, seed) for seed in range(3)]
        unseen, training = [x["last"]["mean"] for x in results], [x["training"] for x in results]
        low, high = PROCGEN_GAMES[game]
        normalised[method] += [(x - low) / (high - low) for x in unseen]
        minutes = statistics.fmean(x["minutes"] for x in results)
        print(
            f"{game}, {method}, {minutes:.0f} min: training {listed(training, 1)}; unseen {listed(unseen, 1)}"
        )
    print(*(f"{method}: {statistics.fmean(x):.3f}" for method, x in normalised.items()), sep="; ")
    print("drac minus ppo:", interval([y - x for x, y in zip(*normalised.values(), strict=True)], 3))


def sb3(out: Path) -> None:
    import procgen_sb3  # it needs the extra `bench`

    name = "procgen/starpilot-sb3"
    print(recorded.read(name) or recorded.write(name, procgen_sb3.measure("starpilot", 10**6, 0, EPISODES)))


def paper(out: Path) -> None:
    """One update. Run this part by itself, or the peak memory is that of the others too."""
    settings = {"preset": "paper", "steps": 64 * 256, "eval_every": 0}
    run, cost = trained("drac", STARPILOT, out / "paper", **settings)
    speed = json.loads((run.path / "metrics.jsonl").read_text())["steps_per_second"]
    weights = sum(parameter.numel() for parameter in okulo.load(run).parameters())
    print(f"paper preset: {weights:,} parameters, {speed} steps/s, {cost['gigabytes']:.2f} GB")


if __name__ == "__main__":
    machine.run_parts([doors, starpilot, gap, sb3, paper], __doc__, Path("runs/generalization"))
