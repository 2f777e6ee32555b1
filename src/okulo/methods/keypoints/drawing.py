"""Pictures of keypoints, beside the maps that they were read from."""

import colorsys

import numpy as np
from PIL import Image, ImageDraw

from okulo.core import images
from okulo.core.envs import Envs, Step
from okulo.core.layout import joined
from okulo.core.spaces import Observations
from okulo.envs import pictures
from okulo.envs.wrappers import Wrapper
from okulo.methods.keypoints.model import Vision, in_pixels

_SIDE = 252
_RADIUS = 6
_EMBERS = np.array([(0, 0, 0), (70, 20, 110), (200, 60, 70), (250, 160, 30), (255, 255, 210)])


def panels(vision: Vision, frames: np.ndarray) -> list[np.ndarray]:
    """For each frame, one picture: the frame with rings on its keypoints, and then the map."""
    scale = _SIDE / max(frames.shape[1:3])
    height, width = (max(1, round(side * scale)) for side in frames.shape[1:3])
    resampling = Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BOX
    drawn = []
    for frame, points, heat in zip(frames, *vision.survey(frames), strict=True):
        picture = Image.fromarray(images.to_colour(frame)).resize((width, height), resampling)
        pen = ImageDraw.Draw(picture)
        for index, (y, x) in enumerate(in_pixels(points, height, width).tolist()):
            # A colour stands for an identity, which peaks do not have.
            hue = colorsys.hsv_to_rgb(index / len(points), 0.8 * vision.is_ordered, 255)
            pen.circle((x, y), _RADIUS + 1, outline="black", width=4)
            pen.circle((x, y), _RADIUS, outline=tuple(map(round, hue)), width=2)
        levels = np.sqrt(heat) * (len(_EMBERS) - 1)
        glow = np.stack([np.interp(levels, range(len(_EMBERS)), x) for x in _EMBERS.T], -1).astype(np.uint8)
        drawn.append(
            joined([np.asarray(picture), np.asarray(Image.fromarray(glow).resize((width, height)))], 1)
        )
    return drawn


class Overlay(Wrapper):
    """Its video frames show what the first env observes, with a vision's keypoints."""

    def __init__(self, inner: Envs, vision: Vision) -> None:
        super().__init__(inner)
        self._vision = vision
        self._seen = [self.observation]

    def step(self, actions: np.ndarray) -> Step:
        step = super().step(actions)
        self._seen += [step.next_observation, self.observation] if self.first[0] else [self.observation]
        return step

    def frames(self) -> list[np.ndarray]:
        self.inner.frames()
        name, part = pictures.camera_of(self.spaces)
        seen: list[Observations]
        seen = self._seen
        self._seen = []
        return [panels(self._vision, part.pictures(observation[name][:1]))[0] for observation in seen]
