"""A report's numbers as one long CSV table."""

from collections.abc import Iterator
from typing import Any

from okulo.reporting.suites import AGGREGATES, MARKS, Numbers

COLUMNS = (
    "kind",
    "env",
    "group",
    "other",
    "figure",
    "seed",
    "at",
    "value",
    "low",
    "high",
    "seeds",
    "finished",
    *MARKS,
)


def rows(numbers: Numbers) -> Iterator[list[Any]]:
    yield list(COLUMNS)
    for kind, of_kind in (("groups", _of_group), ("suites", _of_suite)):
        for item in numbers[kind]:
            for row in of_kind(item):
                yield [row.get(column) for column in COLUMNS]


def _of_group(group: Numbers) -> Iterator[Numbers]:
    own = {"env": group["env"], "group": group["label"]}
    for name, value in group["settings"].items():
        yield own | {"kind": "setting", "figure": name, "value": value}
    own["figure"] = group["figure"]
    for run in group["runs"]:
        yield own | run | {"kind": "run", "other": run["path"], "at": run["steps"], "value": run["score"]}
    if score := group["score"]:
        yield own | score | _marks(group) | {"kind": "final", "seeds": len(group["scores"])}
    for name, curve in group["curves"].items():
        for point in _points(curve["steps"], curve):
            yield (
                own
                | point
                | {"kind": "curve", "figure": name, "seeds": len(curve["seeds"]), "cut": curve["cut"]}
            )


def _of_suite(suite: Numbers) -> Iterator[Numbers]:
    shared = {"env": suite["name"], "figure": suite["figure"]}
    for group in suite["groups"]:
        own = shared | {"group": group["label"], "seeds": group["seeds"]} | _marks(group)
        yield from (own | group[name] | {"kind": name} for name in AGGREGATES)
        yield from (own | x | {"kind": "profile"} for x in _points(suite["thresholds"], group["profile"]))
    for pair in suite["improvements"]:
        yield shared | pair | {"kind": "improvement", "group": pair["label"], "other": pair["over"]}
    for other in suite["published"]:
        for name in AGGREGATES:
            yield shared | {"kind": name, "group": f"{other['label']} (published)", "value": other[name]}


def _marks(group: Numbers) -> Numbers:
    return {name: group[name] for name in ("finished", *MARKS)}


def _points(places: list[float], estimate: Numbers) -> Iterator[Numbers]:
    for index, at in enumerate(places):
        yield {"at": at} | {
            x: estimate[x][index] for x in ("value", "low", "high") if estimate[x] is not None
        }
