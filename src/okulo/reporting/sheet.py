"""A grid of panels on a sheet of an exact width. All lengths are in inches.

Text keeps its size and wraps, and the sheet grows as tall as it must. Matplotlib's own layouts fix the height
instead, and let a long title or legend run off the edge.
"""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.ticker import EngFormatter, MaxNLocator

from okulo.core.errors import UsageError, warn
from okulo.reporting.captions import PLACES_TO_BREAK
from okulo.reporting.figures import add_legend, printable

TEXT = 8
SMALL = 7
STYLE: Any = {
    "font.size": TEXT,
    "axes.labelsize": TEXT,
    "legend.fontsize": TEXT,
    "xtick.labelsize": SMALL,
    "ytick.labelsize": SMALL,
    "axes.linewidth": 0.6,
    "lines.linewidth": 1.1,
    "lines.markersize": 3,
    "legend.borderpad": 0,
    "legend.borderaxespad": 0,
    "legend.columnspacing": 1.3,
    "legend.handlelength": 1.8,
    "legend.handletextpad": 0.5,
    "legend.labelspacing": 0.3,
}
_DPI = 300
_LINE = 1.25 * TEXT / 72
_EDGE = 0.03
_GAP = 0.07
_OVERHANG = 0.13  # of a title or the last tick's label, beyond its panel
_TICKS = 0.07
_X_TICKS = 0.19
_HANDLE = 0.3
_USUAL_CELL = 1.55
_NARROWEST_PANEL = 0.55
_TALLEST_PANEL = 2.2


