"""Drawn scenes whose objects have known centres: `scenes:Scenes-v0`."""

from typing import Any

import gymnasium
import numpy as np
from PIL import Image, ImageDraw

SIDE, FINE, LENGTH = 84, 3, 100  # drawn at three times the size, so that edges are soft as in a shrunk screen
SIZES = [(3, 3), (5, 4), (6, 6), (4, 12), (12, 4), (10, 10), (5, 20), (14, 14)]  # height, width


class Scenes(gymnasium.Env[np.ndarray, int]):
    """Eight objects from 3 to 20 pixels across, over three bands and a lattice of dots.

    Two objects stand still and the others bounce. Every episode has new colours and shapes. Objects may cover
    each other, and then still count.
    """

    def __init__(self) -> None:
        self.observation_space = gymnasium.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)
        self.action_space = gymnasium.spaces.Discrete(1)
        self._halves = np.array(SIZES) / 2

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        rng, count, self._time = self.np_random, len(SIZES), 0
        self._centres = rng.uniform(self._halves, SIDE - self._halves)
        self._speeds = rng.uniform(-3, 3, (count, 2)) * (rng.permutation(count) >= 2)[:, None]
        self._bands, self._edges = rng.integers(0, 90, (3, 3)), [0, *np.sort(rng.integers(5, SIDE - 5, 2))]
        self._colours = rng.permuted(rng.integers([150, 0, 0], 256, (count, 3)), axis=1)
        self._across = rng.permutation([0, 1])  # the bands lie or stand
        self._is_round = rng.random(count) < 0.5
        return self._draw()

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._time += 1
        self._speeds[abs(self._centres + self._speeds - SIDE / 2) > SIDE / 2 - self._halves] *= -1
        self._centres += self._speeds
        frame, info = self._draw()
        return frame, 0.0, False, self._time == LENGTH, info

    def _draw(self) -> tuple[np.ndarray, dict[str, Any]]:
        picture = Image.new("RGB", (SIDE * FINE, SIDE * FINE))
        pen = ImageDraw.Draw(picture)
        for start, colour in zip(self._edges, self._bands, strict=True):
            pen.rectangle([*(self._across * start * FINE), SIDE * FINE, SIDE * FINE], tuple(colour))
        for y, x in (FINE * (4 + 12 * np.indices((7, 7)).reshape(2, -1).T)).tolist():
            pen.rectangle([x, y, x + 3 * FINE - 1, y + 3 * FINE - 1], (200, 200, 200))
        for index in reversed(range(len(SIZES))):  # small ones in front
            centre, half = self._centres[index, ::-1], self._halves[index, ::-1]
            box = [*((centre - half) * FINE), *((centre + half) * FINE - 1)]
            (pen.ellipse if self._is_round[index] else pen.rectangle)(box, tuple(self._colours[index]))
        return np.array(picture.reduce(FINE)), {"centres": self._centres - 0.5}


def labelled(frames: int = 200) -> dict[str, np.ndarray]:
    """The arrays of a label file, with one frame from each of so many episodes."""
    scenes = [Scenes().reset(seed=seed) for seed in range(frames)]
    centres = np.array([info["centres"] for _, info in scenes], np.float32)
    return {"frames": np.array([frame for frame, _ in scenes]), "centres": centres}


gymnasium.register("Scenes-v0", Scenes)
