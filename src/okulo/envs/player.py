"""One Gymnasium env, played so that its state can be saved."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, SupportsFloat

import gymnasium
import numpy as np

from okulo.envs.atari import AtariGame
from okulo.envs.camera import Camera
from okulo.envs.labels import propositions_of, symbol_in
from okulo.envs.spaces import describe
from okulo.errors import UsageError
from okulo.interfaces.state import State
from okulo.seeding import derive

GymEnv = gymnasium.Env[Any, Any]
EnvFactory = Callable[[], GymEnv]
EnvWrapper = Callable[[GymEnv], GymEnv]


@dataclass(frozen=True)
class Recipe:
    """How to make one env, here or in another process."""

    make: EnvFactory
    wrappers: Sequence[EnvWrapper] = ()
    terminal_on_life_loss: bool = False
    filming: bool = False
    max_steps: int | None = None
    labelled: bool = False


class Outcome(NamedTuple):
    observation: list[np.ndarray]
    reward: float
    terminated: bool
    truncated: bool
    symbol: int | None
    game: tuple[float, int] | None
    """The score and length of a game that has finished."""


class _Scorekeeper(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Sits under the user's wrappers, where rewards are still raw and games still whole."""

    score = 0.0
    resets = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self.score, self.resets = 0.0, self.resets + 1
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        reward = _number(result[1])
        if not math.isfinite(reward):  # a wrapper could hide it from everything but the score
            raise ValueError(f"the env returned a reward of {reward}")
        self.score += reward
        return result


class Player:
    """Plays one game after another, each from its own seed.

    Any env that follows its seed can be saved this way: the state is the game's number and its actions,
    and restoring replays them. A bare Atari game saves its emulator instead.
    """

    def __init__(self, recipe: Recipe, seed: int) -> None:
        self._recipe, self._seed = recipe, seed
        game = _expect_env(recipe.make(), "The env factory")
        self._scorekeeper = _Scorekeeper(game)
        self._env: GymEnv = self._scorekeeper
        for wrapper in recipe.wrappers:
            self._env = _expect_env(wrapper(self._env), "A wrapper")
        self._emulator = game if isinstance(game, AtariGame) and not recipe.wrappers else None
        self.name = game.spec.id if game.spec else type(game.unwrapped).__name__
        self.fps = float(self._env.metadata.get("render_fps") or 30)
        self.spaces = describe(self._env.observation_space, self._env.action_space)
        shows_screen = isinstance(game, AtariGame) and game.shows_screen
        if shows_screen and self._env.observation_space is game.observation_space:
            parts = {name: replace(part, from_screen=True) for name, part in self.spaces.parts.items()}
            self.spaces = replace(self.spaces, parts=parts)
        if recipe.labelled:
            self.spaces = replace(self.spaces, propositions=propositions_of(self._env, self.name))
        self.camera = Camera(self._env, self.spaces) if recipe.filming else None

    def start(self, number: int) -> None:
        self._reset(number)
        self._begin(number)

    def give_up(self) -> None:
        self.start(self._number + 1)

    def step(self, action: Any) -> Outcome:
        if not self._emulator:
            self._actions.append(action)
        # The env gets its own array, because some clip the action in place.
        given = int(action) if self.spaces.actions.kind == "discrete" else np.array(action)
        seen, reward, terminated, truncated, info = self._env.step(given)
        reward = _number(reward)
        self._length += 1
        self._rewards += reward
        self._see(seen)
        observation, game = self.observation, None
        symbol = symbol_in(info, self.spaces.propositions) if self._recipe.labelled else None
        is_cut = self._length == self._recipe.max_steps
        if terminated or truncated or is_cut:
            score, resets = self._scorekeeper.score, self._scorekeeper.resets
            self._reset(self._number + 1)
            # A wrapper may end an episode at a lost life, and let the game go on.
            if is_cut or self._scorekeeper.resets > resets:
                game = score, self._length
                self._begin(self._number + 1)
        elif self._recipe.terminal_on_life_loss:
            terminated = info.get("life_lost", False)
        return Outcome(observation, reward, bool(terminated), bool(truncated or is_cut), symbol, game)

    def state(self) -> State:
        state = {"number": self._number, "observation": self.observation, "rewards": self._rewards}
        if self._emulator:
            return state | {"emulator": self._emulator.state(), "length": self._length}
        return state | {"actions": np.array(self._actions, self.spaces.actions.dtype)}

    def restore(self, state: State) -> bool:
        """Return to `state`, or start a new game and return False if the env does not get there."""
        self.start(state["number"])
        if self._emulator:
            self._emulator.restore(state["emulator"])
            self.observation = [array.copy() for array in state["observation"]]
            self._length = state["length"]
            self._rewards = self._scorekeeper.score = state["rewards"]
            return True
        ended = any(self.step(action).game for action in state["actions"])
        same = all(map(np.array_equal, self.observation, state["observation"]))
        if same and not ended and self._rewards == state["rewards"]:
            return True
        self.start(state["number"] + 1)
        return False

    def close(self) -> None:
        self._env.close()

    def _reset(self, number: int) -> None:
        result = self._env.reset(seed=derive(self._seed, number) >> 32)  # some envs need it to fit 32 bits
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise TypeError("reset must return (observation, info)")
        self._see(result[0])

    def _begin(self, number: int) -> None:
        self._number, self._length, self._rewards = number, 0, 0.0
        self._actions: list[Any] = []

    def _see(self, observation: Any) -> None:
        self.observation = []
        for name, part in self.spaces.parts.items():
            array = part.pick(observation)
            if array.shape != part.shape:
                raise ValueError(f"{name} has shape {array.shape}, where its space says {part.shape}")
            self.observation.append(part.cast(array, name))
        if self.camera:
            self.camera.shoot(self.observation)


def _number(reward: Any) -> float:
    return float(reward.item() if isinstance(reward, np.ndarray) else reward)


def _expect_env(env: Any, maker: str) -> GymEnv:
    if not isinstance(env, gymnasium.Env):
        raise UsageError(f"{maker} must return one gymnasium.Env; it returned {type(env).__name__}.")
    return env