class Sheet:
    """Draw on its `panels`, and then `arrange` it."""

    def __init__(self, count: int, width: float, columns: int) -> None:
        if columns > count:
            warn(f"The figure has only {count} panel{'s' * (count > 1)}, which is fewer than --columns.")
        rows = math.ceil(count / max(1, width // _USUAL_CELL))
        self._columns = min(columns, count) or math.ceil(count / rows)
        self._width = width
        # A whole number of pixels makes a PNG exactly as wide, too.
        self.figure = Figure((width, 1), dpi=round(width * _DPI) / width)
        self.figure.set_layout_engine("none")
        self.panels = [self.figure.add_axes((0, 0, 1, 1)) for _ in range(count)]

    def arrange(
        self, titles: list[str], xlabel: str, ylabels: list[str], lines: dict[str, Line2D], notes: list[str]
    ) -> None:
        """`titles` and `ylabels` are those of each panel. The panels share a label that they all have."""
        rows = math.ceil(len(self.panels) / self._columns)
        tall = min(_TALLEST_PANEL, max(0.7, 0.58 * self._width / self._columns))
        is_shared = len(set(ylabels)) == 1
        ylabels = [wrapped(x, tall * (rows if is_shared else 1) + 2 * _OVERHANG) for x in ylabels]
        label_room = _height(*ylabels) + _EDGE * any(ylabels)
        left = _EDGE + label_room * is_shared
        before = max(_set_y_ticks(axes, tall) for axes in self.panels) + label_room * (not is_shared)
        cell = (self._width - left - _EDGE) / self._columns
        wide = cell - before - _OVERHANG
        if wide < _NARROWEST_PANEL:
            raise UsageError(
                f"A figure of {self._width:.3g} inches is too narrow for {self._columns} of these panels "
                "side by side. Give fewer --columns or a larger --width."
            )
        titles = [wrapped(title, wide + 2 * _OVERHANG) for title in titles]
        span = cell * (self._columns - 1) + wide
        xlabel = wrapped(xlabel, span)
        note = "\n".join(wrapped(x, self._width - 2 * _EDGE, SMALL) for x in notes)

        # Depths from the top edge, since the height is known only at the end.
        legend = self._legend(lines)
        depth = _EDGE + legend.get_window_extent().height / self.figure.dpi
        tops = []
        for start in range(0, len(titles), self._columns):
            tops.append(depth + _GAP + _height(*titles[start : start + self._columns]) + _EDGE)
            depth = tops[-1] + tall + _X_TICKS
        note_top = depth + _height(xlabel) + _GAP * bool(note)
        height = note_top + _height(note) * SMALL / TEXT + _EDGE
        self.figure.set_figheight(height)

        def write(x: float, y: float, text: str, **style: Any) -> None:
            style = {"ha": "center", "va": "top"} | style
            self.figure.text(x / self._width, 1 - y / height, text, **style)

        upright = {"rotation": 90, "rotation_mode": "anchor"}
        for index, axes in enumerate(self.panels):
            row, column = divmod(index, self._columns)
            x = left + cell * column + before
            top = tops[row]
            axes.set_position((x / self._width, 1 - (top + tall) / height, wide / self._width, tall / height))
            _set_x_ticks(axes, wide)
            write(x + wide / 2, top - _EDGE, titles[index], va="bottom")
            if not is_shared:
                write(x - before, top + tall / 2, ylabels[index], **upright)
        if is_shared:
            write(_EDGE, (tops[0] + tops[-1] + tall) / 2, ylabels[0], **upright)
        write(left + before + span / 2, depth, xlabel)
        write(_EDGE, note_top, note, ha="left", size=SMALL)
        legend.set_bbox_to_anchor((0.5, 1 - _EDGE / height))

    def _legend(self, lines: dict[str, Line2D]) -> Legend:
        """In as few rows as fit the width."""
        room = self._width - 2 * _EDGE
        texts = [wrapped(label, room - _HANDLE) for label in lines]
        for columns in sorted({math.ceil(len(lines) / rows) for rows in range(1, len(lines) + 1)})[::-1]:
            legend = add_legend(self.figure, list(lines.values()), texts, loc="upper center", ncols=columns)
            if columns == 1 or legend.get_window_extent().width / self.figure.dpi <= room:
                break
            legend.remove()
        return legend


def wrapped(text: str, room: float, size: float = TEXT) -> str:
    """A word that is too long by itself breaks anywhere."""
    lines = [""]
    for word in PLACES_TO_BREAK.split(printable(text)):
        for piece in [word] if _length(word.rstrip(), size) <= room else word:
            if lines[-1] and _length((lines[-1] + piece).rstrip(), size) > room:
                lines.append("")
            lines[-1] += piece
    return "\n".join(line.strip() for line in lines)


def _length(text: str, size: float) -> float:
    return text_to_path.get_text_width_height_descent(text, FontProperties(size=size), False)[0] / 72


def _height(*texts: str) -> float:
    return _LINE * max(len(text.splitlines()) for text in texts)


def _ticks(axis: Any, most: int, thousands_from: float) -> Sequence[str]:
    """Each label is a whole number in itself: a common factor in the corner would run into the title."""
    axis.set_major_locator(MaxNLocator(most, steps=[1, 2, 2.5, 5, 10], min_n_ticks=2))
    axis.set_tick_params(length=2.5, width=0.6, pad=2)
    low, high = axis.get_view_interval()
    if thousands_from <= max(-low, high) < 1e12:
        axis.set_major_formatter(EngFormatter(sep=""))
    else:
        axis.set_major_formatter(lambda x, _: f"{x:zg}".replace("-", "\N{MINUS SIGN}"))
    return [axis.get_major_formatter()(x) for x in axis.get_majorticklocs() if low <= x <= high]


def _set_x_ticks(axes: Axes, wide: float) -> None:
    _ticks(axes.xaxis, min(8, max(2, int(wide / 0.33))), 1000)


def _set_y_ticks(axes: Axes, tall: float) -> float:
    """Returns the room that they need."""
    labels = _ticks(axes.yaxis, min(7, max(4, int(tall / 0.22))), 10_000)
    return _TICKS + max((_length(label, SMALL) for label in labels), default=0)
