"""One figure for a paper: the curves of all groups, with a panel for each env."""

import re
import statistics
import warnings

import matplotlib

from okulo.core.errors import UsageError, warn
from okulo.core.settings.report import FigureSettings
from okulo.reporting import captions, figures, sheet
from okulo.reporting.captions import FOOTNOTES, Comparison
from okulo.reporting.labels import Order
from okulo.reporting.suites import Numbers

FEWEST_EVALUATIONS = 10
"""Fewer do not show how a run has learned."""


def figure(numbers: Numbers, order: Order, settings: FigureSettings, kind: str) -> tuple[bytes, str]:
    """The file, and a caption for it."""
    panels = _panels(numbers, order)
    with matplotlib.rc_context(sheet.STYLE), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        data = figures.saved(_drawn(panels, order, settings).figure, kind)
    missing = set()
    for warning in caught:
        if glyph := re.match(r"Glyph (\d+)", str(warning.message)):
            missing.add(chr(int(glyph[1])))
        else:
            warnings.warn(warning.message, stacklevel=1)
    if missing and kind != "svg":  # whatever shows an SVG brings its own fonts
        warn(f"The figure's font has no {' '.join(sorted(missing))}. Choose other --labels, or another font.")
    return data, _caption(panels)


def _panels(numbers: Numbers, order: Order) -> list[Comparison]:
    groups = [group for group in numbers["groups"] if group["curves"]]
    if not groups:
        raise UsageError("No run has logged a score yet, so --figure has nothing to show.")
    in_training = _prefers_training(groups)

    def figure_of(group: Numbers) -> str:
        return (in_training and _column(group, "train/")) or next(iter(group["curves"]))

    if left := [group for group in numbers["groups"] if not group["curves"]]:
        warn(f"The figure leaves out what has no curve{captions.scope(left, numbers['groups'])}.")
    return captions.comparisons(groups, order, figure_of)


def _column(group: Numbers, heading: str) -> str:
    return next((name for name in group["curves"] if name.startswith(heading)), "")


def _prefers_training(groups: list[Numbers]) -> bool:
    """All panels change together, so that they keep one meaning."""
    evaluated = [name for group in groups if (name := _column(group, "eval/"))]
    if not evaluated or not all(_column(group, "train/") for group in groups):
        return False
    fewest = min(map(_evaluations, groups))
    if fewest < FEWEST_EVALUATIONS:
        warn(
            f"The figure shows the {figures.name_of(_column(groups[0], 'train/'))}, since a curve needs "
            f"{FEWEST_EVALUATIONS} evaluations and one would have {fewest}. "
            f"--metric {evaluated[0]} draws the evaluations anyway."
        )
    return fewest < FEWEST_EVALUATIONS


def _evaluations(group: Numbers) -> int:
    """Of a typical seed, since one that ended early has few. But one that began late shortens the curve."""
    curve = group["curves"].get(_column(group, "eval/"))
    return min(statistics.median_high(curve["measured"]), len(curve["steps"])) if curve else 0


def _marks(group: Numbers, figure: str) -> dict[str, bool]:
    """A curve holds every seed and every evaluation, so it may have marks that the final score has not."""
    return {
        "cut": group["curves"][figure]["cut"],
        "diverged": any(run["diverged"] for run in group["runs"]),
        "unfinished": not all(run["finished"] or run["diverged"] for run in group["runs"]),
        "on_training_tasks": group["on_training_tasks"] and figure.startswith("eval/"),
    }


def _drawn(panels: list[Comparison], order: Order, settings: FigureSettings) -> sheet.Sheet:
    plotter = figures.Plotter(order.labels)
    paper = sheet.Sheet(len(panels), settings.width, settings.columns)
    lines = {}
    for axes, panel in zip(paper.panels, panels, strict=True):
        for group in panel.groups:
            lines[group["label"]] = plotter.curve(axes, group["label"], group["curves"][panel.figure])
        axes.set_xlim(0, 1.02 * max(1, *(x["curves"][panel.figure]["steps"][-1] for x in panel.groups)))
        axes.set_axisbelow(True)
        axes.grid(color="#e6e6e6", linewidth=0.4)

    groups = [group | _marks(group, panel.figure) for panel in panels for group in panel.groups]
    signs = dict.fromkeys(lines, "")
    notes = []
    for mark, footnote in FOOTNOTES.items():
        if marked := [group for group in groups if group[mark]]:
            notes.append(f"{footnote.sign} {footnote.words}{captions.scope(marked, groups)}.")
            signs |= {x["label"]: signs[x["label"]] + footnote.sign for x in marked}
    legend = {f"{x} {signs[x]}".strip(): lines[x] for x in order.labels if x in lines}
    ylabels = [_ylabel(panel) if settings.ylabel == "auto" else settings.ylabel for panel in panels]
    paper.arrange([panel.title for panel in panels], settings.xlabel, ylabels, legend, notes)
    return paper


def _ylabel(panel: Comparison) -> str:
    is_surprising = panel.groups[0]["lower_is_better"] and "loss" not in panel.figure
    return figures.name_of(panel.figure) + " (lower is better)" * is_surprising


def _caption(panels: list[Comparison]) -> str:
    groups = [group for panel in panels for group in panel.groups]
    curves = [group["curves"][panel.figure] for panel in panels for group in panel.groups]
    counts = [len(curve["seeds"]) for curve in curves]
    names = " or ".join(dict.fromkeys(figures.name_of(panel.figure) for panel in panels))
    sentences = [
        f"Each line is the {names}, {captions.over_seeds(counts)}.",
        f"A band is the {captions.INTERVAL}." * any(x["low"] for x in curves),
        "Thin lines are single seeds." * any(not x["low"] and len(x["seeds"]) > 1 for x in curves),
        "A seed that ended early stays at its last value." * any(x["held"] for x in curves),
        captions.terms(groups),
    ]
    return " ".join(filter(None, sentences))
