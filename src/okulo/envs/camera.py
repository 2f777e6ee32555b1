"""Pictures of a Gymnasium env, for videos."""

from typing import Any

import gymnasium
import numpy as np

from okulo.core import images
from okulo.core.errors import UsageError
from okulo.core.spaces import Spaces
from okulo.envs import suites


class Camera:
    """Records what the env renders or, if it cannot render, the first image that it observes."""

    def __init__(self, env: gymnasium.Env[Any, Any], spaces: Spaces) -> None:
        self._env = env
        self._parts = list(spaces.parts.values())
        self._renders = "rgb_array" in env.metadata.get("render_modes", ())
        self._frames: list[np.ndarray] = []
        if self._renders:
            suites.start_rendering(env)
        elif not spaces.has_images:
            raise UsageError(
                "No video can be made of this env: it has no rgb_array render mode and no images."
            )

    def shoot(self, observation: list[np.ndarray]) -> None:
        self._frames.append(images.rendered(self._env.render()) if self._renders else self._rgb(observation))

    def take(self) -> list[np.ndarray]:
        frames = self._frames
        self._frames = []
        return frames

    def _rgb(self, observation: list[np.ndarray]) -> np.ndarray:
        part, image = next(
            pair for pair in zip(self._parts, observation, strict=True) if pair[0].kind == "image"
        )
        return images.to_colour(part.pictures(image[None])[0])
