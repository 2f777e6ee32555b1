"""Operations on byte images, shared by the envs that make frames and the policies that accept them."""

import functools
import math
from typing import Any

import numpy as np

LUMA = np.array([0.2989, 0.587, 0.114])
_LARGEST_PRODUCT = 1 << 18  # multiplications


def to_grey(image: np.ndarray) -> np.ndarray:
    """[..., 3] -> [...], with the weights of ALE's own grey palette."""
    return np.rint(image @ LUMA).astype(np.uint8)


def to_colour(image: np.ndarray) -> np.ndarray:
    """[..., 1] or [..., 3] -> [..., 3]"""
    return image.repeat(3 // image.shape[-1], axis=-1)


def rendered(frame: Any) -> np.ndarray:
    """What an env's `render` gave, as RGB bytes. Some give floats from 0 to 1, or an alpha channel."""
    image = np.asarray(frame)
    if image.ndim not in (2, 3):
        raise ValueError(f"render must return one RGB picture; it returned {type(frame).__name__}")
    if image.dtype.kind in "fb" and image.max() <= 1:
        image = np.rint(image * 255)
    return to_colour(np.atleast_3d(image)[..., :3].astype(np.uint8))


def fitted(height: int, width: int, side: int) -> tuple[int, int]:
    """The size of the same proportions whose longer side is at most `side`. 0 sets no limit."""
    scale = min(1.0, side / max(height, width)) if side else 1.0
    return max(1, round(height * scale)), max(1, round(width * scale))


def resize(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resize [H, W] or [H, W, C] by averaging over the area that each new pixel covers."""
    if image.shape[:2] == (height, width):
        return image
    if image.ndim == 3:
        return np.stack([resize(plane, height, width) for plane in np.moveaxis(image, -1, 0)], axis=-1)
    down = area_weights(image.shape[0], height)
    across = area_weights(image.shape[1], width)
    rows = _product(down, image.reshape(-1, down.shape[1], image.shape[1]).astype(np.float32))
    resized = _product(rows.reshape(len(rows), -1, across.shape[1]), across.T)
    return np.rint(resized).astype(np.uint8).reshape(height, width)


def _product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """left @ right, in pieces so small that OpenBLAS starts no threads. On a busy machine those crawl."""
    count = left.shape[-2]
    if count <= (at_once := max(2, _LARGEST_PRODUCT // math.prod(right.shape[-2:]))):
        return left @ right
    return np.concatenate([left[..., x : x + at_once, :] @ right for x in range(0, count, at_once)], axis=-2)


@functools.cache
def area_weights(old: int, new: int) -> np.ndarray:
    """Each old pixel's share of each new one, for one period of the pattern."""
    periods = math.gcd(old, new)
    old = old // periods
    new = new // periods
    edges = np.linspace(0, old, new + 1)[:, None]
    starts = np.arange(old)
    overlap = np.minimum(edges[1:], starts + 1) - np.maximum(edges[:-1], starts)
    return (overlap.clip(min=0) * new / old).astype(np.float32)
