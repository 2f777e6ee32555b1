"""Settings of a report."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from okulo.core.settings.base import Settings, setting
from okulo.core.settings.values import AnyCase, Count

# A pt is TeX's, so that what \the\textwidth prints can be given as it is.
_PER_INCH = {"": 1, "in": 1, "cm": 2.54, "mm": 25.4, "pt": 72.27}
_NARROWEST = 1.5
_WIDEST = 30


def _parse_inches(value: Any) -> float:
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(in|cm|mm|pt|)", str(value).strip().lower())
    if not match:
        raise ValueError("must be a length, such as 5.5, 5.5in, 14cm or 397pt")
    if not _NARROWEST <= (inches := float(match[1]) / _PER_INCH[match[2]]) <= _WIDEST:
        raise ValueError(f"must be from {_NARROWEST} to {_WIDEST} inches (other units are cm, mm and pt)")
    return inches


class ReportSettings(Settings):
    """What is compared"""

    episodes: Count = setting(
        0, "fresh episodes for each last checkpoint; 0 takes its last evaluation instead", ge=0, le=10**6
    )
    metric: str = setting("", "in place of the score: success_rate, info/KEY, or any column of metrics.jsonl")
    best: Annotated[Literal["auto", "highest", "lowest"], AnyCase] = setting(
        "auto", "which value of --metric is the best: highest or lowest; auto: the lowest only for a loss"
    )


class FigureSettings(Settings):
    """With --figure"""

    width: Annotated[float, BeforeValidator(_parse_inches)] = setting(
        6.75, "in inches, or with a unit: 5.5in, 14cm, 397pt"
    )
    columns: Count = setting(0, "panels side by side; 0: as many as suit the width", ge=0, le=100)
    xlabel: str = setting("environment steps", "the text under the panels", max_length=200)
    ylabel: str = setting("auto", "the text beside the panels; auto: the metric in words", max_length=200)
