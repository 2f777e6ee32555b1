"""Keep the raw score of a game, under the user's wrappers."""

import math
from collections.abc import Sequence
from typing import Any, SupportsFloat

import gymnasium
import numpy as np

from okulo.envs.layers import GymEnv, chain_of


class Scorekeeper(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Sits under the user's wrappers, where rewards are still raw and games still whole."""

    score = 0.0
    resets = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self.score = 0.0
        self.resets = self.resets + 1
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        reward = reward_of(result[1])
        if not math.isfinite(reward):  # a wrapper could hide it from everything but the score
            raise ValueError(f"the env returned a reward of {reward}")
        self.score += reward
        return result


Scorekeeper.__name__ = "_Scorekeeper"  # checkpoints hold its score under this name


def scorekeeper_in(env: GymEnv) -> Scorekeeper | None:
    while isinstance(env, gymnasium.Wrapper) and not isinstance(env, Scorekeeper):
        env = env.env
    return env if isinstance(env, Scorekeeper) else None


def add_scorekeeper(env: GymEnv, wrappers: Sequence[type]) -> Scorekeeper:
    """After a wrapper has replaced its env. `wrappers` were outside the last scorekeeper, outermost first."""
    holder: Any = env
    for layer, kind in zip(chain_of(env)[:-1], wrappers, strict=False):
        if type(layer) is not kind:
            break
        holder = layer
    holder.env = Scorekeeper(holder.env)
    return holder.env


def reward_of(reward: Any) -> float:
    return float(reward.item() if isinstance(reward, np.ndarray) else reward)
