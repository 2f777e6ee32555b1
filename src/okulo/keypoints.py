"""Find objects with a trained run: `okulo.keypoints.load(run).locate(frames)`."""

from pathlib import Path
from typing import Any

import numpy as np

from okulo.core import devices
from okulo.core.settings.run import EvalSettings
from okulo.methods.keypoints.loading import load_vision
from okulo.methods.keypoints.model import Vision
from okulo.storage.folder import PathLike

__all__ = ["Finder", "load"]


class Finder:
    """A frozen vision, as `load` gives it."""

    def __init__(self, vision: Vision) -> None:
        self._vision = vision
        self.method = vision.method
        self.keypoints = vision.keypoints
        self.is_ordered = vision.is_ordered
        """Whether keypoint k tends to stay with one thing. Peaks come strongest first instead."""

    def locate(self, frames: Any) -> np.ndarray:
        """Keypoints as (y, x) in the frames' own pixels, whose centres count from 0.

        Args:
            frames: Bytes of any size: [N, H, W, 3], or grey [N, H, W] or [N, H, W, 1]. Floats in 0..1 and
                16-bit values are scaled, and a fourth channel is dropped.

        Returns:
            Floats [N, K, 2]. A single colour frame [H, W, 3] gives [K, 2].
        """
        return self._vision.locate(frames)


def load(run: PathLike, checkpoint: str = "best", *, device: str = "cpu") -> Finder:
    """The vision of a run of `permakey` or `transporter`, or of an agent that played with `vision`.

    Args:
        run: The run's folder.
        checkpoint: `best` by the held-out loss, or `last`.
        device: Where the vision is to run.
    """
    which = EvalSettings.of({"checkpoint": checkpoint}).checkpoint
    return Finder(load_vision(Path(run).expanduser(), which)[0].to(devices.find_device(device)))
