"""A report as one HTML file, with no script and nothing to fetch."""

import base64
import io
from collections.abc import Mapping
from importlib import resources
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from okulo.core.picture import Picture
from okulo.reporting import estimates, figures
from okulo.reporting.groups import shown
from okulo.reporting.suites import MARKS, Numbers


def render(numbers: Numbers, drawn: Mapping[str, Any], plotter: figures.Plotter) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"source": _source, "number": _number, "shown": shown, "words": figures.name_of}
    environment.filters["colour"] = plotter.colour
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.render(**numbers, drawn=drawn, method=estimates, marks=MARKS)


def _source(picture: Picture) -> str:
    image = picture.image
    kind, data = (
        ("svg+xml", figures.saved(image, "svg")) if isinstance(image, Figure) else ("png", _png(image))
    )
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def _png(pixels: np.ndarray) -> bytes:
    """Encoded here, so that nothing but pixels gets from a stranger's run into the page."""
    Image.fromarray(pixels).save(file := io.BytesIO(), format="png")
    return file.getvalue()


def _number(value: float | None) -> str:
    if value is None:
        return "\N{EN DASH}"
    text = (
        f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value + 0.0:.{4 if abs(value) >= 100 else 3}g}"
    )
    return text.replace("-", "\N{MINUS SIGN}")
