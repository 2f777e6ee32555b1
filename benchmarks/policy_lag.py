"""What `--async-rollouts` costs in learning: PPO's defaults with and without it, for equal steps.

    python benchmarks/policy_lag.py                  measure every row
    python benchmarks/policy_lag.py Pong --seeds 0   only the envs that hold this word
    python benchmarks/policy_lag.py --seeds          none

Each then prints the table, and draws the curves into runs/policy-lag.png.
MinAtar needs the extra `suites`. A result that is in benchmarks/results/policy-lag is not measured again.
"""

import argparse
import itertools
import statistics
from pathlib import Path

import machine
import recorded

STEPS = {"okulo/Catch-v0": 100_000, "MinAtar/Breakout-v1": 1_000_000, "ALE/Pong-v5": 1_000_000}
WAYS = {"in-turn": False, "async": True}
SEEDS = (0, 1, 2)
EPISODES = 30


def name(env: str, way: str, seed: int) -> str:
    return f"policy-lag/{env.rpartition('/')[2]}-{way}-{seed}"


def show(picture: Path) -> None:
    print("| Env | Steps | Way | Mean score in training | Last checkpoint |")
    panels = {}
    for env, way in itertools.product(STEPS, WAYS):
        if results := [result for seed in SEEDS if (result := recorded.read(name(env, way, seed)))]:
            means = machine.listed(statistics.fmean(score for _, score in x["curve"]) for x in results)
            lasts = machine.listed(x["last"]["mean"] for x in results)
            print(f"| {env} | {STEPS[env]:,} | {way} | {means} | {lasts} |")
            panels[f"{env}, {way}"] = results
    recorded.draw(panels, picture, columns=len(WAYS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("word", nargs="?", default="")
    parser.add_argument("--seeds", nargs="*", type=int, default=SEEDS, choices=SEEDS)
    parser.add_argument("--out", type=Path, default=Path("runs"))
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for env, seed, way in itertools.product(STEPS, arguments.seeds, WAYS):
        if arguments.word.lower() in env.lower():
            settings = {"seed": seed, "steps": STEPS[env], "eval_every": 0, "async_rollouts": WAYS[way]}
            recorded.measure(name(env, way, seed), arguments.out, "ppo", env, EPISODES, **settings)
    show(arguments.out / "policy-lag.png")


if __name__ == "__main__":
    main()
