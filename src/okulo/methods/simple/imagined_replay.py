"""Short imagined rollouts from real stacks, to replay beside real steps (MBPO; Janner et al., 2019)."""

import numpy as np
import torch

from okulo.buffers import Replay
from okulo.buffers.replay import Transitions
from okulo.core.policy import device_of, to_inputs
from okulo.core.state import State
from okulo.methods.dqn.policy import QPolicy
from okulo.methods.simple.model_env import WorldModelEnv
from okulo.methods.simple.settings import SimpleSettings


class ImaginedReplay:
    """A rollout starts with a random action, which shows what the real agent did not try there.

    It goes on with the best actions, so that an n-step return is the greedy policy's. Of each batch of steps,
    those that the model doubts most are dropped, and end their rollouts (Pan et al., 2020).
    """

    def __init__(self, envs: WorldModelEnv, settings: SimpleSettings, rng: np.random.Generator) -> None:
        self._envs = envs
        self._settings = settings
        self._rng = rng
        self._replay = Replay(envs.spaces, envs.num_envs, settings.dream_buffer_size)
        self._is_empty = True

    @torch.no_grad()
    def step(self, policy: QPolicy) -> None:
        envs = self._envs
        observation = envs.observation
        first = envs.first
        actions = envs.spaces.random_actions(observation, self._rng)
        if not first.all():
            going_on = {name: x[~first] for name, x in observation.items()}
            q = policy(policy.preprocess(to_inputs(going_on, device_of(policy))))
            actions[~first, 0] = q.argmax(1).cpu().numpy()
        step = envs.step(envs.spaces.actions.to_env(actions))
        is_doubtful = envs.doubt > np.quantile(envs.doubt, 1 - self._settings.doubt_share)
        self._replay.add(observation, first, actions, step)
        self._replay.drop_latest(is_doubtful)
        if (is_cut := is_doubtful & ~envs.first).any():
            envs.restart(is_cut)
        self._is_empty = self._is_empty and self._replay.is_empty

    def sample(self, n_step: int, gamma: float) -> Transitions | None:
        if self._is_empty:
            return None
        return self._replay.sample(self._settings.dream_batch_size, n_step, gamma, self._rng)

    def state_dict(self) -> State:
        parts = {"envs": self._envs.state_dict(), "replay": self._replay.state_dict()}
        return {"rng": self._rng.bit_generator.state, **parts}

    def load_state_dict(self, state: State) -> None:
        self._rng.bit_generator.state = state["rng"]
        self._envs.load_state_dict(state["envs"])
        self._replay.load_state_dict(state["replay"])
        self._is_empty = self._replay.is_empty
