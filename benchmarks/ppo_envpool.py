"""PPO on EnvPool in one file, in the manner of CleanRL: what people who care for speed would run.

Its networks and default settings are Stable-Baselines3's, like those of the other racers.
"""

from typing import Any

import envpool
import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Categorical

LR, GAMMA, GAE_LAMBDA, CLIP_RANGE, VALUE_COEF, MAX_GRAD_NORM = 3e-4, 0.99, 0.95, 0.2, 0.5, 0.5


def initialised(layer: Any, gain: float = 2**0.5) -> nn.Module:
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


class Agent(nn.Module):
    def __init__(self, shape: tuple[int, ...], actions: int) -> None:
        super().__init__()
        self.has_images = len(shape) == 3

        def head(outputs: int, gain: float) -> nn.Module:
            if self.has_images:
                return initialised(nn.Linear(512, outputs), gain)
            hidden = [x for inputs in (shape[0], 64) for x in (initialised(nn.Linear(inputs, 64)), nn.Tanh())]
            return nn.Sequential(*hidden, initialised(nn.Linear(64, outputs), gain))

        self.trunk = nn.Sequential()
        if self.has_images:
            for sizes in ((shape[0], 32, 8, 4), (32, 64, 4, 2), (64, 64, 3, 1)):
                self.trunk.extend([initialised(nn.Conv2d(*sizes)), nn.ReLU()])
            self.trunk.extend([nn.Flatten(), initialised(nn.Linear(3136, 512)), nn.ReLU()])
        self.actor, self.critic = head(actions, 0.01), head(1, 1.0)

    def forward(self, observations: Tensor) -> tuple[Categorical, Tensor]:
        features = self.trunk(observations / 255.0 if self.has_images else observations)
        return Categorical(logits=self.actor(features), validate_args=False), self.critic(features)[:, 0]


class PPO:
    def __init__(self, env: str, num_envs: int, seed: int, threads: int, device: str) -> None:
        torch.manual_seed(seed)
        torch.set_num_threads(threads)
        is_atari = "NoFrameskip" in env
        options = {"episodic_life": True, "reward_clip": True} if is_atari else {}
        task = env.replace("NoFrameskip-v4", "-v5")
        self.envs = envpool.make_gymnasium(task, num_envs=num_envs, num_threads=threads, seed=seed, **options)
        self.device = torch.device(device)
        self.agent = Agent(self.envs.observation_space.shape, self.envs.action_space.n).to(device)
        self.optimizer = torch.optim.Adam(self.agent.parameters(), LR, eps=1e-5)

    def learn(self, steps: int, n_steps: int = 2048, batch_size: int = 64, n_epochs: int = 10) -> None:
        observation = torch.from_numpy(self.envs.reset()[0]).to(self.device)
        observations = observation.new_zeros(n_steps, *observation.shape)
        actions, log_probs, rewards, dones, values, advantages = torch.zeros(
            6, n_steps, len(observation), device=self.device
        )
        for _ in range(steps // rewards.numel()):
            with torch.no_grad():
                for time in range(n_steps):
                    observations[time] = observation
                    policy, values[time] = self.agent(observation)
                    actions[time] = action = policy.sample()
                    log_probs[time] = policy.log_prob(action)
                    seen, reward, terminated, truncated, _ = self.step(action.cpu().numpy())
                    observation = torch.from_numpy(seen).to(self.device)
                    rewards[time], dones[time] = map(torch.from_numpy, (reward, terminated | truncated))
                next_value, advantage = self.agent(observation)[1], torch.zeros_like(values[0])
                for time in reversed(range(n_steps)):
                    discount = GAMMA * (1 - dones[time])
                    error = rewards[time] + discount * next_value - values[time]
                    advantages[time] = advantage = error + discount * GAE_LAMBDA * advantage
                    next_value = values[time]
            columns = observations, actions, log_probs, advantages, advantages + values
            self.update([x.flatten(0, 1) for x in columns], batch_size, n_epochs)

    def step(self, actions: np.ndarray) -> tuple[Any, ...]:
        return self.envs.step(actions)

    def update(self, columns: list[Tensor], batch_size: int, n_epochs: int) -> None:
        for _ in range(n_epochs):
            for rows in torch.randperm(len(columns[0]), device=self.device).split(batch_size):
                observations, actions, log_probs, advantages, returns = (x[rows] for x in columns)
                advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
                policy, values = self.agent(observations)
                ratios = (policy.log_prob(actions) - log_probs).exp()
                clipped = ratios.clamp(1 - CLIP_RANGE, 1 + CLIP_RANGE)
                policy_loss = -torch.min(ratios * advantages, clipped * advantages).mean()
                self.optimizer.zero_grad()
                (policy_loss + VALUE_COEF * (values - returns).square().mean()).backward()
                nn.utils.clip_grad_norm_(self.agent.parameters(), MAX_GRAD_NORM)
                self.optimizer.step()
