"""FlatWorld and VennWorld: a dot that moves freely among coloured discs, seen from above."""

from typing import Any, ClassVar

import gymnasium
import numpy as np

from okulo.core.settings.base import setting
from okulo.core.settings.values import Count
from okulo.envs.worlds.world import World

EDGE = 2.0
DISC = 0.7
DOT = 0.1
SPEED = 0.08
COLOURS = {
    "red": (230, 50, 40),
    "green": (60, 180, 75),
    "blue": (50, 120, 240),
    "yellow": (245, 205, 30),
    "purple": (175, 90, 220),
}
_PICTURE_SIDE = 336
_MAPS_AT_ONCE = 128
_TRIES = 64


class FlatWorld(World):
    """A position is (x, y), with y downwards. A layout is the discs' centres, and their picture."""

    fps: ClassVar[int] = 15
    colours: ClassVar[dict[str, tuple[int, int, int]]] = COLOURS
    radius: ClassVar[float] = DISC

    size: Count = setting(56, "side of the image", ge=28, le=448)

    @property
    def propositions(self) -> tuple[str, ...]:
        return tuple(self.colours)

    def spaces(self) -> tuple[gymnasium.Space[Any], gymnasium.Space[Any]]:
        box = gymnasium.spaces.Box
        return box(0, 255, (self.size, self.size, 3), np.uint8), box(-1, 1, (2,), np.float32)

    def deal(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        centres = np.empty((0, len(self.colours), 2))
        while len(centres) < count:
            centres = np.concatenate([centres, self._centres(rng)])
        layouts = np.empty(count, [("centres", float, centres.shape[1:]), ("floor", np.uint8, self._shape)])
        layouts["centres"] = centres[:count]
        layouts["floor"] = self._floors(centres[:count], self.size)
        positions = np.empty((count, 2))
        inside = np.ones(count, bool)
        while inside.any():
            positions[inside] = rng.uniform(-EDGE, EDGE, (inside.sum(), 2))
            inside = self.symbols(layouts, positions) != 0
        return layouts, positions

    def move(self, positions: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return (positions + SPEED * actions.clip(-1, 1)).clip(-EDGE, EDGE)

    def symbols(self, layouts: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return (_distances(layouts["centres"], positions) <= self.radius) @ (
            1 << np.arange(len(self.colours))
        )

    def observe(self, layouts: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return _with_dots(layouts["floor"], positions)

    def picture(self, layout: np.ndarray, position: np.ndarray) -> np.ndarray:
        return _with_dots(self._floors(layout["centres"][None], _PICTURE_SIDE), position[None])[0]

    def everywhere(self) -> np.ndarray:
        line = _pixel_centres(7)
        return np.stack(np.meshgrid(line, line), axis=-1).reshape(-1, 2)

    @property
    def _shape(self) -> tuple[int, int, int]:
        return self.size, self.size, 3

    def _centres(self, rng: np.random.Generator) -> np.ndarray:
        return _scatter(rng)

    def _floors(self, centres: np.ndarray, side: int) -> np.ndarray:
        """Edges are soft, as in a picture that was drawn large and shrunk. Colours mix as inks do."""
        across, down = np.moveaxis((centres[..., None] - _pixel_centres(side)).astype(np.float32) ** 2, 2, 0)
        distances = np.sqrt(down[..., :, None] + across[..., None, :])
        cover = ((self.radius - distances) * (side / (2 * EDGE)) + 0.5).clip(0, 1)
        inks = 255 - np.array([*self.colours.values()], np.float32)
        ink = np.moveaxis(cover, 1, -1).reshape(-1, len(inks)) @ inks
        return (255 - ink).clip(0).astype(np.uint8).reshape(-1, side, side, 3)


class VennWorld(FlatWorld):
    """Three discs that overlap as in a Venn diagram, so that every set of them has a region."""

    overlaps: ClassVar[bool] = True
    colours: ClassVar[dict[str, tuple[int, int, int]]] = {
        "cyan": (85, 255, 255),
        "pink": (255, 85, 255),
        "yellow": (255, 255, 85),
    }
    radius: ClassVar[float] = 0.9

    def _centres(self, rng: np.random.Generator) -> np.ndarray:
        shape = _MAPS_AT_ONCE, len(self.colours)
        turns = rng.random((_MAPS_AT_ONCE, 1)) + np.arange(3) / 3 + rng.uniform(-0.03, 0.03, shape)
        middles = rng.uniform(-0.5, 0.5, (_MAPS_AT_ONCE, 2)).view(complex)
        placed = rng.permuted(middles + rng.uniform(0.5, 0.65, shape) * np.exp(2j * np.pi * turns), axis=1)
        return np.stack([placed.real, placed.imag], axis=-1)


def _scatter(rng: np.random.Generator) -> np.ndarray:
    """Centres [some, discs, 2]. Each disc takes the first free place of several, or its map is dropped."""
    placed = np.empty((_MAPS_AT_ONCE, 0), complex)
    for _ in COLOURS:
        tries = rng.uniform(DISC - EDGE, EDGE - DISC, (len(placed), _TRIES, 2)).view(complex)
        is_free = (np.abs(tries - placed[:, None]) >= 2 * DISC).all(2)
        chosen = tries[np.arange(len(placed)), is_free.argmax(1)]
        placed = np.concatenate([placed, chosen], axis=1)[is_free.any(1)]
    placed = rng.permuted(placed, axis=1)  # the first is more often in the middle
    return np.stack([placed.real, placed.imag], axis=-1)


def _distances(centres: np.ndarray, points: np.ndarray) -> np.ndarray:
    """[N, discs, 2] and [N, 2] -> [N, discs]"""
    return np.linalg.norm(centres - points[:, None], axis=-1)


def _pixel_centres(side: int) -> np.ndarray:
    return (np.arange(side) + 0.5) * (2 * EDGE / side) - EDGE


def _with_dots(floors: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Its soft edge shows a move of less than a pixel."""
    images = floors.copy()
    side = floors.shape[1]
    scale = side / (2 * EDGE)
    reach = int(DOT * scale + 1)
    centres = (positions + EDGE) * scale - 0.5
    near = (np.rint(centres).astype(int)[..., None] + np.arange(-reach, reach + 1)).clip(0, side - 1)
    across, down = np.moveaxis((near - centres[..., None]) ** 2, 1, 0)
    clear = (np.sqrt(down[:, :, None] + across[:, None, :]) - DOT * scale + 0.5).clip(0, 1)
    window = np.arange(len(images))[:, None, None], near[:, 1, :, None], near[:, 0, None, :]
    images[window] = images[window] * clear[..., None]
    return images
