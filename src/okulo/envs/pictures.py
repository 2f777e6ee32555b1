"""The one image of an observation, for the methods that see nothing else. `viewer` names them in errors."""

import math

import numpy as np

from okulo.core.errors import UsageError, warn
from okulo.core.spaces import Part, Spaces

_MOST_PLANES = 24


def has_bit_planes(part: Part) -> bool:
    """Whether it is a grid with a plane of 0 and 1 for each kind of object, and no grey or RGB picture."""
    is_bits = part.scale == 1 and np.dtype(part.dtype).kind in "biu" and len(part.shape) == 3
    return is_bits and part.plane_shape[2] not in (1, 3) and part.plane_shape[2] <= _MOST_PLANES


def camera_of(spaces: Spaces, viewer: str = "A vision", takes_planes: bool = False) -> tuple[str, Part]:
    found = [(name, part) for name, part in spaces.parts.items() if part.kind == "image"]
    if not found:
        raise UsageError(
            f"{viewer} needs images, and this env has {spaces}. Gymnasium's AddRenderObservation adds some."
        )
    if len(found) > 1:
        raise UsageError(
            f"{viewer} needs one image, and this env has {len(found)}. Drop the rest with a wrapper."
        )
    name, part = found[0]
    if takes_planes and has_bit_planes(part):
        return name, part
    if part.channels_last and part.shape[-1] not in (1, 3, 4):
        raise UsageError(f"{viewer} needs grey or RGB images, and this env's have {part.shape[-1]} channels.")
    planes = math.prod(part.shape) // math.prod(shape_of(part))
    if planes > 1 and (len(part.shape) > 3 or not part.channels_last):
        warn(f"{viewer} sees only the last picture of this env's {list(part.shape)}. Use --frame-stack.")
    return name, part


def of(part: Part, batch: np.ndarray, viewer: str = "A vision") -> np.ndarray:
    """`part.pictures`, unless that would clip them."""
    if batch.dtype != np.uint8 and not 0 <= batch.min() <= batch.max() <= part.scale:
        raise UsageError(
            f"{viewer} needs pixels from 0 to {part.scale:g}, and this env's span {batch.min():g} to "
            f"{batch.max():g}. Give it a Box from 0 to its brightest value."
        )
    return part.pictures(batch)


def shape_of(part: Part) -> tuple[int, ...]:
    return part.pictures(np.zeros((1, *part.stacked_shape), part.dtype)).shape[1:]
