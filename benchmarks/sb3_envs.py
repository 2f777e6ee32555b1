"""Stable-Baselines3's test envs under ids, such as `sb3_envs:BitFlipping15-v0`."""

import gymnasium

_ENVS = "stable_baselines3.common.envs"

gymnasium.register("BitFlipping15-v0", f"{_ENVS}:BitFlippingEnv", kwargs={"n_bits": 15, "max_steps": 15})
gymnasium.register("IdentityDiscrete-v0", f"{_ENVS}:IdentityEnv", kwargs={"dim": 4})
gymnasium.register("IdentityMultiDiscrete-v0", f"{_ENVS}:IdentityEnvMultiDiscrete", kwargs={"dim": 4})
gymnasium.register("IdentityMultiBinary-v0", f"{_ENVS}:IdentityEnvMultiBinary", kwargs={"dim": 4})
gymnasium.register("IdentityBox-v0", f"{_ENVS}:IdentityEnvBox", kwargs={"eps": 0.5})
