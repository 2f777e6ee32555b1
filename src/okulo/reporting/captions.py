"""What the figure and the table of a paper both say in words."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from okulo.reporting import estimates
from okulo.reporting.groups import shown
from okulo.reporting.labels import Order
from okulo.reporting.suites import Numbers

INTERVAL = f"{estimates.CONFIDENCE:.0%} bootstrap interval"
PLACES_TO_BREAK = re.compile(r"(?<=[ /_:,])|(?<=-)(?!v?\d)|(?<=[a-z])(?=[A-Z])")
"""An env's id has no spaces, so it may also break between its words."""


class Footnote(NamedTuple):
    sign: str
    latex: str
    words: str


FOOTNOTES = {
    "cut": Footnote("*", r"\ast", "Episodes were cut, so the value is a bound"),
    "diverged": Footnote("\N{DAGGER}", r"\dagger", "A run diverged"),
    "unfinished": Footnote("\N{DOUBLE DAGGER}", r"\ddagger", "A run is unfinished"),
    "on_training_tasks": Footnote("\N{SECTION SIGN}", r"\S", "Measured on training tasks"),
}


class Comparison(NamedTuple):
    """Groups that measured the same thing on the same env. It is a panel, or a row of the table."""

    title: str
    figure: str
    groups: list[Numbers]


def comparisons(groups: list[Numbers], order: Order, figure_of: Callable[[Numbers], str]) -> list[Comparison]:
    found: dict[tuple[str, str], list[Numbers]] = {}
    for group in sorted(groups, key=lambda x: (order.envs.index(x["env"]), order.labels.index(x["label"]))):
        figure = figure_of(group)
        other = group["terms"].get("eval_env") if figure.startswith("eval/") else None
        title = f"{group['env']}, evaluated on {other}" if other else group["env"]
        found.setdefault((title, figure), []).append(group)
    return [Comparison(*key, own) for key, own in found.items()]


def over_seeds(counts: Iterable[int]) -> str:
    """Such as `as the mean over 3 to 5 seeds`."""
    fewest, *others = sorted(set(counts))
    if others:
        return f"as the mean over {fewest} to {others[-1]} seeds"
    return f"as the mean over {fewest} seeds" if fewest > 1 else "of 1 seed"


def terms(groups: list[Numbers]) -> str:
    """A sentence on the settings that change the task, unless the labels show them all."""
    having: dict[str, list[Numbers]] = {}
    for group in groups:
        for name, value in group["terms"].items():
            if f" {(text := f'{name}={shown(value)}')} " not in f"{group['label']} ":
                having.setdefault(text, []).append(group)
    listed = "; ".join(text + scope(own, groups) for text, own in having.items())
    return f"Settings: {listed}." if listed else ""


def scope(some: list[Numbers], groups: list[Numbers]) -> str:
    """Names `some` of the groups as briefly as it can, in brackets. All of them need no words."""
    if len(some) == len(groups):
        return ""
    for key in ("label", "env"):
        names = dict.fromkeys(group[key] for group in some)
        if sum(group[key] in names for group in groups) == len(some):
            return f" ({', '.join(names)})"
    envs: dict[str, list[str]] = {}
    for group in some:
        envs.setdefault(group["label"], []).append(group["env"])
    return f" ({'; '.join(f'{label} on ' + ', '.join(own) for label, own in envs.items())})"
