"""The final scores as a LaTeX table, with a row for each env and a column for each group."""

import math
import re
import statistics

from okulo.core.errors import UsageError, warn
from okulo.reporting import captions, estimates
from okulo.reporting.captions import FOOTNOTES, Comparison
from okulo.reporting.figures import name_of, printable
from okulo.reporting.labels import Order
from okulo.reporting.suites import Numbers

_MOST_COLUMNS = 5  # more would not fit on a page
_MOST_IN_ONE_LINE = 2  # with more groups, an interval goes under its mean
_HEADING = 14
_TITLE = 26
_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi"
_GREEK += " - pi rho varsigma sigma tau upsilon phi chi psi omega"
_CAPITALS = {"gamma", "delta", "theta", "lambda", "xi", "pi", "sigma", "upsilon", "phi", "psi", "omega"}
_LAST_LATIN = "\u017f"
_PUNCTUATION = "\u2013\u2014\u2018\u2019\u201c\u201d\u2026"
_ESCAPES = {
    **{x: f"\\{x}" for x in "#$%&_{}"},
    **{x: f"{{{x}}}" for x in "[]*"},  # after a line break, these would be read as its options
    # pdfLaTeX stops at a Greek letter, and the names of settings often are one.
    **{chr(code): f"$\\{x}$" for code, x in enumerate(_GREEK.split(), 0x3B1) if x != "-"},
    **{chr(code): f"$\\{x.title()}$" for code, x in enumerate(_GREEK.split(), 0x391) if x in _CAPITALS},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "`": r"\textasciigrave{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
}


def escaped(text: str) -> str:
    return re.sub("-(?=-)", "-{}", printable(text).translate(str.maketrans(_ESCAPES)))


def latex_table(numbers: Numbers, order: Order, name: str) -> str:
    groups = [group for group in numbers["groups"] if group["score"]]
    if not groups:
        raise UsageError("No run has a final score yet, so --latex has nothing to show.")
    rows = captions.comparisons(groups, order, lambda group: group["figure"])
    labels = [label for label in order.labels if any(group["label"] == label for group in groups)]
    shows_seeds = len({len(group["scores"]) for group in groups}) > 1
    cells = [(_title(row, rows), _cells(row, shows_seeds)) for row in rows]
    size = math.ceil(len(labels) / math.ceil(len(labels) / _MOST_COLUMNS))
    blocks = [_tabular(cells, labels[start : start + size]) for start in range(0, len(labels), size)]
    lines = [
        rf"% Made by okulo {numbers['okulo']}. It needs \usepackage{{booktabs}}.",
        r"\begin{table}[tbp]",
        r"\centering",
        rf"\caption{{{_caption(rows, numbers['episodes'], shows_seeds)}}}",
        rf"\label{{tab:{re.sub('[^A-Za-z0-9]+', '-', name)}}}",
        r"\smallskip\small",
        "\n\\par\\medskip\n".join(blocks),
        r"\end{table}",
    ]
    text = "\n".join(lines) + "\n"
    if unknown := " ".join(sorted({x for x in text if x > _LAST_LATIN and x not in _PUNCTUATION})):
        warn(f"The table has {unknown}, which pdfLaTeX may refuse. Choose other --labels, or use LuaLaTeX.")
    return text


def _title(row: Comparison, rows: list[Comparison]) -> str:
    is_mixed = len({x.figure for x in rows}) > 1
    return f"{row.title} ({name_of(row.figure)})" if is_mixed else row.title


def _marks(group: Numbers) -> list[str]:
    own = group | {"unfinished": not group["finished"]}
    return [mark for mark in FOOTNOTES if own[mark]]


