"""Train and score the methods that follow instructions, beside search and a random walk.

    python benchmarks/ltl.py                       every table
    python benchmarks/ltl.py e54 zones --seeds 0   the rows of these names, on that seed
    python benchmarks/ltl.py --show                print what is measured, and measure nothing

Scores are of the best checkpoint, on fresh maps. A result that is in benchmarks/results/ltl is not measured
again.
"""

import argparse
import json
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import ltl_references
import machine
import recorded

import okulo

sys.path.append(str(Path(__file__).parents[1] / "examples"))

GRID, LETTERS, FLAT = "okulo/GridWorld-v1", "okulo/LetterWorld-v2", "okulo/FlatWorld-v0"
VENN, ZONES, DOORKEY = "okulo/VennWorld-v0", "okulo/Zones-5-v0", "doorkey:DoorKey-v0"
WIDE, BEAM = 10_000, 30  # states in a search's frontier; the harder sets have too many to keep them all
PATROL = "G F a & G F b & G !c"
SHOWN = ("success_rate", "failure_rate", "discounted_return", "cycles", "lowest_recall")
SHOWN += tuple(f"never_met/{x}" for x in ("share", "success_rate", "discounted_return", "optimum"))


class Row(NamedTuple):
    env: str
    settings: dict[str, Any]
    tests: tuple[str, ...]
    """Its own held-out tasks, and then others."""
    seeds: tuple[int, ...] = (0, 1, 2)  # the settings were chosen on seeds from 100 up
    method: str = "ltl"
    episodes: int = 1000
    gamma: float = 0.94
    hold: int = 1
    """Of the random walk's actions."""


E54, GA321 = (
    tuple(f"{x}{harder}test" for harder in ("", "+depth", "+conjs", "hard")) for x in ("e54", "ga321")
)
GRAPH = {"task_encoder": "rgcn", "break_loops": False}
ORACLE = {"grounder": "oracle"}
FORESIGHT = {"task_foresight": True}
UNCONFIRMED = {"steps": 600_000, "warmup_steps": 300_000, "eval_every": 100_000, "grounder_confirm": False}
UNCONFIRMED |= FORESIGHT
EARLY = {"tasks": "e32,F(key & door)", "steps": 40_000} | ORACLE
ROWS = {
    "e54": Row(GRID, {"tasks": "e54"}, E54),
    "ga321": Row(GRID, {"tasks": "ga321"}, GA321),
    "patrol": Row(GRID, {"tasks": "ga211,Patrol_1_3_0_1"}, (PATROL,)),
    "flat": Row(FLAT, {}, ("e21duptest", "e21dup"), gamma=0.96, hold=20),
    "flat-foresight": Row(FLAT, FORESIGHT, ("e21duptest", "e21dup"), (0, 1), gamma=0.96, hold=20),
    "flat-padded": Row(FLAT, UNCONFIRMED | {"grounder_loss": "log"}, ("e21dup",), (0,), gamma=0.96, hold=20),
    "flat-unpadded": Row(FLAT, UNCONFIRMED, ("e21dup",), (0,), gamma=0.96, hold=20),
    "venn": Row(VENN, {}, ("Combination_1_2_1_1_test",), gamma=0.96, hold=20),
    "zones": Row(
        ZONES, {}, ("Until_1_2_1_1_test", "Until_1_2_1_1"), (0, 1), episodes=500, gamma=0.998, hold=50
    ),
    "doorkey": Row(DOORKEY, {"tasks": "e32,F(key & door)", "steps": 400_000}, ("e32test",), episodes=500),
    "doorkey-early": Row(DOORKEY, EARLY, ("F key",), episodes=500),
    "doorkey-looping": Row(DOORKEY, EARLY | {"break_loops": False}, ("F key",), episodes=500),
    "e54-rgcn": Row(GRID, {"tasks": "e54"} | GRAPH, E54),
    "ga321-rgcn": Row(GRID, {"tasks": "ga321"} | GRAPH, GA321),
    "grounder": Row(GRID, {}, E54[:1], method="grounder"),
    "grounder-shuffled": Row(GRID, {"shuffle_tasks": True}, E54[:1], method="grounder"),
    "letters-a32": Row(LETTERS, {"tasks": "a32online"} | ORACLE, ("a32onlinetest",)),
    "letters-e54": Row(LETTERS, {"tasks": "e54online"} | ORACLE, ("e54onlinetest",)),
}


