"""`report`: gather the numbers, and write the files that were asked for."""

import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from okulo.core.errors import OkuloWarning, UsageError
from okulo.core.picture import Picture
from okulo.core.settings.base import flag
from okulo.core.settings.report import FigureSettings, ReportSettings
from okulo.reporting import figures, groups, numbers, page, paper, pictures, records, suites, table
from okulo.reporting.labels import Labels, renamed
from okulo.reporting.latex import latex_table
from okulo.reporting.metric import Metric
from okulo.storage.files import write_durably, write_table
from okulo.storage.folder import PathLike
from okulo.storage.outputs import footage_of, output_path
from okulo.version import __version__

_FIGURES = (".pdf", ".png", ".svg")
_CAPTIONS = {
    "curves": "The mean over seeds and its band, as far as all have come. Too few are drawn singly. "
    "A seed that ended early stays at its last value.",
    "aggregates": "Aggregate scores and their intervals.",
    "profiles": "Performance profiles. A line that is higher everywhere is better by any measure.",
    "improvement": "The chance that a run of one group beats a run of the other on the same env.",
}


def report(
    runs: PathLike | Sequence[PathLike],
    out: PathLike | None = None,
    *,
    csv: PathLike | None = None,
    pdf: PathLike | None = None,
    episodes: int = 0,
    figure: PathLike | None = None,
    latex: PathLike | None = None,
    metric: str | None = None,
    best: str | None = None,
    labels: Labels | None = None,
    width: float | str | None = None,
    columns: int | None = None,
    xlabel: str | None = None,
    ylabel: str | None = None,
) -> dict[str, Any]:
    """Compare runs, finished or not. Returns the numbers, as `okulo report --json` prints them.

    Args:
        runs: Runs' folders, or folders that hold runs.
        out: An .html file for the page.
        csv: A .csv file for the numbers.
        pdf: A folder for the page's figures, as one PDF each.
        episodes: Score each last checkpoint on so many fresh episodes. 0 takes its last evaluation.
        figure: A .pdf, .png or .svg file for one figure with a panel for each env.
        latex: A .tex file for a table of the final scores.
        metric: What takes the place of the score everywhere: a column of metrics.jsonl, with or without
            its "eval/" or "train/", such as "success_rate" or "info/cost".
        best: Whether the "highest" or the "lowest" `metric` is best. By default the lowest only for a loss.
        labels: New names for groups and envs, as `{"ppo": "PPO"}` or `["ppo=PPO"]`.
        width: Of `figure`, in inches or as text such as "14cm" or "397pt". By default 6.75.
        columns: How many panels `figure` has side by side.
        xlabel: The text under the panels of `figure`.
        ylabel: The text beside them.
    """
    settings = _settings(_given(episodes=episodes, metric=metric, best=best))
    layout = _layout(_given(width=width, columns=columns, xlabel=xlabel, ylabel=ylabel), figure)
    out = None if out is None else output_path(out, "--out", (".html", ".htm"))
    csv = None if csv is None else output_path(csv, "--csv", (".csv",))
    pdf = None if pdf is None else output_path(Path(pdf, "figure.pdf"), "--pdf", (".pdf",)).parent
    latex = None if latex is None else output_path(latex, "--latex", (".tex",))
    files: dict[Path, bytes] = {}  # written last, so that a refusal leaves nothing behind
    if figure is not None:
        output_path(figure, "--figure", _FIGURES)  # before the runs are read, which may take long
    with figures.styled():
        with warnings.catch_warnings(record=True) as caught:  # a reader of the page must see them too
            warnings.simplefilter("always", OkuloWarning)
            read = records.find(runs, settings.metric)
            figure = None if figure is None else _figure_path(figure, read)
            chosen = Metric(settings.metric, read)
            found, order = renamed(groups.grouped(read), labels or {})
            own = [numbers.of_group(group, settings, chosen) for group in found]
            result: dict[str, Any] = {"okulo": __version__, "episodes": settings.episodes}
            result |= {"metric": settings.metric or None, "groups": own, "suites": suites.of_groups(own)}
            plotter = figures.Plotter(order.labels)
            drawn = _drawn(result, found, plotter) if out or pdf else {}
            if figure:
                kind = figure.suffix[1:].lower()
                files[figure], result["caption"] = paper.figure(result, order, layout, kind)
        notes = {str(x.message): x.category for x in caught}
        result["notes"] = [note for note, kind in notes.items() if issubclass(kind, OkuloWarning)]
        for note, category in notes.items():
            warnings.warn(note, category, stacklevel=2)
        if latex:
            files[latex] = latex_table(result, order, latex.stem).encode(errors="replace")
        if out:
            files[out] = page.render(result, drawn, plotter).encode(errors="replace")
        for name, chart in _named(result, drawn) if pdf else ():
            files[Path(str(pdf), f"{name}.pdf")] = figures.saved(chart, "pdf")
    for path, data in files.items():
        write_durably(path, data)
    if csv:
        write_table(csv, table.rows(result))
    return result


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _settings(given: dict[str, Any]) -> ReportSettings:
    settings = ReportSettings.of(given)
    if "best" in given and not settings.metric:
        raise UsageError("--best has no effect without --metric.")
    if settings.metric and settings.episodes:
        raise UsageError("--metric reads what the runs logged, and --episodes plays anew. Give only one.")
    return settings


def _layout(given: dict[str, Any], figure: PathLike | None) -> FigureSettings:
    if given and figure is None:
        raise UsageError(f"{flag(next(iter(given)))} has no effect without --figure.")
    return FigureSettings.of(given)


def _figure_path(given: PathLike, read: list[records.Record]) -> Path:
    """A run has pictures of its own, and may have learned from a folder of them."""
    inputs = [place / "media" for record in read for place in (record.path, record.agent)]
    inputs += footage_of(record.config for record in read)
    return output_path(given, "--figure", _FIGURES, inputs)


def _drawn(result: dict[str, Any], found: list[groups.Group], plotter: figures.Plotter) -> dict[str, Any]:
    curves: dict[str, list[Picture]] = {}
    of_runs: dict[str, dict[str, list[Picture]]] = {}
    for group in found:
        if group.env not in curves:
            figure = plotter.curves([x for x in result["groups"] if x["env"] == group.env])
            curves[group.env] = [Picture("curves", _CAPTIONS["curves"], figure)] if figure else []
        leader = max(group.records, key=lambda record: record.is_finished)  # the first seed, and not the best
        of_runs.setdefault(group.env, {})[str(leader.path)] = list(pictures.of_run(leader))
    of_suites = [[Picture(x, _CAPTIONS[x], y) for x, y in plotter.suite(suite)] for suite in result["suites"]]
    return {"curves": curves, "runs": of_runs, "suites": of_suites}


def _named(result: dict[str, Any], drawn: dict[str, Any]) -> Iterator[tuple[str, Figure]]:
    """Numbered, so that two names which differ only in odd characters stay apart."""
    owners = [*zip((suite["name"] for suite in result["suites"]), drawn["suites"], strict=True)]
    owners += [*drawn["curves"].items(), *(pair for runs in drawn["runs"].values() for pair in runs.items())]
    found = [(owner, x) for owner, own in owners for x in own if isinstance(x.image, Figure)]
    for number, (owner, picture) in enumerate(found, start=1):
        words = re.sub(r"[\W_]+", "-", owner)[-50:].strip("-")
        yield f"{number:02d}-{words}-{picture.name}", picture.image
