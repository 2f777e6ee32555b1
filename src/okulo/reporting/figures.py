"""A report's figures."""

import io
import itertools
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from okulo.reporting.suites import AGGREGATES, MARKS, Numbers

# Okabe and Ito's, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_DASHES = ("-", "--", ":", "-.")
_STYLE: Any = {
    "text.parse_math": False,  # a label is text, whatever it holds
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "okulo",
    "pdf.fonttype": 42,  # journals refuse the default, Type 3
    "savefig.bbox": "standard",  # the user's matplotlibrc must not change a figure's width
    "savefig.dpi": "figure",
}
_WIDTH = 9
_NAMES = {"iqm": "interquartile mean"}
_PLACES = {"unseen": " on unseen levels", "held_out": " on held-out tasks"}
_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


def styled() -> Any:
    """Figures are made and saved inside this."""
    return matplotlib.rc_context(_STYLE)


def saved(figure: Figure, kind: str) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a browser has other fonts
        figure.savefig(file, format=kind, metadata=_UNDATED.get(kind))
    return file.getvalue()


def name_of(figure: str) -> str:
    """A figure of the metrics, in words."""
    *headings, name = figure.split("/")
    is_score = name == "mean" and headings[:1] in (["eval"], ["fresh"])
    name = "score" if is_score else name.replace("_", " ")
    name += "".join(_PLACES.get(heading, "") for heading in headings)
    return f"{name} in training" if figure.startswith("train/") else name


def _marked(label: str, marks: Numbers) -> str:
    words = "; ".join(text for mark, text in MARKS.items() if marks.get(mark))
    return f"{label} ({words})" if words else label


class Plotter:
    """A group has one colour in all figures."""

    def __init__(self, labels: list[str]) -> None:
        self._labels = labels

    def colour(self, label: str) -> str:
        return _COLOURS[self._labels.index(label) % len(_COLOURS)]

    def curves(self, groups: list[Numbers]) -> Figure | None:
        """Of one env."""
        names = sorted({name for group in groups for name in group["curves"]})
        if not names:
            return None
        figure, panels = _figure(len(names), 2.9 + 0.1 * len(groups))
        lines = {}
        for axes, name in zip(panels, names, strict=True):
            for group in sorted(groups, key=lambda group: self._labels.index(group["label"])):
                if curve := group["curves"].get(name):
                    is_cut = any(x["cut"] for x in group["curves"].values())
                    text = _marked(group["label"], group | {"cut": is_cut})
                    lines[text] = self.curve(axes, group["label"], curve)
            axes.set(xlabel="environment steps", ylabel=name_of(name), xlim=(0, None))
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        return _with_legend(figure, lines)

    def curve(self, axes: Axes, label: str, curve: Numbers) -> Line2D:
        """The mean with its band or, where the seeds are too few for one, with each of them."""
        marker = "_" if len(curve["steps"]) == 1 else ""
        for row in curve["seeds"].values() if curve["low"] is None and len(curve["seeds"]) > 1 else ():
            axes.plot(curve["steps"], row, color=self.colour(label), linewidth=0.5, alpha=0.4, marker=marker)
        return self._band(axes, label, curve["steps"], curve)

    def suite(self, suite: Numbers) -> Iterator[tuple[str, Figure]]:
        groups = suite["groups"]
        published = suite["published"]
        labels = [_marked(x["label"], x) for x in groups] + [f"{x['label']} (published)" for x in published]
        figure, panels = _figure(len(AGGREGATES), 0.9 + 0.32 * len(labels), shared=True)
        for axes, name in zip(panels, AGGREGATES, strict=True):
            self._intervals(axes, [(group["label"], group[name]) for group in groups], labels)
            for row, other in enumerate(published, len(groups)):
                axes.plot(other[name], row, "D", color="#777777", markersize=4)
            axes.set(title=_NAMES.get(name, name), xlabel="normalised score")
            axes.locator_params("x", nbins=4)
        yield "aggregates", figure

        figure, (axes,) = _figure(1, 3.1 + 0.1 * len(groups))
        lines = {
            _marked(x["label"], x): self._band(axes, x["label"], suite["thresholds"], x["profile"])
            for x in groups
        }
        for other, dashes in zip((x for x in published if "profile" in x), itertools.cycle(_DASHES)):
            style: Numbers = {"color": "#777777", "linewidth": 0.8, "linestyle": dashes}
            (lines[f"{other['label']} (published)"],) = axes.plot(
                suite["thresholds"], other["profile"], **style
            )
        axes.set(xlabel="normalised score", ylabel="share of runs above it", ylim=(-0.02, 1.02))
        yield "profiles", _with_legend(figure, lines)

        if pairs := suite["improvements"]:
            figure, (axes,) = _figure(1, 0.7 + 0.36 * len(pairs))
            shown = {x["label"]: _marked(x["label"], x) for x in groups}
            labels = [f"{shown[pair['label']]}  over  {shown[pair['over']]}" for pair in pairs]
            self._intervals(axes, [(pair["label"], pair) for pair in pairs], labels)
            axes.axvline(0.5, color="#777777", linewidth=0.8, linestyle=":")
            axes.set(xlabel="probability of improvement", xlim=(-0.02, 1.02))
            yield "improvement", figure

    def _band(self, axes: Axes, label: str, xs: Sequence[float], estimate: Numbers) -> Line2D:
        dashes = _DASHES[self._labels.index(label) // len(_COLOURS) % len(_DASHES)]
        colour = self.colour(label)
        marker = "o" if len(xs) == 1 else ""
        if estimate["low"] is not None and marker:  # a band of one point has no width
            axes.vlines(xs, estimate["low"], estimate["high"], color=colour, alpha=0.3, linewidth=3)
        elif estimate["low"] is not None:
            axes.fill_between(xs, estimate["low"], estimate["high"], color=colour, alpha=0.2, linewidth=0)
        return axes.plot(xs, estimate["value"], color=colour, linestyle=dashes, marker=marker)[0]

    def _intervals(self, axes: Axes, estimates: list[tuple[str, Numbers]], labels: list[str]) -> None:
        axes.use_sticky_edges = False
        for row, (label, estimate) in enumerate(estimates):
            if (low := estimate["low"]) is not None:
                axes.barh(row, estimate["high"] - low, 0.55, low, color=self.colour(label), alpha=0.35)
            axes.plot(estimate["value"], row, "o", color=self.colour(label), markersize=5)
        axes.set_yticks(range(len(labels)), [textwrap.fill(printable(label), 44) for label in labels])
        axes.set_ylim(len(labels) - 0.5, -0.5)


def _figure(columns: int, height: float, shared: bool = False) -> tuple[Figure, list[Axes]]:
    figure = Figure((_WIDTH, height), layout="constrained")
    return figure, list(figure.subplots(1, columns, sharex=shared, sharey=shared, squeeze=False)[0])


def _with_legend(figure: Figure, lines: dict[str, Line2D]) -> Figure:
    columns = max(1, 130 // (8 + max(map(len, lines))))
    add_legend(figure, [*lines.values()], [*map(printable, lines)], loc="outside lower center", ncols=columns)
    return figure


def add_legend(figure: Figure, lines: list[Line2D], texts: list[str], **options: Any) -> Legend:
    """The texts go in afterwards, since matplotlib would drop one that starts with an underscore."""
    legend = figure.legend(lines, ["-"] * len(lines), **options)
    for entry, text in zip(legend.get_texts(), texts, strict=True):
        entry.set_text(text)
    return legend


def printable(label: str) -> str:
    """SVG and LaTeX have no place for control characters."""
    return "".join(x if x.isprintable() else " " for x in label)
