"""Play training's envs without an agent."""

import contextlib

import numpy as np

from okulo.config.planning import plan


def envs_of(env, wrappers=(), **settings):
    return contextlib.closing(
        plan("ppo", env, {"num_envs": 2} | settings, wrappers=wrappers).source.for_training(0)
    )


def play(envs, steps):
    rng = np.random.default_rng(steps)
    actions = envs.spaces.actions
    return [envs.step(actions.to_env(actions.random(envs.num_envs, rng)))[:5] for _ in range(steps)]
