"""`report`: gather the numbers, and write the files that were asked for."""

import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from okulo.core.errors import OkuloWarning
from okulo.core.picture import Picture
from okulo.core.settings.report import ReportSettings
from okulo.reporting import figures, groups, numbers, page, pictures, records, suites, table
from okulo.storage.files import write_durably, write_table
from okulo.storage.folder import PathLike
from okulo.storage.outputs import output_path
from okulo.version import __version__

_CAPTIONS = {
    "curves": "The mean over seeds and its band, as far as all have come. Too few are drawn singly.",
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
) -> dict[str, Any]:
    """Compare runs, finished or not. Returns the numbers, as `okulo report --json` prints them.

    Args:
        runs: Runs' folders, or folders that hold runs.
        out: An .html file for the page.
        csv: A .csv file for the numbers.
        pdf: A folder for the figures, as one PDF each.
        episodes: Score each last checkpoint on so many fresh episodes. 0 takes its last evaluation.
    """
    episodes = ReportSettings.of({"episodes": episodes}).episodes
    out = None if out is None else output_path(out, "--out", (".html", ".htm"))
    csv = None if csv is None else output_path(csv, "--csv", (".csv",))
    pdf = None if pdf is None else output_path(Path(pdf, "figure.pdf"), "--pdf", (".pdf",)).parent
    with figures.styled():
        with warnings.catch_warnings(record=True) as caught:  # a reader of the page must see them too
            warnings.simplefilter("always", OkuloWarning)
            found = groups.grouped(records.find(runs))
            own = [numbers.of_group(group, episodes) for group in found]
            result = {"okulo": __version__, "episodes": episodes, "groups": own}
            result["suites"] = suites.of_groups(own)
            plotter = figures.Plotter(own)
            drawn = _drawn(result, found, plotter) if out or pdf else {}
        notes = {str(x.message): x.category for x in caught}
        result["notes"] = [note for note, kind in notes.items() if issubclass(kind, OkuloWarning)]
        for note, kind in notes.items():
            warnings.warn(note, kind, stacklevel=2)
        if out:
            write_durably(out, page.render(result, drawn, plotter).encode(errors="replace"))
        for name, figure in _named(result, drawn) if pdf else ():
            write_durably(Path(str(pdf), f"{name}.pdf"), figures.saved(figure, "pdf"))
    if csv:
        write_table(csv, table.rows(result))
    return result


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
