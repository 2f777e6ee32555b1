"""Check an augmentation against the env, before anything is built."""

from typing import get_args

from okulo.core.errors import UsageError
from okulo.core.spaces import Part, Spaces
from okulo.methods.drac.settings import AugmentationName, AugmentationSettings


def augmentations_for(part: Part) -> list[str]:
    """Those that change it."""
    if part.kind != "image":
        return []
    return [name for name in get_args(AugmentationName) if name != "grayscale" or part.plane_shape[2] == 3]


def check(settings: AugmentationSettings, spaces: Spaces) -> None:
    name = settings.augmentation
    if name != "none" and not spaces.has_images:
        raise UsageError(f"--augmentation {name} needs images, and this env observes none. Use ppo.")
    if name == "grayscale" and not any(name in augmentations_for(part) for part in spaces.parts.values()):
        raise UsageError("--augmentation grayscale needs RGB images, and this env observes none.")
