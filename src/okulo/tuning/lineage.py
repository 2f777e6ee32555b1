"""Pictures of a population: who copied whom, and each setting over time."""

import math
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from okulo.core.settings.space import Choices, Space
from okulo.storage.files import replacing
from okulo.storage.journal import Entry, Journal

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_NAMED_MEMBERS = 10
_WINNER: dict[str, Any] = {
    "color": "black",
    "alpha": 0.18,
    "linewidth": 7,
    "label": "the best member's ancestors",
}


def figures(journal: Journal, space: Space) -> dict[str, "Figure"]:
    drawn = {"lineage": _lineage(journal), "settings": _settings(journal, space)}
    for figure in drawn.values():
        handles, labels = figure.axes[0].get_legend_handles_labels()
        figure.legend(handles, labels, loc="outside lower center", ncols=6, frameon=False, fontsize="small")
    return drawn


def draw(journal: Journal, space: Space, media: Path) -> None:
    for name, figure in figures(journal, space).items():
        with replacing(media / f"{name}.png") as partial:
            figure.savefig(partial, format="png", dpi=100)


def _figure(rows: int, height: float) -> tuple["Figure", list["Axes"]]:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure((9, rows * height + 0.8), layout="constrained")
    axes = list(figure.subplots(rows, sharex=True, squeeze=False)[:, 0])
    axes[-1].set_xlabel("round")
    axes[-1].xaxis.set_major_locator(MaxNLocator(integer=True))
    for own in axes:
        own.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _lineage(journal: Journal) -> "Figure":
    figure, (scores, places) = _figure(2, 2.8)
    _branches(scores, journal, lambda _, entry: math.nan if entry.score is None else entry.score)
    _branches(places, journal, lambda member, _: member)
    for number, entries in enumerate(journal.rounds, start=1):
        failed = [member for member, entry in enumerate(entries) if entry.failure]
        places.plot([number] * len(failed), failed, "kx", markersize=10)
    scores.set_ylabel("training score")
    places.set_ylabel("member")
    places.set_yticks(range(0, len(journal.seeds), math.ceil(len(journal.seeds) / 16)))
    scores.set_title("A dashed line leads from a donor to its copy. A cross is a failure.", fontsize="medium")
    return figure


def _branches(axes: "Axes", journal: Journal, height: Callable[[int, Entry], float]) -> None:
    heights = [[height(*pair) for pair in enumerate(entries)] for entries in journal.rounds]
    numbers = range(1, len(heights) + 1)
    for member in range(len(journal.seeds)):
        axes.plot(numbers, [x[member] for x in heights], ".", color=f"C{member}", label=_label(member))
        for style in ("-", "--"):
            xs = list[float]()
            ys = list[float]()
            for index, entries in enumerate(journal.rounds[1:]):
                donor = entries[member].donor
                if (donor is None) == (style == "-"):
                    xs += [index + 1, index + 2, math.nan]
                    ys += [
                        heights[index][member if donor is None else donor],
                        heights[index + 1][member],
                        math.nan,
                    ]
            axes.plot(xs, ys, style, color=f"C{member}", linewidth=1.2)
    axes.plot(
        numbers,
        [x[own] for x, own in zip(heights, journal.ancestors(journal.best or 0), strict=True)],
        **_WINNER,
    )


def _settings(journal: Journal, space: Space) -> "Figure":
    from matplotlib import ticker

    figure, all_axes = _figure(len(space), 1.9)
    numbers = range(1, len(journal.rounds) + 1)
    count = len(journal.seeds)
    for axes, (name, dimension) in zip(all_axes, space.items(), strict=True):
        values = [[entry.settings[name] for entry in entries] for entries in journal.rounds]
        if isinstance(dimension, Choices):
            choices = dimension.choices
            # Members with the same choice stand a little apart.
            values = [
                [choices.index(x) + 0.4 * ((n + 0.5) / count - 0.5) for n, x in enumerate(row)]
                for row in values
            ]
            labels = [textwrap.shorten(str(choice), 24, placeholder="...") for choice in choices]
            axes.set_yticks(range(len(choices)), labels, fontsize="small", parse_math=False)
        else:
            axes.set_yscale("log" if dimension.log else "linear")
            if dimension.log:  # without TeX, which a report turns off
                axes.yaxis.set_major_formatter(ticker.FormatStrFormatter("%g"))
                axes.yaxis.set_minor_formatter(ticker.NullFormatter())
                if dimension.high <= 100 * dimension.low:
                    axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
            axes.update_datalim([(1, dimension.low), (1, dimension.high)])
        for member in range(count):
            own = [row[member] for row in values]
            axes.step(numbers, own, ".-", where="mid", color=f"C{member}", linewidth=1, label=_label(member))
        line = journal.ancestors(journal.best or 0)
        axes.step(numbers, [row[own] for row, own in zip(values, line, strict=True)], where="mid", **_WINNER)
        axes.set_ylabel(name)
    return figure


def _label(member: int) -> str | None:
    return f"member {member}" if member < _NAMED_MEMBERS else None
