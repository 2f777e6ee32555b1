"""Train each agent at its default settings, score it on fresh episodes, and print the table of scores.

    python benchmarks/scores.py              every row
    python benchmarks/scores.py Catch dqn    the rows whose method or env holds one of these words

Runs are kept in --out, so the script goes on where it was stopped.
"""

import argparse
import json
import statistics
from pathlib import Path
from typing import NamedTuple

import machine

import okulo


class Row(NamedTuple):
    method: str
    env: str
    bar: float
    seeds: tuple[int, ...] = (0, 1, 2)  # never those that its settings were chosen on


EPISODES = 50
ROWS = [
    *(Row(method, "CartPole-v1", 475) for method in ("ppo", "dqn", "a2c")),
    Row("reinforce", "CartPole-v1", 400),
    *(Row(method, "Acrobot-v1", -100) for method in ("ppo", "dqn")),
    Row("dqn", "MountainCar-v0", -120),
    *(Row(method, "Pendulum-v1", -200, seeds=(3, 4, 5)) for method in ("sac", "td3", "ddpg")),
    *(Row(method, "okulo/Catch-v0", 0.9) for method in ("ppo", "dqn")),
]


def training_seconds(run: okulo.Run) -> float:
    """Time spent playing and learning. Start-up, evaluation and checkpoints are left out."""
    rows = [json.loads(line) for line in (run.path / "metrics.jsonl").read_text().splitlines()]
    seconds, step = 0.0, 0
    for row in rows:
        if "steps_per_second" in row:
            seconds, step = seconds + (row["step"] - step) / row["steps_per_second"], row["step"]
    return seconds


def measure(row: Row, out: Path, compiling: str) -> str:
    folder = out / f"{row.method}-{row.env.rpartition('/')[2]}-{compiling}"
    settings = {"threads": 1, "compile": compiling}
    runs = [
        okulo.train(row.method, row.env, seed=seed, **settings, out=folder / str(seed)) for seed in row.seeds
    ]
    best, last = (
        [okulo.evaluate(run, EPISODES, checkpoint=checkpoint).mean for run in runs]
        for checkpoint in ("best", "last")
    )
    cells = [
        row.env,
        row.method,
        ", ".join(map(str, row.seeds)),
        f"{runs[0].steps:,}",
        f"{row.bar:g}",
        *(", ".join(f"{score:.4g}" for score in scores) for scores in (best, last)),
        f"{statistics.median(map(training_seconds, runs)):,.0f}",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--out", type=Path, default=Path("runs/scores"))
    parser.add_argument("--compile", choices=["auto", "on", "off"], default="auto")
    arguments = parser.parse_args()
    print(machine.describe())
    print("| Env | Method | Seeds | Steps | Bar | Best checkpoint | Last checkpoint | Seconds |")
    print("|---|---|---|---|---|---|---|---|")
    for row in ROWS:
        named = any(word.lower() in f"{row.method} {row.env}".lower() for word in arguments.words)
        if named or not arguments.words:
            print(measure(row, arguments.out, arguments.compile), flush=True)


if __name__ == "__main__":
    main()
