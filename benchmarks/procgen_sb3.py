"""SB3's PPO on Procgen, with okulo's network and settings. It takes its frames straight from EnvPool, so a
fault in okulo's env or in its PPO would show as a difference between the two.
"""

import time
from typing import Any

import envpool
import machine
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv, VecMonitor, VecNormalize
from torch import Tensor, nn

from okulo.nn.dense import orthogonal_
from okulo.nn.small_resnet import SmallResNet


class Pool(VecEnv):
    def __init__(self, game: str, count: int, levels: int, seed: int) -> None:
        task = f"{game.capitalize()}Easy-v0"
        self.pool = envpool.make_gymnasium(task, num_envs=count, num_threads=1, num_levels=levels, seed=seed)
        super().__init__(count, self.pool.observation_space, self.pool.action_space)

    def reset(self) -> np.ndarray:
        return self.pool.reset()[0]

    def step_async(self, actions: np.ndarray) -> None:
        self.pool.send(actions.astype(np.int32))

    def step_wait(self) -> tuple[Any, ...]:
        frames, rewards, terminated, truncated, _ = self.pool.recv()
        ended = terminated | truncated
        if ended.any():
            frames[ended] = self.pool.reset(np.flatnonzero(ended).astype(np.int32))[0]
        return frames, rewards, ended, [{} for _ in ended]

    def get_attr(self, attr_name: str, indices: Any = None) -> list[None]:
        return [None] * self.num_envs

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs

    def close(self) -> None:
        del self.pool

    set_attr = env_method = NotImplemented


class Features(BaseFeaturesExtractor):
    """okulo standardises frames by running statistics. Here those of the first frames stand for them."""

    def __init__(self, space: Any, frames: np.ndarray) -> None:
        super().__init__(space, 256)
        self.mean, self.deviation = frames.mean() / 255, frames.std() / 255
        self.layers = nn.Sequential(SmallResNet(space.shape), nn.Linear(SmallResNet.size, 256), nn.ReLU())
        orthogonal_(self.layers, 2**0.5)

    def forward(self, images: Tensor) -> Tensor:
        images = images.contiguous(memory_format=torch.channels_last)
        return self.layers((images - self.mean) / self.deviation)


def measure(game: str, steps: int, seed: int, episodes: int) -> dict[str, Any]:
    torch.set_num_threads(1)
    started = time.process_time()
    pool = Pool(game, 32, 200, seed)
    network = {
        "features_extractor_class": Features,
        "features_extractor_kwargs": {"frames": pool.reset()},
        "net_arch": [],
        "ortho_init": False,  # it would replace the convolutions' first weights
    }
    model = PPO(
        "CnnPolicy",
        VecNormalize(pool, norm_obs=False),
        learning_rate=LinearSchedule(1e-3, 0, 1),
        n_steps=64,
        batch_size=256,
        n_epochs=2,
        gae_lambda=0.9,
        ent_coef=0.01,
        policy_kwargs=network,
        seed=seed,
        device="cpu",
    )
    orthogonal_(model.policy.action_net, 0.01)
    orthogonal_(model.policy.value_net, 1)
    model.learn(steps)
    minutes = round((time.process_time() - started) / 60, 1)
    training, unseen = (
        evaluate_policy(model, VecMonitor(Pool(game, 20, levels, seed + 1000)), episodes, False)[0]
        for levels in (200, 0)
    )
    scores = {"training": float(training), "last": {"mean": float(unseen)}}
    return {"machine": machine.describe(), "steps": steps, "seed": seed, "minutes": minutes, **scores}
