"""A report as one HTML file, with no script and nothing to fetch."""

import base64
from collections.abc import Mapping
from importlib import resources
from typing import Any

import jinja2
from matplotlib.figure import Figure

from okulo.reporting import estimates, figures
from okulo.reporting.groups import shown
from okulo.reporting.pictures import Picture
from okulo.reporting.suites import MARKS, Numbers


def render(numbers: Numbers, drawn: Mapping[str, Any], painter: figures.Painter) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"source": _source, "number": _number, "shown": shown, "words": figures.name_of}
    environment.filters["colour"] = painter.colour
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.render(**numbers, drawn=drawn, method=estimates, marks=MARKS)


def _source(picture: Picture) -> str:
    image = picture.image
    kind, data = ("svg+xml", figures.saved(image, "svg")) if isinstance(image, Figure) else ("png", image)
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def _number(value: float | None) -> str:
    if value is None:
        return "\N{EN DASH}"
    text = (
        f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value + 0.0:.{4 if abs(value) >= 100 else 3}g}"
    )
    return text.replace("-", "\N{MINUS SIGN}")
