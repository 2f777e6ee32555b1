"""GridWorld and LetterWorld: 7x7 cells, two of each letter, and four moves."""

import functools
import string
from typing import Annotated, Any, Literal, Self

import gymnasium
import numpy as np
from pydantic import Field, model_validator

from okulo.core.settings.base import setting
from okulo.core.settings.values import AnyCase, Count
from okulo.envs.worlds import icons
from okulo.envs.worlds.world import World, symbols_of

SIDE = 7
CELLS = SIDE * SIDE
_ROWS, _COLUMNS = np.divmod(np.arange(CELLS), SIDE)
_UP_RIGHT_DOWN_LEFT = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])
_FIXED = [(0, 0), (0, 3), (0, 6), (1, 1), (1, 4), (1, 6), (2, 1), (2, 5), (3, 0), (3, 3)]  # (x, y), a to e
_PICTURE_TILE = 48
_CANDIDATES = 2048
_MOST_LETTERS_WITHIN_WALLS = 8


class GridWorld(World):
    """A layout is the 49 cells' letters, row by row, and a position is a cell's number."""

    letters: Count = setting(5, "kinds of icon", ge=1, le=len(icons.ICONS))
    wrap: bool = setting(True, "leaving by one edge enters by the other")
    centred: bool = setting(False, "roll the view, so that the agent is in its middle")
    fixed: bool = setting(False, "the same map in every episode")
    observation: Annotated[Literal["image", "symbols"], AnyCase] = setting("image", "or one-hot planes")
    size: Annotated[Count, Field(multiple_of=SIDE)] = setting(56, "side of the image", ge=28, le=448)

    @property
    def propositions(self) -> tuple[str, ...]:
        return tuple(icons.ICONS)[: self.letters]

    def spaces(self) -> tuple[gymnasium.Space[Any], gymnasium.Space[Any]]:
        is_image = self.observation == "image"
        shape = (self.size, self.size, 3) if is_image else (SIDE, SIDE, self.letters + 1)
        return gymnasium.spaces.Box(0, 255 if is_image else 1, shape, np.uint8), gymnasium.spaces.Discrete(4)

    def deal(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        if not self.fixed:
            layouts = self._maps(rng, count)
        elif self.letters <= len(_FIXED) // 2:
            layouts = self._place(np.array([[y * SIDE + x for x, y in _FIXED]] * count))
        else:
            layouts = self._maps(np.random.default_rng(0), 1).repeat(count, axis=0)
        return layouts, (rng.random(layouts.shape) + (layouts == self.letters)).argmax(1)  # an empty cell

    def move(self, positions: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return _neighbours(self.wrap)[positions, actions]

    def symbols(self, layouts: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return symbols_of(layouts[np.arange(len(layouts)), positions], self.letters)

    def observe(self, layouts: np.ndarray, positions: np.ndarray) -> np.ndarray:
        envs = np.arange(len(layouts))
        tiles = layouts.copy()
        tiles[envs, positions] += self.letters + 1
        if self.centred:
            tiles = tiles[envs[:, None], _centred_views()[positions]]
        if self.observation == "image":
            return _assemble(tiles, icons.tiles(self.propositions, self.size // SIDE))
        return _planes(self.letters).take(tiles.reshape(-1, SIDE, SIDE), axis=0)

    def picture(self, layout: np.ndarray, position: np.ndarray) -> np.ndarray:
        """The map stands still here, even where the agent's view is centred."""
        tiles = layout + (self.letters + 1) * (np.arange(CELLS) == position)
        picture = _assemble(tiles[None], icons.tiles(self.propositions, _PICTURE_TILE))[0]
        for lines in (picture[::_PICTURE_TILE], picture[:, ::_PICTURE_TILE]):
            np.minimum(lines, 225, out=lines)
        return picture

    def everywhere(self) -> np.ndarray:
        return np.arange(CELLS)

    def _maps(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return self._place(rng.random((count, CELLS)).argsort(1))

    def _place(self, cells: np.ndarray) -> np.ndarray:
        """Layouts with the first letter on the first two of each row of `cells`, and so on."""
        layouts = np.full((len(cells), CELLS), self.letters)
        np.put_along_axis(layouts, cells[:, : 2 * self.letters], np.arange(2 * self.letters) // 2, axis=1)
        return layouts


class LetterWorld(GridWorld):
    """Every cell can be reached from the start, the top left one, without crossing a letter."""

    letters: Count = GridWorld.with_default("letters", 12)
    observation: Annotated[Literal["image", "symbols"], AnyCase] = GridWorld.with_default(
        "observation", "symbols"
    )

    @model_validator(mode="after")
    def _has_maps(self) -> Self:
        if not self.wrap and self.letters > _MOST_LETTERS_WITHIN_WALLS:
            raise ValueError(
                f"Without wrapping, more than {_MOST_LETTERS_WITHIN_WALLS} letters leave no maps."
            )
        return self

    @property
    def propositions(self) -> tuple[str, ...]:
        return tuple(string.ascii_lowercase[: self.letters])

    def deal(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        if self.fixed:
            return self._maps(np.random.default_rng(0), 1).repeat(count, axis=0), np.zeros(count, np.int64)
        return self._maps(rng, count), np.zeros(count, np.int64)

    def _maps(self, rng: np.random.Generator, count: int) -> np.ndarray:
        found = np.empty((0, 2 * self.letters), np.int64)
        while len(found) < count:  # with 12 letters, few maps pass
            cells = 1 + rng.random((_CANDIDATES, CELLS - 1)).argsort(1)[:, : 2 * self.letters]
            found = np.concatenate([found, cells[_all_reachable(cells, self.wrap)]])
        return self._place(found[:count])


def _all_reachable(letter_cells: np.ndarray, wrap: bool) -> np.ndarray:
    """Flood every map from cell 0 at once, a bit for each cell."""
    bits = np.int64(1) << np.arange(CELLS)
    steps = _neighbours(wrap) - np.arange(CELLS)[:, None]
    shifts = [(step, bits[(steps == step).any(1)].sum()) for step in np.unique(steps)]
    empty = ~bits[letter_cells].sum(1)
    reached = np.ones(len(letter_cells), np.int64)
    while True:
        walkable = reached & empty
        more = reached.copy()
        for step, sources in shifts:
            more |= (walkable & sources) << step if step > 0 else (walkable & sources) >> -step
        if np.array_equal(more, reached):
            return reached == bits.sum()
        reached = more


@functools.cache
def _neighbours(wrap: bool) -> np.ndarray:
    """[cell, action]: the next cell."""
    places = np.stack([_ROWS, _COLUMNS], axis=1)[:, None] + _UP_RIGHT_DOWN_LEFT
    return (places % SIDE if wrap else places.clip(0, SIDE - 1)) @ (SIDE, 1)


@functools.cache
def _centred_views() -> np.ndarray:
    """[agent's cell, cell of the view]: the cell of the map that is shown there."""
    rows, columns = ((x[:, None] + x - SIDE // 2) % SIDE for x in (_ROWS, _COLUMNS))
    return rows * SIDE + columns


@functools.cache
def _planes(letters: int) -> np.ndarray:
    """[tile, plane], in the order of `icons.tiles`. The last plane is the agent's."""
    planes = np.tile(np.eye(letters + 1, dtype=np.uint8), (2, 1))
    planes[:, -1] = np.arange(len(planes)) > letters
    return planes


def _assemble(tiles: np.ndarray, sprites: np.ndarray) -> np.ndarray:
    """Images from tile numbers [N, 49]. Taking the sprites' rows in order needs no transpose."""
    side = sprites.shape[1]
    rows = tiles.reshape(-1, SIDE, 1, SIDE) * side + np.arange(side)[:, None]
    return sprites.reshape(-1, side * 3).take(rows, axis=0).reshape(-1, SIDE * side, SIDE * side, 3)