def kept(name: str, measure: Callable[[], recorded.Result]) -> recorded.Result:
    return recorded.read(f"ltl/{name}") or recorded.write(f"ltl/{name}", measure())


def references(row: Row) -> recorded.Result:
    """By the tasks, and then by who plays them."""
    found: recorded.Result = {}
    for tasks in row.tests if row.env != DOORKEY else ():
        problem = row.env, tasks, row.episodes, row.gamma
        found[tasks] = {"walk": ltl_references.random_walk(*problem, hold=row.hold)}
        if row.env in (GRID, LETTERS):
            found[tasks]["search"] = ltl_references.optimum(*problem, WIDE if tasks == row.tests[0] else BEAM)
    return found


def measure(name: str, seed: int, out: Path) -> recorded.Result:
    row = ROWS[name]
    run, cost = machine.trained(
        row.method, row.env, out / f"{name}-{seed}", seed=seed, progress=False, **row.settings
    )
    scores = {}
    for tasks in row.tests:
        result = okulo.evaluate(run, row.episodes, tasks=tasks)
        scores[tasks] = {"mean": result.mean, "held_out": (result.about or {})["held_out"], **result.measures}
    if row.env == DOORKEY:
        scores["random"] = okulo.evaluate(run, row.episodes, agent="random").measures
    if row.tests in (E54, GA321):
        lengths = of_references(name)[row.tests[0]]["search"]["lengths"]
        tasks = [task for *_, task in ltl_references.episodes_of(row.env, row.tests[0], row.episodes)]
        met = okulo.load(run).met
        own = [x for x, task in zip(lengths, tasks, strict=True) if task.formula.code not in met]
        scores[row.tests[0]]["never_met/optimum"] = statistics.fmean(x and row.gamma ** (x - 1) for x in own)
    about = {"settings": row.settings, "machine": machine.describe(), "steps": run.steps}
    log = map(json.loads, (run.path / "metrics.jsonl").read_text().splitlines())
    about["recalls"] = [(x["step"], x["eval/lowest_recall"]) for x in log if "eval/lowest_recall" in x]
    return about | {"minutes": round(cost["minutes"], 1), "scores": scores}


def of_references(name: str) -> recorded.Result:
    own = references_name(name)
    return kept(f"{own}-references", partial(references, ROWS[own]))


def references_name(name: str) -> str:
    """The variants of a row share its references."""
    return stem if (stem := name.partition("-")[0]) in ROWS else name


def line(label: str, results: list[dict[str, Any]]) -> str:
    cells = {name: machine.listed((x[name] for x in results if name in x), 3) for name in SHOWN}
    return f"  {label}: " + "; ".join(f"{name} {cell}" for name, cell in cells.items() if cell)


def show(name: str) -> None:
    if not (results := [x for seed in ROWS[name].seeds if (x := recorded.read(f"ltl/{name}-{seed}"))]):
        return
    minutes = machine.listed((x["minutes"] for x in results), 1)
    print(f"{name}: {results[0]['steps']:,} steps in {minutes} minutes")
    for recalls in filter(None, (x.get("recalls") for x in results)):
        print("  lowest recall: " + "; ".join(f"{x:.2f} at {step:,}" for step, x in recalls))
    others = recorded.read(f"ltl/{references_name(name)}-references") or {}
    for tasks in results[0]["scores"]:
        print(line(tasks, [x["scores"][tasks] for x in results]))
        for way, figures in others.get(tasks, {}).items():
            print(line(f"  {way}", [figures]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=", ".join(ROWS))
    parser.add_argument("--seeds", nargs="+", type=int)
    parser.add_argument("--out", type=Path, default=Path("runs/ltl"))
    parser.add_argument("--show", action="store_true")
    arguments = parser.parse_args()
    for name in arguments.rows:
        for seed in () if arguments.show else arguments.seeds or ROWS[name].seeds:
            arguments.out.mkdir(parents=True, exist_ok=True)
            kept(f"{name}-{seed}", partial(measure, name, seed, arguments.out))
            if ROWS[name].method == "ltl" and ROWS[name].env != DOORKEY:
                of_references(name)
        show(name)


if __name__ == "__main__":
    main()
