"""Keypoints as the peaks of an error map. Nothing here is learned.

A predictor errs most at an object's rim and just beyond it, so plain peaks mark a wide object at both ends,
and a crowd as one. Centring weighs the map by how much each pixel stands out, and takes whole shapes.
"""

import numpy as np
from scipy import ndimage

_APART = 5 / 84  # of the frame's side: the least distance between two peaks
_REACH = 1 / 3  # a shape that reaches further from its peak is no object
_FULL_CONTRAST = 100  # of 255; more than this does not count
_RIM = 0.45  # of a peak's height: where its shape ends
_HINT = (
    0.2  # the power of the error in a shape: it parts an object from scenery, yet is low inside a wide one
)
_BLUR = 0.7
_SIDES = ndimage.generate_binary_structure(2, 1)


def standing_out(frames: np.ndarray) -> np.ndarray:
    """[N, H, W]: how far a pixel is from the median of its row or of its column, whichever is nearer.

    Whatever spans the frame, such as a horizon or a bar, does not stand out.
    """
    planes = np.moveaxis(frames, 3, 1).astype(np.int32, order="C")  # which sorts fastest
    distances = []
    for axis in (2, 3):
        median = np.sort(planes, axis).take([planes.shape[axis] // 2], axis)
        distances.append(np.abs(planes - median).max(1))
    return np.minimum(np.minimum(*distances), _FULL_CONTRAST).astype(np.float32)


def find_peaks(errors: np.ndarray, count: int, frames: np.ndarray | None = None) -> np.ndarray:
    """The points [N, count, 2] of maps [N, H, W], strongest first. Given their frames, they are centred.

    If a map has fewer peaks, they repeat. If it has none, they stand at the centre.
    """
    blur = (0, _BLUR, _BLUR)
    if frames is None:
        strengths = ndimage.gaussian_filter(errors, blur)
        shapes = [None] * len(errors)
    else:
        contrast = standing_out(frames)
        strengths = ndimage.gaussian_filter(errors * contrast, blur) * (contrast > 0)
        shapes = ndimage.gaussian_filter(errors**_HINT * contrast, blur)
    pixels = np.array(
        [_pick(strength, shape, count) for strength, shape in zip(strengths, shapes, strict=True)]
    )
    return ((2 * pixels + 1) / errors.shape[1:] - 1).astype(np.float32)


def _pick(strength: np.ndarray, shapes: np.ndarray | None, count: int) -> np.ndarray:
    """Take the highest peak, wipe it out with its shape and surroundings, and so on."""
    height, width = strength.shape
    apart = _APART * max(height, width)
    reach = round(_REACH * max(height, width))
    every_row, every_column = np.ogrid[:height, :width]
    found: list[tuple[float, float]] = []
    while len(found) < count:
        row, column = divmod(int(strength.argmax()), width)
        if strength[row, column] <= 0:
            break
        y = float(row)
        x = float(column)
        strength[row, column] = 0
        if shapes is not None:
            for span in (reach // 3, reach):  # most shapes are small, and quicker found in a small window
                top = max(0, row - span)
                left = max(0, column - span)
                window = np.s_[top : row + span + 1, left : column + span + 1]
                labels, _ = ndimage.label(shapes[window] >= _RIM * shapes[row, column], _SIDES)
                shape = labels == labels[row - top, column - left]
                rows, columns = (own.tolist() for own in shape.nonzero())
                down = row - top
                across = column - left
                if max(down - rows[0], rows[-1] - down, across - min(columns), max(columns) - across) < span:
                    y, x = (sum(own) + start * len(own) for own, start in ((rows, top), (columns, left)))
                    y = y / len(rows)
                    x = x / len(rows)
                    break
            strength[window][_grown(shape)] = 0  # with its rim, which would be the next peak
        band = slice(max(0, int(y - apart)), int(y + apart) + 1)
        strength[band][(every_row[band] - y) ** 2 + (every_column - x) ** 2 <= apart**2] = 0
        found.append((y, x))
    return np.resize(found or [((height - 1) / 2, (width - 1) / 2)], (count, 2))


def _grown(mask: np.ndarray) -> np.ndarray:
    """By a pixel all round. SciPy's dilation takes several times as long."""
    rows, columns = mask.shape
    flat = np.zeros((rows + 2, columns + 1), bool)  # flat, because NumPy is slow along short rows
    flat[1:-1, :-1] = mask
    grown = flat.ravel()
    for shift in (1, columns + 1):
        before = grown.copy()
        grown[shift:] |= before[:-shift]
        grown[:-shift] |= before[shift:]
    return flat[1:-1, :-1]
