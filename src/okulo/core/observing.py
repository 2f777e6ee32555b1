"""Do to a user's raw observations what `Envs` did in training: shrink a screen, and stack frames."""

from typing import Any

import numpy as np

from okulo.core import images
from okulo.core.errors import UsageError
from okulo.core.spaces import MASK, Normalizer, Observations, Part, Spaces


def read(
    spaces: Spaces, observation: Any, action_mask: Any = None, normalizer: Normalizer | None = None
) -> tuple[Observations, bool]:
    """A batch of frames, or of whole stacks if those were given; and whether `observation` was a batch."""
    batch = {}
    sizes = set()
    for name, part in spaces.parts.items():
        if part.kind != "mask":
            batch[name], is_batch = _rows(name, part, _picked(name, part, observation), normalizer)
            sizes.add(len(batch[name]) if is_batch else None)
    if len(sizes) > 1:
        raise UsageError("The parts of a batch of observations must all have the same number of rows.")
    if spaces.is_masked:
        batch[MASK] = _masks(spaces, observation, action_mask, *sizes)
    elif action_mask is not None:
        raise UsageError("This policy trained without --action-mask, so it takes no action_mask.")
    return batch, sizes != {None}


def stacked(spaces: Spaces, frames: Observations, older: Observations, first: np.ndarray) -> Observations:
    stacks = dict(frames)
    for name, part in spaces.parts.items():
        if frames[name].shape[1:] != part.stacked_shape:
            newest = frames[name][:, None]
            stacks[name] = newest.repeat(part.stack, 1)
            if not first.all():
                stacks[name][~first, :-1] = older[name][~first, 1:]
    return stacks


def _picked(name: str, part: Part, observation: Any) -> np.ndarray:
    try:
        return part.pick(observation)
    except (KeyError, IndexError, TypeError):
        raise UsageError(f"The observation has no part {name!r}.") from None
    except ValueError:
        raise UsageError(f"The {name} is not an array. Did you pass reset's info along with it?") from None


def _rows(name: str, part: Part, array: np.ndarray, normalizer: Normalizer | None) -> tuple[np.ndarray, bool]:
    """An array in the shape of one whole stack is taken as that, and not as a batch of frames."""
    shapes = (part.shape, part.stacked_shape)
    is_batch = array.shape not in shapes and array.shape[1:] in shapes and array.size > 0
    if array.shape in shapes or is_batch:
        rows = array if is_batch else array[None]
        rows = normalizer.apply(rows) if normalizer else rows
    elif part.from_screen and array.ndim in (3, 4) and array.shape[-1] == 3 and array.size:
        is_batch = array.ndim == 4
        screens = part.cast(array if is_batch else array[None], f"The {name}")
        screens = images.to_grey(screens) if len(part.shape) == 2 else screens
        rows = np.stack([images.resize(screen, *part.shape[:2]) for screen in screens])
    else:
        raise UsageError(f"Expected one {name} of shape {part.shape}, or a batch of them; got {array.shape}.")
    if problem := part.problem_with(rows):
        raise UsageError(f"Cannot act on {problem[1]} in {name}.")
    return part.cast(rows, f"The {name}"), is_batch


def _masks(spaces: Spaces, observation: Any, given: Any, count: int | None) -> np.ndarray:
    if given is None:
        if not (isinstance(observation, dict) and MASK in observation):
            raise UsageError('This policy trained with masks. Pass action_mask=info["action_mask"].')
        given = observation[MASK]
    if count is not None and (np.ndim(given) != 2 or len(given) != count):
        raise UsageError(f"A batch of {count} observations needs an action mask with a row for each.")
    return np.stack([spaces.actions.checked_mask(row) for row in ([given] if count is None else given)])
