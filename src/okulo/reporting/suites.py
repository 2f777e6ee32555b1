"""Groups compared across several envs, on one scale."""

import functools
import itertools
from typing import Any

import numpy as np

from okulo.core.errors import warn
from okulo.reporting import estimates, published

Numbers = dict[str, Any]

AGGREGATES = {"iqm": estimates.iqm, "median": estimates.median, "mean": estimates.mean}
MARKS = {
    "cut": "a bound: episodes were cut",
    "diverged": "diverged",
    "on_training_tasks": "on training tasks",
}
"""What a reader must know of a score, wherever it appears."""
_OWN_SCALE = "min-max-normalised: 0 and 1 are the lowest and highest score of any run here, at any time"
_THRESHOLDS = 101
_MOST_FOR_ALL_PAIRS = 5


def of_groups(groups: list[Numbers]) -> list[Numbers]:
    """Atari, Procgen and the other envs apart, and each figure apart. A loss is no score, and is left out."""
    suites: dict[tuple[str, str], dict[str, dict[str, Numbers]]] = {}
    for group in groups:
        if group["scores"] and not group["lower_is_better"]:
            name = group["standard"]["suite"] if group["standard"] else "Across envs"
            by_env = suites.setdefault((name, group["figure"]), {}).setdefault(group["label"], {})
            by_env[group["env"]] = group
    return [suite for key, labels in suites.items() if (suite := _suite(*key, labels))]


def _suite(name: str, figure: str, labels: dict[str, dict[str, Numbers]]) -> Numbers | None:
    """Groups with the most envs come first, and each joins if that leaves two envs which all share."""
    every = list(dict.fromkeys(env for own in labels.values() for env in own))
    kept = list[str]()
    envs = every
    for label in sorted(labels, key=lambda label: -len(labels[label])):
        if len(shared := [env for env in envs if env in labels[label]]) > 1:
            kept = [*kept, label]
            envs = shared
    if not kept:
        if len(every) > 1:
            warn(f"No group has runs on more than one of {', '.join(every)}, so they are not compared.")
        return None
    if left := [x for x in labels if x not in kept] + [x for x in every if x not in envs]:
        warn(f"The comparison across envs leaves out {', '.join(left)}, for want of runs on the same envs.")
    table = {label: [labels[label][env] for env in envs] for label in labels if label in kept}
    bounds = [_bounds(own) for own in zip(*table.values(), strict=True)]
    scores = {label: _normalized([x["scores"] for x in own], bounds) for label, own in table.items()}

    pooled = np.concatenate([runs for own in scores.values() for runs in own])
    thresholds = np.linspace(min(0, pooled.min()), max(1, pooled.max()), _THRESHOLDS)
    profile = functools.partial(estimates.profile, thresholds=thresholds)
    first, *others = scores
    pairs = [(x, first) for x in others]
    pairs += [(y, x) for x, y in itertools.combinations(others, 2)] * (len(scores) <= _MOST_FOR_ALL_PAIRS)
    standards = [group["standard"] for group in table[first]]
    return {
        "name": name,
        "figure": figure,
        "scale": standards[0]["scale"] if standards[0] else _OWN_SCALE,
        "envs": envs,
        "bounds": [list(pair) for pair in bounds],
        "thresholds": thresholds.tolist(),
        "groups": [
            {
                "label": label,
                "seeds": min(map(len, own)),
                "finished": all(group["finished"] for group in table[label]),
                "differences": _differences(table[label]),
                **{mark: any(group[mark] for group in table[label]) for mark in MARKS},
                **{name: estimates.estimate(statistic, own) for name, statistic in AGGREGATES.items()},
                "profile": estimates.estimate(profile, own),
            }
            for label, own in scores.items()
        ],
        "improvements": [
            {"label": x, "over": y, **estimates.estimate(estimates.improvement, scores[x] + scores[y])}
            for x, y in pairs
        ],
        "published": _published(name, standards, bounds, thresholds) if standards[0] else [],
        "source": standards[0] and standards[0]["source"],
    }


def _bounds(groups: tuple[Numbers, ...]) -> tuple[float, float]:
    if standard := groups[0]["standard"]:
        return standard["bounds"][0], standard["bounds"][1]
    seen = [value for group in groups for value in (*(group["span"] or ()), *group["scores"])]
    return min(seen), max(seen)


def _normalized(scores: list[list[float]], bounds: list[tuple[float, float]]) -> list[np.ndarray]:
    return [
        (np.array(runs) - low) / (high - low or 1) for runs, (low, high) in zip(scores, bounds, strict=True)
    ]


def _differences(groups: list[Numbers]) -> list[str]:
    return list(
        dict.fromkeys(x for group in groups if group["standard"] for x in group["standard"]["differences"])
    )


def _published(
    suite: str, standards: list[Numbers], bounds: list[tuple[float, float]], thresholds: np.ndarray
) -> list[Numbers]:
    """On the same games. Each game's mean stands for its runs, unless the true IQM is known."""
    rows = []
    for name in standards[0]["scores"]:
        scores = _normalized([[standard["scores"][name]] for standard in standards], bounds)
        row: Numbers = {"label": name, **{key: float(x(scores)) for key, x in AGGREGATES.items()}}
        iqm = published.known_iqm(suite, name, len(standards))
        row |= {"iqm": iqm or row["iqm"], "iqm_is_rough": iqm is None}
        if name in published.profiled(suite):
            row["profile"] = estimates.profile(scores, thresholds=thresholds).tolist()
        rows.append(row)
    return rows
