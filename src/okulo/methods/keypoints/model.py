"""What PermaKey and Transporter have in common."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from okulo.core import images
from okulo.core.errors import UsageError, warn
from okulo.core.policy import Policy, device_of
from okulo.core.spaces import Spaces
from okulo.envs import pictures
from okulo.envs.footage import LONGEST_SIDE, FrameSequence
from okulo.methods.keypoints.settings import VisionSettings

Shape = tuple[int, int, int]
"""Height, width, and 1 or 3 channels."""

_SHORTEST_SIDE = 16
_IN_BACKGROUND = 200
_AT_ONCE = 8  # more frames would leave the cache


class VisionOutput(NamedTuple):
    points: Tensor
    """[N, K, 2]"""
    features: Tensor
    """[N, channels, h, w]"""
    heat: Tensor
    """[N, h, w] in 0..1: the map from which the points were read."""


class Vision(nn.Module, ABC):
    """Finds keypoints in frames."""

    method: str
    channels: int
    """Of the features."""
    is_ordered = True
    """Whether keypoint k tends to mark the same thing from frame to frame."""
    progress = 1.0
    """The share of its training that is done."""
    background: Tensor
    """The median of the frames that it learned from."""

    def __init__(self, settings: VisionSettings, shape: Shape) -> None:
        super().__init__()
        self.settings = settings
        self.shape = shape
        self.register_buffer("background", torch.zeros(shape))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        state_dict.setdefault(f"{prefix}background", self.background)  # format 1 has none
        super()._load_from_state_dict(state_dict, prefix, *rest)

    @property
    def keypoints(self) -> int:
        return self.settings.keypoints

    def is_preparing(self, progress: float) -> bool:
        """Whether its keypoints wait for another part to learn, with this share of its training done."""
        return False

    def locate(self, frames: Any) -> np.ndarray:
        """Keypoints in the pixels of frames as a user has them."""
        batch, is_single = _as_batch(frames)
        points = in_pixels(self.survey(batch)[0], *batch.shape[1:3])
        return points[0] if is_single else points

    def survey(self, frames: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """The points and the maps of any number of frames [N, H, W, 1 or 3]."""
        if frames.shape[3] < self.shape[2]:
            warn("This vision learned from colour, and the frames are grey. It may find less in them.")
        points = np.zeros((len(frames), self.keypoints, 2), np.float32)
        heat = []
        for start in range(0, len(frames), _AT_ONCE):
            with torch.inference_mode():
                output = self.see(self.fit(frames[start : start + _AT_ONCE]))
            points[start : start + _AT_ONCE] = output.points.cpu().numpy()
            heat += list(output.heat.cpu().numpy())
        return points, heat

    def fit(self, frames: np.ndarray) -> np.ndarray:
        """Frames [N, H, W, 1 or 3] in this model's own size and colours."""
        height, width, channels = self.shape
        if frames.shape[1:3] != (height, width):
            frames = np.stack([images.resize(frame, height, width) for frame in frames])
        if frames.shape[3] != channels:
            frames = images.to_grey(frames)[..., None] if channels == 1 else images.to_colour(frames)
        return frames

    def floats(self, frames: np.ndarray) -> Tensor:
        """[N, C, H, W] in 0..1 on the model's device, with the channels last in memory."""
        batch = torch.tensor(np.ascontiguousarray(frames), device=device_of(self))
        return batch.float().div_(255).permute(0, 3, 1, 2)

    def find_background(self, frames: np.ndarray) -> None:
        self.background.copy_(torch.tensor(np.median(frames[:: 1 + len(frames) // _IN_BACKGROUND], 0)))

    @torch.no_grad()
    def background_features(self) -> Tensor:
        return self.feature_network()(self.floats(self.background[None].cpu().numpy()))

    def about(self) -> dict[str, Any]:
        return {"method": self.method, "settings": self.settings.model_dump(mode="json"), "shape": self.shape}

    @abstractmethod
    def see(self, frames: np.ndarray) -> VisionOutput:
        """`frames` have the model's own shape, here and below."""

    @abstractmethod
    def feature_network(self) -> nn.Module:
        """The layers from `floats` to the features."""

    @abstractmethod
    def calibrate(self, sequence: FrameSequence, rng: np.random.Generator) -> None:
        """Take the statistics that it needs before it can learn."""

    @abstractmethod
    def losses(
        self, sequence: FrameSequence, count: int, rng: np.random.Generator
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """What to descend on a batch drawn from `sequence`, and the figures of it. `loss` judges an epoch."""


class VisionPolicy(Policy):
    """A policy that carries a vision, and saves all that it takes to build that again."""

    def __init__(self, spaces: Spaces, vision: Vision) -> None:
        super().__init__(spaces)
        self.vision = vision

    def about(self) -> dict[str, Any]:
        return {"vision": self.vision.about()}


def in_pixels(points: np.ndarray, height: int, width: int) -> np.ndarray:
    return ((points + 1) * np.array([height / 2, width / 2], np.float32) - 0.5).astype(np.float32)


def shape_for(settings: VisionSettings, spaces: Spaces) -> Shape:
    """The env's frames, shrunk if need be, with sides that can be halved twice."""
    height, width, channels = pictures.shape_of(pictures.camera_of(spaces)[1])
    sides = images.fitted(height, width, settings.screen_size or LONGEST_SIDE)
    height, width = (max(_SHORTEST_SIDE, 4 * round(side / 4)) for side in sides)
    return height, width, 1 if settings.grayscale else channels


def _as_batch(frames: Any) -> tuple[np.ndarray, bool]:
    try:
        array = np.asarray(frames.detach().cpu() if isinstance(frames, Tensor) else frames)
    except ValueError:
        raise UsageError("The frames differ in size. Locate each size by itself.") from None
    given = array.shape
    is_single = array.ndim == 3 and array.shape[2] in (1, 3, 4)
    array = array[None] if is_single else array[..., None] if array.ndim == 3 else array
    if array.ndim != 4 or array.shape[3] not in (1, 3, 4) or 0 in array.shape[1:]:
        raise UsageError(f"Frames must be [N, H, W, 3], or grey [N, H, W]; got shape {given}.")
    if array.dtype != np.uint8:
        brightest = 65535 if array.dtype == np.uint16 else 255 if array.dtype.kind in "iu" else 1
        if array.dtype.kind not in "iufb" or not ((array >= 0) & (array <= brightest)).all():
            raise UsageError(f"Frames of {array.dtype} must hold numbers from 0 to {brightest}. Give bytes.")
        array = np.rint(array * (255 / brightest)).astype(np.uint8)
    return array[..., :3], is_single
