"""Show what the augmentations do to an env's frames."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from okulo.config.run_config import Config
from okulo.core import Envs, images, layout, media
from okulo.core.picture import Picture
from okulo.methods.drac.augmentations import Augmenter
from okulo.methods.drac.checks import augmentations_for
from okulo.methods.drac.settings import AugmentationSettings

_EXAMPLES = 6
_SHOWN_SIDE = 128


def of_new_run(settings: AugmentationSettings, envs: Envs) -> Iterator[tuple[str, np.ndarray]]:
    if settings.augmentation == "none":
        return
    name, part = next((name, x) for name, x in envs.spaces.parts.items() if x.kind == "image")
    augmenter = Augmenter(part)
    clean = torch.from_numpy(np.resize(envs.observation[name], (_EXAMPLES, *part.stacked_shape)))
    rng = np.random.default_rng(0)
    strips = []
    for kind in ("none", *augmentations_for(part)):
        shown = clean if kind == "none" else augmenter(kind, clean, rng)
        if kind == "random-conv":  # its values have no range, so each image is stretched
            low, high = (x.view(-1, *[1] * (shown.ndim - 1)) for x in shown.flatten(1).aminmax(dim=1))
            shown = (shown - low) / (high - low).clamp(min=1e-6) * part.scale
        pictures = part.pictures(shown.numpy()).astype(np.uint8)
        zoom = max(1, _SHOWN_SIDE // max(pictures.shape[1:3]))
        tiles = [images.to_colour(x).repeat(zoom, 0).repeat(zoom, 1) for x in pictures]
        strips.append(layout.captioned(layout.joined(tiles, 1), kind))
    yield "augmentations", layout.joined(strips, 0)


def for_report(path: Path, config: Config) -> Iterator[Picture]:
    if (file := path / "media" / "augmentations.png").is_file():
        yield Picture("augmentations", "The augmentations, on its frames.", next(media.read(file)).frame)
