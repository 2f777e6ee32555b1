"""Train and score the methods that follow instructions, beside search and a random walk.

    python benchmarks/ltl.py                 every table
    python benchmarks/ltl.py e54 grounder    the rows whose name holds one of these words

Runs and figures are kept in --out, so the script goes on where it was stopped. Scores are of the best
checkpoint, on 1,000 episodes of held-out tasks and fresh maps.
"""

import argparse
import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import ltl_references
import machine

import okulo

EPISODES = 1000
GRID, LETTERS, FLAT = "okulo/GridWorld-v1", "okulo/LetterWorld-v2", "okulo/FlatWorld-v0"
WIDE, BEAM = 10_000, 30  # states in a search's frontier; the harder sets have too many to keep them all
ACTIONS = {"best": 0, "sampled": 1}  # and their temperatures
_SCORES = ("success_rate", "discounted_return")
OF_POLICIES = (*_SCORES, *(f"never_met/{name}" for name in ("share", *_SCORES)), "lowest_recall")
OF_GROUNDERS, OF_REFERENCES = ("lowest_recall", "grounder_accuracy", "mean"), (*_SCORES, "exact")


class Row(NamedTuple):
    name: str
    method: str
    env: str
    settings: dict[str, Any]
    tests: tuple[str, ...]  # its own test set, and then harder ones
    seeds: tuple[int, ...] = (0, 1, 2)  # the settings were chosen on seeds from 100 up


E54, GA321 = (
    tuple(f"{x}{harder}test" for harder in ("", "+depth", "+conjs", "hard")) for x in ("e54", "ga321")
)
ORACLE, OF_FLAT = {"grounder": "oracle"}, ("e21duptest", "e32test")
ROWS = [
    Row("grid-e54-learned", "ltl", GRID, {"tasks": "e54"}, E54),
    Row("grid-ga321-learned", "ltl", GRID, {"tasks": "ga321"}, GA321),
    Row("grid-e54-oracle", "ltl", GRID, {"tasks": "e54"} | ORACLE, E54[:1]),
    Row("grounder", "grounder", GRID, {}, E54[:1]),
    Row("grounder-shuffled", "grounder", GRID, {"shuffle_tasks": True}, E54[:1]),
    Row("letters-a32", "ltl", LETTERS, {"tasks": "a32online"} | ORACLE, ("a32onlinetest",), (0,)),
    Row("letters-e54", "ltl", LETTERS, {"tasks": "e54online"} | ORACLE, ("e54onlinetest",), (0,)),
    Row("flat-frozen", "ltl", FLAT, {}, OF_FLAT, (1,)),
    Row("flat-joint", "ltl", FLAT, {"freeze_grounder": False}, OF_FLAT, (0,)),
]

Figures = dict[str, float]
Kept = Callable[[str, Callable[[], Figures]], Figures]
"""From a measurement's name and the way to make it, to its figures."""


def keeper(out: Path, measures: bool) -> Kept:
    def kept(name: str, measure: Callable[[], Figures]) -> Figures:
        file = out / "figures" / f"{name}.json"
        if measures and not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(measure()))
        return json.loads(file.read_text()) if file.exists() else {}

    return kept


def train(row: Row, seed: int, path: Path) -> Figures:
    run, cost = machine.trained(row.method, row.env, path, seed=seed, **row.settings)
    return {"steps": run.steps, "cpu_minutes": cost["minutes"]}


def score(path: Path, tasks: str, temperature: float) -> Figures:
    result = okulo.evaluate(path, EPISODES, tasks=tasks, temperature=temperature)
    assert result.about
    assert result.about["held_out"]
    return {"mean": result.mean, **result.measures}


def line(label: str, results: list[Figures], names: tuple[str, ...]) -> str:
    cells = (", ".join(f"{x[name]:.3f}" for x in results if name in x) for name in names)
    return f"| {label} | {' | '.join(cells)} |"


def policies(row: Row, out: Path, kept: Kept) -> Iterator[str]:
    costs, scores = [], defaultdict(list)
    for seed in row.seeds:
        path = out / f"{row.name}-{seed}"
        costs.append(kept(path.name, partial(train, row, seed, path)))
        for tasks, (label, temperature) in itertools.product(row.tests, ACTIONS.items()):
            if row.method == "ltl" or not temperature:
                figures = kept(f"{path.name}-{tasks}-{label}", partial(score, path, tasks, temperature))
                scores[f"{tasks}, {label}"].append(figures)
    done = [
        (seed, x["steps"], round(x["cpu_minutes"], 1)) for seed, x in zip(row.seeds, costs, strict=True) if x
    ]
    yield f"\n{row.name}: (seed, steps, CPU-minutes) {done}"
    names = OF_POLICIES if row.method == "ltl" else OF_GROUNDERS
    yield f"| | {' | '.join(names)} |"
    yield from (line(label, results, names) for label, results in scores.items())


def references(row: Row, tasks: str, kept: Kept) -> Iterator[str]:
    problem = row.env, tasks, EPISODES, 0.96 if row.env == FLAT else 0.94
    ways = {"walk": partial(ltl_references.random_walk, *problem, hold=20 if row.env == FLAT else 1)}
    if row.env != FLAT:
        ways["search"] = partial(ltl_references.optimum, *problem, WIDE if tasks == row.tests[0] else BEAM)
    for way, measure in ways.items():
        figures = kept(f"{row.env.partition('/')[2]}-{tasks}-{way}", measure)
        yield line(f"{row.name}, {tasks}, {way}", [figures], OF_REFERENCES)


def report(rows: list[Row], out: Path, kept: Kept) -> Iterator[str]:
    """The policies first, then the references on their own tasks, then those on the harder sets."""
    for row in rows:
        yield from policies(row, out, kept)
    yield f"\n| | {' | '.join(OF_REFERENCES)} |"
    for part in (slice(1), slice(1, None)):
        for row in rows:
            for tasks in row.tests[part] if row.method == "ltl" else ():
                yield from references(row, tasks, kept)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--out", type=Path, default=Path("runs/ltl"))
    parser.add_argument("--show", action="store_true", help="print what is measured, and measure nothing")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    print(machine.describe())
    rows = [row for row in ROWS if any(word in row.name for word in arguments.words or [""])]
    for text in report(rows, arguments.out, keeper(arguments.out, not arguments.show)):
        print(text, flush=True)


if __name__ == "__main__":
    main()
