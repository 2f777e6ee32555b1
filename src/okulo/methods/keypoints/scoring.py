"""Score keypoints against the true centres of objects. Nothing here ever reaches training."""

import math
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.optimize import linear_sum_assignment

from okulo.core import images, seeding
from okulo.core.errors import UsageError
from okulo.envs import bars
from okulo.methods.keypoints.model import Vision

MOST_BYTES = 2 * 10**9
_SIDE = 84  # distances are in the pixels of a frame shrunk or grown to this longer side
_HIT = 6
_BESIDE = 3
_FORMAT = "`frames` as bytes [N, H, W, 3] and `centres` as (y, x) [N, M, 2], padded with NaN"


class Labels(NamedTuple):
    frames: np.ndarray
    centres: np.ndarray


def read_labels(path: Path) -> Labels:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MOST_BYTES:
                raise ValueError(f"it unpacks to more than {MOST_BYTES / 1e9:g} GB")
        with np.load(path) as arrays:
            keys = {key.lower().replace("centers", "centres"): key for key in arrays}
            if missing := {"frames", "centres"} - keys.keys():
                raise ValueError(f"it has no {min(missing)}")
            frames = arrays[keys["frames"]]
            centres = arrays[keys["centres"]].astype(np.float64)
    except (OSError, ValueError, TypeError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(
            f"Cannot read the labels {path}: {cause}. They must be an .npz of {_FORMAT}."
        ) from None
    frames = frames[..., None] if frames.ndim == 3 else frames
    is_frames = frames.dtype == np.uint8 and frames.ndim == 4 and frames.shape[3] in (1, 3) and frames.size
    if not is_frames or centres.ndim != 3 or centres.shape[::2] != (len(frames), 2):
        found = f"{frames.dtype} {list(frames.shape)} and {list(centres.shape)}"
        raise UsageError(f"The labels {path} must hold {_FORMAT}; they have {found}.")
    known = centres[~np.isnan(centres).any(2)]
    if not len(known):
        raise UsageError(f"The labels {path} mark no object.")
    sides = np.array(frames.shape[1:3])
    if (np.abs(known - sides / 2) > 0.6 * sides).any() or np.abs(known).max() <= 1:
        raise UsageError(
            f"The labels {path} have centres outside their frames, or all within 1. Give pixels."
        )
    return Labels(frames, centres)


def hits(points: np.ndarray, centres: np.ndarray, radius: float) -> np.ndarray:
    """[N]: the pairs within `radius`, once all are matched one to one by least total distance."""
    counts = []
    for found, true in zip(points, centres, strict=True):
        distances = np.linalg.norm(true[~np.isnan(true).any(1), None] - found, axis=2)
        counts.append((distances[linear_sum_assignment(distances)] <= radius).sum())
    return np.array(counts)


def best_fixed_points(labels: Labels, count: int, radius: float) -> np.ndarray:
    """[count, 2]: points that never move, each placed where it adds the most hits on these very labels."""
    axes = (np.arange(0, side, radius / _HIT) for side in labels.frames.shape[1:3])
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, 2).astype(np.float32)
    centres = labels.centres.astype(np.float32)
    chosen = []
    gains = np.zeros(len(grid), int)

    def reached(frame: np.ndarray) -> np.ndarray:
        y, x = (grid[:, axis] - frame[:, axis, None] for axis in range(2))
        return (y * y + x * x <= radius**2).any(0)

    for frame in centres:
        gains += reached(frame)
    for _ in range(count):
        chosen.append(grid[gains.argmax()])
        distances = np.nan_to_num(np.linalg.norm(centres - chosen[-1], axis=2), nan=math.inf)
        for index in np.flatnonzero(distances.min(1) <= radius):
            gains -= reached(centres[index])
            centres[index, distances[index].argmin()] = np.nan
            gains += reached(centres[index])
    return np.array(chosen)


def score(vision: Vision, labels: Labels, bar_kind: str, seed: int) -> tuple[np.ndarray, dict[str, float]]:
    """The recall of each frame that has objects, and the figures pooled over all frames."""
    frames = labels.frames
    (count, height, width, channels) = labels.frames.shape
    pixel = max(height, width) / _SIDE
    rng = seeding.stream(seed, "labels")
    covered = bars.cover(rng.random((count, 2)), bar_kind, height, width)
    colour = bars.COLOUR if channels == 3 else images.to_grey(bars.COLOUR)
    points = vision.locate(np.where(covered[..., None], colour.astype(np.uint8), frames))
    objects = (~np.isnan(labels.centres).any(2)).sum(1)
    rivals = {
        "random_points": rng.random(points.shape) * (height, width) - 0.5,
        "fixed_points": [best_fixed_points(labels, vision.keypoints, _HIT * pixel)] * count,
    }
    found = hits(points, labels.centres, _HIT * pixel)
    figures = {"recall": found.sum() / objects.sum(), "precision": found.mean() / vision.keypoints}
    for name, rival in rivals.items():
        figures[f"{name}/recall"] = hits(np.array(rival), labels.centres, _HIT * pixel).sum() / objects.sum()
    if bar_kind != "none":
        rows, columns = np.moveaxis(np.rint(points).clip(0, (height - 1, width - 1)).astype(int), 2, 0)
        beside = ndimage.maximum_filter(covered, 2 * round(_BESIDE * pixel) + 1, axes=(1, 2))
        for name, mask in [("on_bars", covered), ("beside_bars", beside)]:
            figures[name] = mask[np.arange(count)[:, None], rows, columns].mean()
            figures[f"random_points/{name}"] = mask.mean()
    return found[objects > 0] / objects[objects > 0], {name: float(x) for name, x in figures.items()}
