"""Put pictures, [H, W, 3] bytes, together."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

_GAP = 4
_CAPTION = 18


def joined(pictures: Sequence[np.ndarray], axis: int) -> np.ndarray:
    """One below (0) or beside (1) the other, with gaps."""
    across = max(picture.shape[1 - axis] for picture in pictures)
    padded = []
    for index, picture in enumerate(pictures):
        margins = [(0, across - picture.shape[1 - axis])] * 2 + [(0, 0)]
        margins[axis] = (_GAP * bool(index), 0)
        padded.append(np.pad(picture, margins, constant_values=255))
    return np.concatenate(padded, axis)


def captioned(picture: np.ndarray, text: str) -> np.ndarray:
    strip = Image.new("RGB", (picture.shape[1], _CAPTION), "white")
    ImageDraw.Draw(strip).text((2, 1), " ".join(text.split()), "black", font_size=13)
    return np.concatenate([np.asarray(strip), picture])
