"""Tiny envs with masks, goals, nested actions, pictures and `info`, and a wrapper."""

import gymnasium
import numpy as np
from gymnasium import spaces
from toy_envs import Walk


class Masked(gymnasium.Env):
    """Two steps. The first pays nothing. In the second, action `a` pays `a`, and the highest are illegal.

    It shows how many actions are legal, unless it is `blind`. An illegal action raises.
    """

    action_space = spaces.Discrete(4)

    def __init__(self, way="info", fault=None, at=0, blind=False):
        self.way, self.fault, self.at, self.blind, self.steps = way, fault, at, blind, 0
        self.observation_space = spaces.Box(-4, 4, (2,))
        if way == "observation":
            self.observation_space = spaces.Dict(
                state=self.observation_space, action_mask=spaces.MultiBinary(4)
            )
        if way == "method":
            self.action_masks = self.mask

    def mask(self):
        mask = (np.arange(4) < self.legal).astype(np.int8)
        return {"empty": mask * 0, "size": mask[:3]}.get(self.fault, mask) if self.steps >= self.at else mask

    def observe(self):
        self.legal = int(self.np_random.integers(2, 4)) if self.time else 4
        state = np.array([self.time, 0 if self.blind else self.legal - 2.5], np.float32)
        if self.way == "observation":
            return {"state": state, "action_mask": self.mask()}, {}
        return state, {"action_mask": self.mask()} if self.way == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe()

    def step(self, action):
        assert action < self.legal, "an illegal action"
        reward = float(action * self.time)
        self.time += 1
        self.steps += 1
        observation, info = self.observe()
        return observation, reward, self.time == 2, False, info


class Bits(gymnasium.Env):
    """Flip one bit a step, until they equal the goal's."""

    def __init__(self, count=8):
        self.count = count
        parts = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = spaces.Dict({name: spaces.MultiBinary(count) for name in parts})
        self.action_space = spaces.Discrete(count)

    def observe(self):
        return {"observation": self.bits.copy(), "achieved_goal": self.bits.copy(), "desired_goal": self.goal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, self.count), dtype=np.int8)
        self.time = 0
        return self.observe(), {}

    def compute_reward(self, achieved, desired, info):
        return -(achieved != desired).any(-1).astype(float)

    def compute_terminated(self, achieved, desired, info):
        return (achieved == desired).all()

    def step(self, action):
        self.bits[action] ^= 1
        self.time += 1
        reward = self.compute_reward(self.bits, self.goal, {})
        return self.observe(), reward, reward == 0, self.time == self.count, {"is_success": reward == 0}


class Reach(gymnasium.Env):
    """Bring a point within 0.15 of a goal, and stay there."""

    observation_space = spaces.Dict({x: spaces.Box(-2, 2, (2,)) for x in ("achieved_goal", "desired_goal")})
    action_space = spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.point, self.goal = self.np_random.uniform(-1, 1, (2, 2)).astype(np.float32)
        self.time = 0
        return {"achieved_goal": self.point, "desired_goal": self.goal}, {}

    def compute_reward(self, achieved, desired, info):
        return -(np.linalg.norm(achieved - desired, axis=-1) > 0.15).astype(float)

    def step(self, action):
        self.point = np.clip(self.point + 0.3 * action, -2, 2)
        self.time += 1
        reward = self.compute_reward(self.point, self.goal, {})
        observation = {"achieved_goal": self.point, "desired_goal": self.goal}
        return observation, reward, False, self.time == 10, {"is_success": reward == 0}


class Nested(gymnasium.Env):
    """One step. Each choice pays 1 if it is its highest, and each number pays itself."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def pay(self, action, space):
        if isinstance(space, spaces.Dict):
            return sum(self.pay(action[key], space[key]) for key in space)
        if isinstance(space, spaces.Tuple):
            return sum(map(self.pay, action, space))
        if isinstance(space, spaces.Discrete):
            return action == space.start + space.n - 1
        return np.sum(action if space.dtype.kind == "f" else action == space.high)

    def step(self, action):
        assert action in self.action_space, action
        return np.ones(1, np.float32), float(self.pay(action, self.action_space)), True, False, {}


class Lamp(gymnasium.Env):
    """Only its picture tells which of the two sides pays."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, render_mode=None, continuous=False):
        self.render_mode = render_mode
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float((np.sum(action) > 0) == self.side), True, False, {}

    def render(self):
        frame = np.zeros((60, 80, 3), np.uint8)
        frame[:, 40 * self.side : 40 * self.side + 40] = 255
        return frame


class Telling(Walk):
    """Episodes of 3 steps. `fuel` comes at every step, `rare` at the first, and success depends on a coin."""

    def step(self, action):
        observation, *_ = super().step(action)
        info = {"fuel": np.float32(10 - self.time), "words": "none", "is_success": self.coin > 0}
        return observation, self.coin, self.time == 3, False, info | ({"rare": 5} if self.time == 1 else {})


class Scale(gymnasium.ObservationWrapper):
    def __init__(self, env, by=1.0, fails_at=None):
        super().__init__(env)
        self.by, self.fails_at, self.count = float(by), fails_at, 0

    def observation(self, observation):
        self.count += 1
        if self.count == self.fails_at:
            raise KeyError("the wrapper broke")
        return observation * np.float32(self.by)


for _env in (Masked, Bits, Reach, Lamp, Telling):
    gymnasium.register(f"{_env.__name__}-v0", f"task_envs:{_env.__name__}")
