"""Play a Gymnasium VectorEnv as single envs, each of which can be reset, saved and restored on its own."""

import copy
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from okulo.core.errors import UsageError
from okulo.envs.layers import EnvFactory, GymEnv

AnyVector = VectorEnv[Any, Any, Any]


def sub_factories(env: object) -> Sequence[EnvFactory]:
    """Those of a vector that only steps ordinary envs. okulo makes them itself, so no autoreset applies."""
    return tuple(vars(env)["env_fns"]) if type(env) in (SyncVectorEnv, AsyncVectorEnv) else ()


def factory_of(vector: AnyVector) -> Any:
    """Training and evaluation each need their own. The user's vector is left as it is."""
    if factories := sub_factories(vector):
        return functools.partial(SyncVectorEnv, factories)
    return functools.partial(_copy_of, vector)


def _copy_of(vector: AnyVector) -> AnyVector:
    """A vector keeps what it was made from. If that was a generator, it is spent, and cannot be copied."""
    factories = getattr(vector.unwrapped, "env_fns", None)
    return copy.deepcopy(vector, {id(factories): ()} if isinstance(factories, Iterator) else {})


def single(vector: AnyVector, index: int) -> GymEnv:
    if factories := sub_factories(vector):
        vector.close()
        return factories[index % len(factories)]()
    layer = vector
    while isinstance(layer, VectorWrapper):
        if hasattr(layer, "obs_rms"):
            vector.close()
            raise UsageError(
                f"The statistics of the vector wrapper {type(layer).__name__} could not reach evaluation. "
                "Leave it out, and use --normalize-observations."
            )
        layer = layer.env
    return FirstOfVector(vector)


class FirstOfVector(gymnasium.Env[Any, Any]):
    """The first env of a vector. It is reset after each episode, so a reset step is never taken."""

    has_hidden_state = True

    def __init__(self, vector: AnyVector) -> None:
        self.vector = vector
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space
        self.metadata = {
            **vector.metadata,
            "render_modes": [vector.render_mode] if vector.render_mode else [],
        }
        self.render_mode = vector.render_mode
        self.spec = vector.spec
        self._is_reset_by_caller = vector.metadata.get("autoreset_mode") == AutoresetMode.DISABLED
        self.max_episode_steps = vector.spec and vector.spec.max_episode_steps

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        # It gives its envs the seeds from this one up, and some take only 31 bits.
        observations, info = self.vector.reset(seed=seed and seed >> 2, options=options)
        return self._first(observations), _first_info(info)

    def step(self, action: Any) -> Any:
        count = self.vector.num_envs
        empty: Any = create_empty_array(self.action_space, count)
        actions = concatenate(self.action_space, [action] * count, empty)
        observations, rewards, terminated, truncated, infos = self.vector.step(actions)
        observation = self._first(observations)
        info = _first_info(infos)
        if (
            self._is_reset_by_caller
            and (ended := np.logical_or(terminated, truncated)).any()
            and not ended[0]
        ):
            self.vector.reset(options={"reset_mask": ended})
        if (terminated[0] or truncated[0]) and "final_obs" in info:  # it has reset in the same step
            observation = info["final_obs"]
            info = info.get("final_info", info)
        return observation, float(rewards[0]), bool(terminated[0]), bool(truncated[0]), info

    def render(self) -> Any:
        return (self.vector.render() or [None])[0]

    def close(self) -> None:
        self.vector.close()

    def _first(self, observations: Any) -> Any:
        return next(iterate(self.vector.observation_space, observations))


def _first_info(infos: dict[str, Any]) -> dict[str, Any]:
    """A vector's info has an array for each key, and under `_key` which of its entries are set."""
    return {
        key: _first_info(value)
        if isinstance(value, dict)
        else value[0]
        if isinstance(value, np.ndarray)
        else value
        for key, value in infos.items()
        if not key.startswith("_") and infos.get(f"_{key}", [True])[0]
    }
