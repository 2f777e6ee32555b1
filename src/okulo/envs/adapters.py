"""Layers that okulo puts directly around an env, beneath the scorekeeper and the user's wrappers."""

import copy
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium import spaces

from okulo.core import images
from okulo.core.errors import UsageError
from okulo.envs import suites
from okulo.envs.layers import GymEnv
from okulo.envs.scorekeeper import reward_of

StepResult = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]


class RepeatAction(gymnasium.Wrapper[Any, Any, Any, Any]):
    """A step lasts so many of the env's, or until the episode ends. Their rewards are summed."""

    def __init__(self, env: GymEnv, times: int) -> None:
        super().__init__(env)
        self._times = times

    def step(self, action: Any) -> StepResult:
        total = 0.0
        infos: dict[str, Any] = {}
        for _ in range(self._times):
            observation, reward, terminated, truncated, info = self.env.step(copy.deepcopy(action))
            total += reward_of(reward)
            infos |= info
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, infos


class RenderedPixels(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Observe what the env renders, shrunk to a square, and nothing else."""

    def __init__(self, env: GymEnv, side: int) -> None:
        super().__init__(env)
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            raise UsageError("--from-pixels needs an env with the render mode rgb_array, and this has none.")
        suites.start_rendering(env, side)
        self._side = side
        self.observation_space = spaces.Box(0, 255, (side, side, 3), np.uint8)

    def observation(self, observation: Any) -> np.ndarray:
        return images.resize(images.rendered(self.env.render()), self._side, self._side)