def _cells(row: Comparison, shows_seeds: bool) -> dict[str, tuple[str, str]]:
    """Each group's mean and interval. Means that print as the best does are all bold."""
    means = [group["score"]["value"] for group in row.groups]
    typical = statistics.median_low([abs(x) for x in means if x] or [1])
    decimals = max(0, 2 - math.floor(math.log10(typical)))
    best = _number((min if row.groups[0]["lower_is_better"] else max)(means), decimals)
    cells = {}
    for group in row.groups:
        score = group["score"]
        mean = _number(score["value"], decimals)
        mean = rf"{{\boldmath${mean}$}}" if mean == best and len(means) > 1 else f"${mean}$"
        if signs := "".join(FOOTNOTES[mark].latex for mark in _marks(group)):
            mean += f"$^{{{signs}}}$"
        ends = [_number(score[end], decimals) for end in ("low", "high") if score[end] is not None]
        spread = [f"$[{', '.join(ends)}]$"] * bool(ends) + [f"({len(group['scores'])})"] * shows_seeds
        cells[group["label"]] = mean, rf"{{\scriptsize {' '.join(spread)}}}" if spread else ""
    return cells


def _number(value: float, decimals: int) -> str:
    if value and (abs(value) >= 1e7 or decimals > 6):
        digits, _, power = f"{value:.2e}".partition("e")
        return rf"{digits}{{\cdot}}10^{{{int(power)}}}"
    return f"{value:z.{min(decimals, 6)}f}"


def _tabular(rows: list[tuple[str, dict[str, tuple[str, str]]]], labels: list[str]) -> str:
    is_stacked = len(labels) > _MOST_IN_ONE_LINE
    body = []
    for title, cells in rows:
        if not cells.keys() & set(labels):
            continue
        pairs = [cells.get(label, ("--", "")) for label in labels]
        means, spreads = zip(*pairs, strict=True)
        first = _lines(title, _TITLE, "l")
        if is_stacked and any(spreads):
            body += [_row(first, *means) + "[-2pt]", _row("", *spreads) + "[2pt]"]
        else:
            body.append(_row(first, *(" ".join(pair).strip() for pair in pairs)))
    heading = _row("Environment", *(_lines(x, _HEADING if is_stacked else _TITLE, "c") for x in labels))
    start = rf"\begin{{tabular}}{{l{'c' * len(labels)}}}"
    return "\n".join([start, r"\toprule", heading, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"])


def _row(*cells: str) -> str:
    return " & ".join(cells) + r" \\"


def _lines(text: str, length: int, align: str) -> str:
    """A long name takes several lines, since a cell does not wrap by itself."""
    lines = [""]
    for word in re.split("(?<= )", text):
        for piece in captions.PLACES_TO_BREAK.split(word) if len(word.rstrip()) > length else [word]:
            if lines[-1] and len((lines[-1] + piece).rstrip()) > length:
                lines.append("")
            lines[-1] += piece
    joined = r"\\".join(escaped(line.strip()) for line in lines)
    return rf"\begin{{tabular}}[b]{{@{{}}{align}@{{}}}}{joined}\end{{tabular}}" if lines[1:] else joined


def _caption(rows: list[Comparison], episodes: int, shows_seeds: bool) -> str:
    groups = [group for row in rows for group in row.groups]
    counts = [len(group["scores"]) for group in groups]
    names = dict.fromkeys(name_of(row.figure) for row in rows)
    sources = dict.fromkeys(_source(row.figure, episodes) for row in rows)
    ends = {"lowest" if row.groups[0]["lower_is_better"] else "highest" for row in rows if row.groups[1:]}
    has_interval = [count >= estimates.FEWEST_SEEDS for count in counts]
    sentences = [
        f"Final {' or '.join(names)}, {captions.over_seeds(counts)}"
        + " (their number is in parentheses)" * shows_seeds
        + f", with the {captions.INTERVAL} in brackets" * any(has_interval)
        + ".",
        f"An interval needs {estimates.FEWEST_SEEDS} seeds." * (not all(has_interval)),
        f"Each run counts with {' or '.join(sources)}.",
        f"The {'best' if len(ends) > 1 else min(ends)} value in each row is bold." if ends else "",
        captions.terms(groups),
    ]
    used = {mark for group in groups for mark in _marks(group)}
    notes = [f"$^{{{x.latex}}}${x.words}." for mark, x in FOOTNOTES.items() if mark in used]
    return "\n  ".join([*map(escaped, filter(None, sentences)), *notes])


def _source(figure: str, episodes: int) -> str:
    if episodes:
        return f"its last checkpoint on {episodes} fresh episode{'s' * (episodes > 1)}"
    return (
        "its last evaluation" if figure.startswith("eval/") else "its mean over the last tenth of its steps"
    )
