"""A world as a batch of envs, and as one Gymnasium env."""

from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np

from okulo.core import seeding
from okulo.core.envs import Envs, Episode, Step
from okulo.core.errors import UsageError
from okulo.core.spaces import Observations
from okulo.core.state import State
from okulo.envs.spaces import describe
from okulo.envs.worlds.bootcamp import Bootcamp
from okulo.envs.worlds.flat import FlatWorld, VennWorld
from okulo.envs.worlds.grid import GridWorld, LetterWorld
from okulo.envs.worlds.world import World
from okulo.envs.worlds.zones import Zones

_WORLDS: dict[str, type[World]] = {
    "grid": GridWorld,
    "letters": LetterWorld,
    "flat": FlatWorld,
    "venn": VennWorld,
    "zones": Zones,
    "bootcamp": Bootcamp,
}
_DEALT_AT_ONCE = 32


def make_world(world: str, **options: Any) -> World:
    known = _WORLDS[world].model_fields
    if strays := [name for name in options if name not in known]:
        raise UsageError(f"This world has no argument {strays[0]!r}. It has: {', '.join(known)}.")
    return _WORLDS[world].of(options, {name: f"The world's {name}" for name in options})


class WorldEnvs(Envs):
    """An env's nth episode depends on the seed alone, so different policies meet the same maps."""

    def __init__(
        self, world: World, num_envs: int, seed: int, recording: bool = False, labelled: bool = True
    ) -> None:
        self.world = world
        self.num_envs = num_envs
        self.fps = world.fps
        self._seed = seed
        self.spaces = replace(describe(*world.spaces()), propositions=world.propositions * labelled)
        self._film: list[np.ndarray] | None = [] if recording else None
        self._dealt: dict[int, tuple[int, np.ndarray, np.ndarray]] = {}
        self._episodes, self._times = np.zeros((2, num_envs), np.int64)
        self.layouts, self.positions = self._starts(np.arange(num_envs))
        self._show()

    def step(self, actions: np.ndarray) -> Step:
        self.positions = self.world.move(self.positions, actions)
        self._times += 1
        self._show()
        seen = self.observation
        is_over = self._times >= self.world.max_steps
        symbols = self.world.symbols(self.layouts, self.positions) if self.spaces.propositions else None
        episodes = [Episode(env, 0.0, self.world.max_steps) for env in np.flatnonzero(is_over).tolist()]
        if episodes:
            self.restart(is_over)
        nothing = np.zeros(self.num_envs, np.float32)
        return Step(seen, nothing, nothing.astype(bool), is_over, episodes, symbols)

    def restart(self, which: np.ndarray) -> None:
        envs = np.flatnonzero(which)
        self._episodes[envs] += 1
        self._times[envs] = 0
        layouts, positions = self.layouts[envs], self.positions[envs] = self._starts(envs)
        observation = self.observation["observation"].copy()
        observation[envs] = self.world.observe(layouts, positions)
        self.observation = {"observation": observation}
        self.first = self._times == 0
        if which[0]:
            self._shoot()

    def tour(self) -> tuple[Observations, np.ndarray]:
        places = self.world.everywhere()
        layouts = self.layouts.repeat(len(places), axis=0)
        positions = np.concatenate([places] * self.num_envs)
        return {"observation": self.world.observe(layouts, positions)}, self.world.symbols(layouts, positions)

    def state_dict(self) -> State:
        return {"episodes": self._episodes, "times": self._times, "positions": self.positions}

    def load_state_dict(self, state: State) -> None:
        self._episodes = state["episodes"].copy()
        self._times = state["times"].copy()
        self.layouts = self._starts(np.arange(self.num_envs))[0]
        self.positions = state["positions"].copy()
        self._show()

    def frames(self) -> list[np.ndarray]:
        frames = list(self._film or ())
        if self._film:
            self._film.clear()
        return frames

    def _starts(self, envs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        layouts = []
        positions = []
        for env in envs.tolist():
            hand, index = divmod(int(self._episodes[env]), _DEALT_AT_ONCE)
            if env not in self._dealt or self._dealt[env][0] != hand:
                rng = seeding.stream(self._seed, env, hand)
                self._dealt[env] = hand, *self.world.deal(rng, _DEALT_AT_ONCE)
            layouts.append(self._dealt[env][1][index : index + 1])
            positions.append(self._dealt[env][2][index : index + 1])
        return np.concatenate(layouts), np.concatenate(positions)

    def _show(self) -> None:
        self.observation = {"observation": self.world.observe(self.layouts, self.positions)}
        self.first = self._times == 0
        self._shoot()

    def _shoot(self) -> None:
        if self._film is not None:
            self._film.append(self.world.picture(self.layouts[0], self.positions[0]))


class WorldEnv(gymnasium.Env[Any, Any]):
    """As `gymnasium.make` gives it. `info["proposition"]` is one of `propositions` or None, or else a set."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": World.fps}  # noqa: RUF012

    def __init__(self, world: str, render_mode: str | None = None, **options: Any) -> None:
        self._world = make_world(world, **options)
        self.render_mode = render_mode
        self.metadata = self.metadata | {"render_fps": self._world.fps}
        self.propositions = self._world.propositions
        self.observation_space, self.action_space = self._world.spaces()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._layouts, self._positions = self._world.deal(self.np_random, 1)
        self._time = 0
        return self._look()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if isinstance(self.action_space, gymnasium.spaces.Discrete):
            is_valid = action in self.action_space
        else:  # it is clipped
            is_valid = np.shape(action) == self.action_space.shape and np.isfinite(action).all()
        if not is_valid:
            raise ValueError(f"This world's actions are {self.action_space}; got {action!r}.")
        self._positions = self._world.move(self._positions, np.array([action]))
        self._time += 1
        observation, info = self._look()
        return observation, 0.0, False, self._time >= self._world.max_steps, info

    def render(self) -> Any:
        return self._world.picture(self._layouts[0], self._positions[0]) if self.render_mode else None

    def _look(self) -> tuple[Any, dict[str, Any]]:
        symbol = self._world.symbols(self._layouts, self._positions)[0]
        held = [name for index, name in enumerate(self.propositions) if symbol >> index & 1]
        info = {"proposition": frozenset(held) if self._world.overlaps else next(iter(held), None)}
        return self._world.observe(self._layouts, self._positions)[0], info
