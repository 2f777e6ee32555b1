"""Train and score the methods that follow instructions, beside search and a random walk.

    python benchmarks/ltl.py                 every table
    python benchmarks/ltl.py e54 grounder    the rows whose name holds one of these words

Runs are kept in --out, so the script goes on where it was stopped. Scores are of the best checkpoint, on
1,000 episodes of held-out tasks and fresh maps.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any, NamedTuple

import ltl_references
import machine

import okulo

EPISODES = 1000
GRID, LETTERS, FLAT = "okulo/GridWorld-v1", "okulo/LetterWorld-v2", "okulo/FlatWorld-v0"
WIDE, BEAM = 10_000, 30  # states in a search's frontier; the harder sets have too many to keep them all


class Row(NamedTuple):
    name: str
    method: str
    env: str
    settings: dict[str, Any]
    seeds: tuple[int, ...] = (0, 1, 2)  # the settings were chosen on seeds from 100 up
    also: tuple[str, ...] = ()  # sets that it never trained on


ROWS = [
    Row("grid-e54", "ltl", GRID, {"tasks": "e54"}, also=("e54+depth", "e54+conjs", "e54hard")),
    Row("grid-e54-oracle", "ltl", GRID, {"tasks": "e54", "grounder": "oracle"}),
    Row("grid-ga321", "ltl", GRID, {"tasks": "ga321"}, also=("ga321+depth", "ga321+conjs", "ga321hard")),
    Row("grounder", "grounder", GRID, {}),
    Row("grounder-shuffled", "grounder", GRID, {"shuffle_tasks": True}),
    Row("letters-a32", "ltl", LETTERS, {"tasks": "a32online", "grounder": "oracle"}, (0,)),
    Row("letters-e54", "ltl", LETTERS, {"tasks": "e54online", "grounder": "oracle"}, (0,)),
    Row("flat-frozen", "ltl", FLAT, {}, (1,), also=("e32",)),
    Row("flat-joint", "ltl", FLAT, {"freeze_grounder": False}, (0,), also=("e32",)),
]


def trained(row: Row, seed: int, out: Path) -> tuple[okulo.Run, float]:
    """The run, and the minutes that its command took, every stage and evaluation included."""
    note, started = out / f"{row.name}-{seed}.json", time.monotonic()
    run = okulo.train(row.method, row.env, seed=seed, out=note.with_suffix(""), **row.settings)
    if not note.exists():
        note.write_text(json.dumps((time.monotonic() - started) / 60))
    return run, json.loads(note.read_text())


def line(label: str, results: list[dict[str, float]], names: tuple[str, ...]) -> str:
    cells = (", ".join(f"{x[name]:.3f}" for x in results if name in x) for name in names)
    return f"| {label} | {' | '.join(cells)} |"


def report(row: Row, out: Path) -> None:
    runs, minutes = zip(*(trained(row, seed, out) for seed in row.seeds), strict=True)
    print(
        f"\n{row.name}: seeds {row.seeds}, steps {[run.steps for run in runs]}, minutes",
        *map("{:.1f}".format, minutes),
    )
    if row.method == "grounder":
        results = [okulo.evaluate(run, EPISODES).as_dict() for run in runs]
        print("| | Lowest recall | Accuracy | Rewards foretold |")
        print(line("grounder", results, ("lowest_recall", "grounder_accuracy", "mean")), flush=True)
        return
    names = ("success_rate", "discounted_return", "lowest_recall", "exact")
    print("| | Success | Discounted return | Lowest recall | Share of exact searches |")
    for tasks in (None, *(f"{name}test" for name in row.also)):
        for label, temperature in [("best actions", 0), ("sampled", 1)]:
            results = [
                okulo.evaluate(x, EPISODES, tasks=tasks, temperature=temperature).as_dict() for x in runs
            ]
            print(line(f"{results[0]['tasks']}, {label}", results, names), flush=True)
        problem = row.env, results[0]["tasks"], EPISODES, results[0]["gamma"]
        print(line("random walk", [ltl_references.random_walk(*problem)], names))
        if row.env == FLAT:
            print(line("random walk, held", [ltl_references.random_walk(*problem, hold=20)], names))
        elif "oracle" not in row.name:
            print(
                line("search", [ltl_references.optimum(*problem, BEAM if tasks else WIDE)], names), flush=True
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--out", type=Path, default=Path("runs/ltl"))
    arguments = parser.parse_args()
    print(machine.describe())
    for row in ROWS:
        if not arguments.words or any(word in row.name for word in arguments.words):
            report(row, arguments.out)


if __name__ == "__main__":
    main()
