"""One Gymnasium env, played so that its state can be saved."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, SupportsFloat

import gymnasium
import numpy as np

from okulo.envs.atari import AtariGame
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


class _Scorekeeper(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Sits under the user's wrappers, where rewards are still raw."""

    score = 0.0

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        self.score += _number(result[1])
        return result


class Player:
    """Plays one episode after another, each from its own seed.

    Any env that follows its seed can be saved this way: the state is the episode's number and its
    actions, and restoring replays them. A bare Atari game saves its emulator instead.
    """

    def __init__(self, recipe: Recipe, seed: int) -> None:
        game = _expect_env(recipe.make(), "The env factory")
        self._env: GymEnv
        self._env = self._scorekeeper = _Scorekeeper(game)
        for wrapper in recipe.wrappers:
            self._env = _expect_env(wrapper(self._env), "A wrapper")
        self._emulator = game if isinstance(game, AtariGame) and not recipe.wrappers else None
        self.spaces = describe(self._env.observation_space, self._env.action_space)
        if (
            isinstance(game, AtariGame)
            and game.shows_screen
            and self._env.observation_space is game.observation_space
        ):
            parts = {name: replace(part, from_screen=True) for name, part in self.spaces.parts.items()}
            self.spaces = replace(self.spaces, parts=parts)
        self.name = game.spec.id if game.spec else type(game.unwrapped).__name__
        self._recipe, self._seed = recipe, seed
        self.frames: list[np.ndarray] = []
        self.fps = float(self._env.metadata.get("render_fps") or 30)
        if recipe.filming:
            self._prepare_camera()

    def start(self, episode: int) -> None:
        self._episode, self._length, self._rewards = episode, 0, 0.0
        self._actions: list[Any] = []
        seed = derive(self._seed, episode) >> 32  # some envs pass it on to 32-bit generators
        result = self._env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise TypeError("reset must return (observation, info)")
        self._scorekeeper.score = 0.0
        self._see(result[0])

    def step(self, action: Any) -> tuple[list[np.ndarray], float, bool, bool, tuple[float, int] | None]:
        """Next observation, reward, terminated, truncated, and the score and length of a finished game."""
        reward, terminated, truncated, info = self._advance(action)
        truncated |= self._length == self._recipe.max_steps
        observation, game = self.observation, None
        if terminated or truncated:
            game = self._scorekeeper.score, self._length
            self.start(self._episode + 1)
        elif self._recipe.terminal_on_life_loss:
            terminated = info.get("life_lost", False)
        return observation, reward, terminated, truncated, game

    def state(self) -> State:
        state = {"episode": self._episode, "observation": self.observation, "rewards": self._rewards}
        if self._emulator:
            return state | {"emulator": self._emulator.state(), "length": self._length}
        return state | {"actions": np.array(self._actions, self.spaces.actions.dtype)}

    def restore(self, state: State) -> bool:
        """Return to `state`, or start a new episode and return False if the env does not get there."""
        self.start(state["episode"])
        if self._emulator:
            self._emulator.restore(state["emulator"])
            self.observation = [array.copy() for array in state["observation"]]
            self._length = state["length"]
            self._rewards = self._scorekeeper.score = state["rewards"]
            return True
        ended = any(any(self._advance(action)[1:3]) for action in state["actions"])
        same = all(map(np.array_equal, self.observation, state["observation"]))
        if same and not ended and self._rewards == state["rewards"]:
            return True
        self.start(state["episode"] + 1)
        return False

    def close(self) -> None:
        self._env.close()

    def _advance(self, action: Any) -> tuple[float, bool, bool, dict[str, Any]]:
        if not self._emulator:
            self._actions.append(action)
        # The env gets its own array, because some clip the action in place.
        given = int(action) if self.spaces.actions.kind == "discrete" else np.array(action)
        observation, reward, terminated, truncated, info = self._env.step(given)
        reward = _number(reward)
        self._length += 1
        self._rewards += reward
        self._see(observation)
        return reward, bool(terminated), bool(truncated), info

    def _see(self, observation: Any) -> None:
        self.observation = []
        for name, part in self.spaces.parts.items():
            array = part.pick(observation)
            if array.shape != part.shape:
                raise ValueError(f"{name} has shape {array.shape}, where its space says {part.shape}")
            if array.dtype.kind == "f" and part.dtype != "float32" and not np.isfinite(array).all():
                raise ValueError(f"{name} holds NaN or infinity")  # the cast below would hide it
            self.observation.append(array.astype(part.dtype))  # a copy, because envs reuse their arrays
        if self._recipe.filming:
            self.frames.append(self._picture())

    def _prepare_camera(self) -> None:
        if "rgb_array" in self._env.metadata.get("render_modes", ()):
            self._env.unwrapped.render_mode = "rgb_array"
        elif not self.spaces.has_images:
            raise UsageError("This env cannot be filmed: it has no rgb_array render mode and no images.")

    def _picture(self) -> np.ndarray:
        if self._env.render_mode == "rgb_array":
            return np.array(self._env.render(), np.uint8)
        pairs = zip(self.spaces.parts.values(), self.observation, strict=True)
        part, image = next(pair for pair in pairs if pair[0].kind == "image")
        image = image[-1] if image.ndim == 4 else np.atleast_3d(image)
        if len(part.shape) > 2 and not part.channels_last:
            image = np.moveaxis(image, 0, -1)
        image = image if image.shape[-1] == 3 else image[..., [-1] * 3]
        return (image * (255 / part.scale)).clip(0, 255).astype(np.uint8)


def _number(reward: Any) -> float:
    return float(reward.item() if isinstance(reward, np.ndarray) else reward)


def _expect_env(env: Any, maker: str) -> GymEnv:
    if not isinstance(env, gymnasium.Env):
        raise UsageError(f"{maker} must return one gymnasium.Env; it returned {type(env).__name__}.")
    return env
