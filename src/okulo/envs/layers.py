"""A Gymnasium env as its layers: the env itself, and each wrapper around it."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium import wrappers

GymEnv = gymnasium.Env[Any, Any]
EnvFactory = Callable[[], GymEnv]
EnvWrapper = Callable[[GymEnv], GymEnv]
Layers = dict[str, GymEnv]
"""Innermost first, by the names of their classes. A second layer of one class is `Name 2`."""

_ADDED_BY_MAKE = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
_LIMITS = ("max_episode_steps", "_max_episode_steps", "max_steps", "_max_steps", "horizon")


def layers_of(env: GymEnv) -> Layers:
    chain = [env]
    while isinstance(chain[-1], gymnasium.Wrapper):
        chain.append(chain[-1].env)
    layers, counts = {}, Counter[str]()
    for layer in reversed(chain):
        name = type(layer).__name__
        counts[name] += 1
        layers[name if counts[name] == 1 else f"{name} {counts[name]}"] = layer
    return layers


def is_standard(layers: Layers) -> bool:
    """Whether all are known to draw from `np_random` alone, and to carry nothing between episodes."""
    return all(
        type(layer) in _ADDED_BY_MAKE or type(layer).__module__.startswith(("gymnasium.envs.", "okulo."))
        for layer in layers.values()
    )


def time_limit(layers: Layers) -> int | None:
    """The longest limit on an episode's steps that a layer declares, under one of the usual names."""
    limits = [getattr(layer, name, None) for layer in layers.values() for name in _LIMITS]
    return max((int(x) for x in limits if isinstance(x, int | float) and 0 < x < 2**63), default=None)
