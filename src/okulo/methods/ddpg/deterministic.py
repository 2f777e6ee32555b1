"""The networks and the exploration that DDPG and TD3 share. Their updates are in their own files."""

from typing import TypeVar

import numpy as np
from torch import Tensor

from okulo.core.policy import Inputs
from okulo.core.trainer import Context
from okulo.methods.common.continuous import ContinuousAgent
from okulo.methods.common.exploration import ActionNoise
from okulo.methods.ddpg.settings import DDPGSettings
from okulo.nn.continuous import DeterministicPolicy
from okulo.nn.optimizer import Target

S = TypeVar("S", bound=DDPGSettings)


class DeterministicAgent(ContinuousAgent[S]):
    policy: DeterministicPolicy
    policy_class = DeterministicPolicy

    def __init__(self, settings: S, context: Context) -> None:
        super().__init__(settings, context)
        self.target_actor = Target(self.policy, self.actor_optimizer)
        self.noise = ActionNoise(self.envs.num_envs, self.envs.spaces.actions.size)
        self.saved |= {"target_actor": self.target_actor, "noise": self.noise}

    def sync_target(self) -> None:
        super().sync_target()
        self.target_actor.sync(1.0)

    def propose(self, inputs: Inputs, rng: np.random.Generator) -> Tensor:
        return self.policy(self.policy.preprocess(inputs))

    def explore(self) -> np.ndarray:
        std = self.now(self.settings.noise_std)
        theta = self.settings.ou_theta if self.settings.noise == "ou" else 1
        return self.noise.add(self.proposal(), std, self.envs.first, theta, self.rng)

    def sync_targets(self) -> None:
        self.target_actor.sync(self.settings.tau)
        self.target_critics.sync(self.settings.tau)

    def schedules(self) -> dict[str, float]:
        return super().schedules() | {"noise_std": self.now(self.settings.noise_std)}
