"""The grid worlds' tiles, drawn from polygons at any size."""

import functools
import math

import numpy as np
from PIL import Image, ImageDraw, ImageFont

Points = list[tuple[float, float]]

_CANVAS = 192  # shapes are given on a square of 16, whose rim is left to the agent's frame
_UNIT = _CANVAS / 16
_WHITE = "#ffffff"
_BLACK = "#000000"


def _round(x: float, y: float, radius: float, corners: int = 40, inner: float | None = None) -> Points:
    """A disc, or given an `inner` radius, a star."""
    radii = [radius, inner or radius] * (corners // 2)
    angles = [math.tau * corner / corners for corner in range(corners)]
    return [
        (x + r * math.sin(angle), y - r * math.cos(angle)) for r, angle in zip(radii, angles, strict=True)
    ]


def _box(left: float, top: float, right: float, bottom: float) -> Points:
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


ICONS: dict[str, list[tuple[str, Points]]] = {
    "gem": [
        ("#1f8fe8", [(5, 3), (11, 3), (14, 6.5), (8, 14), (2, 6.5)]),
        ("#9fd8ff", [(5, 3), (11, 3), (14, 6.5), (2, 6.5)]),
        ("#55b4f5", [(8, 3), (10.5, 6.5), (8, 14), (5.5, 6.5)]),
    ],
    "door": [
        ("#7a4a21", _round(8, 6, 4)),
        ("#7a4a21", _box(4, 6, 12, 14)),
        ("#ffd966", _round(10.2, 9.3, 0.8)),
    ],
    "key": [
        ("#e8b000", _round(5, 8, 3.2)),
        (_WHITE, _round(4.6, 8, 1.2)),
        ("#e8b000", [(7, 7), (14, 7), (14, 11.5), (12.5, 11.5), (12.5, 9), (11.5, 9), (11.5, 11), (10, 11)]),
        ("#e8b000", _box(7, 7, 11, 9)),
    ],
    "lava": [
        ("#e22b14", [(2, 14), (2, 8), (4, 4), (6, 7.5), (8, 2), (10, 7.5), (12, 4), (14, 8), (14, 14)]),
        ("#ff9d1c", [(4.5, 14), (4.5, 11), (6, 9), (7, 10.5), (8, 7.5), (9, 10.5), (10, 9), (11.5, 11), (11.5, 14)]),  # noqa: E501
    ],
    "apple": [
        ("#46b02f", _round(6.6, 9.3, 4.2)),
        ("#46b02f", _round(9.4, 9.3, 4.2)),
        ("#5a3a1a", [(7.4, 6), (8.2, 2), (9.4, 2.3), (8.6, 6)]),
    ],
    "star": [("#9b3fd6", _round(8, 8.5, 6.3, 10, inner=2.8))],
    "tree": [("#5a3a1a", _box(7, 11, 9, 14)), ("#0b5d36", [(8, 2), (13.5, 11.5), (2.5, 11.5)])],
    "moon": [("#23307d", _round(8, 8, 5.8)), (_WHITE, _round(10.6, 6.4, 4.4))],
    "heart": [
        ("#ff6fae", _round(5.3, 6.2, 3.1)),
        ("#ff6fae", _round(10.7, 6.2, 3.1)),
        ("#ff6fae", [(2.7, 7.9), (8, 5.5), (13.3, 7.9), (8, 13.8)]),
    ],
    "flag": [("#444444", _box(3, 2, 4.5, 14)), ("#ff7a00", [(4.5, 2), (14, 5.5), (4.5, 9)])],
    "drop": [("#10c5b5", _round(8, 10, 4)), ("#10c5b5", [(8, 2), (11.5, 8), (4.5, 8)])],
    "ring": [("#808890", _round(8, 8, 5.8)), (_WHITE, _round(8, 8, 3))],
}  # fmt: skip


@functools.lru_cache(16)
def tiles(names: tuple[str, ...], side: int) -> np.ndarray:
    """[2 (names + 1), side, side, 3]: each name and an empty cell, then the same under the agent.

    The agent is a hollow frame, so that what it stands on shows. A name without an icon is written out.
    """
    plain = [_draw(name, index) for index, name in enumerate((*names, ""))]
    framed = [image.copy() for image in plain]
    for image in framed:
        ImageDraw.Draw(image).rectangle((0, 0, _CANVAS - 1, _CANVAS - 1), outline=_BLACK, width=int(_UNIT))
    return np.stack([np.array(image.resize((side, side), Image.Resampling.BOX)) for image in plain + framed])


def _draw(name: str, index: int) -> Image.Image:
    image = Image.new("RGB", (_CANVAS, _CANVAS), _WHITE)
    pen = ImageDraw.Draw(image)
    for colour, points in ICONS.get(name, ()):
        pen.polygon([(x * _UNIT, y * _UNIT) for x, y in points], fill=colour)
    if name not in ICONS:
        colour = list(ICONS.values())[index % len(ICONS)][-1][0]
        font = ImageFont.load_default(11 * _UNIT)
        colour = "#444444" if colour == _WHITE else colour
        pen.text((_CANVAS / 2, _CANVAS / 2), name, colour, font, "mm", stroke_width=3)
    return image
