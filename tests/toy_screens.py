"""Tiny pixel envs with known answers, for the world model."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Screen(gymnasium.Env):
    observation_space = spaces.Box(0, 255, (8, 8, 3), np.uint8)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.begin()
        return self.draw(), {}

    def step(self, action):
        assert action in self.action_space
        self.time += 1
        outcome = self.outcome(action)
        return self.draw(), *outcome, {}

    def draw(self):
        frame = np.zeros(self.observation_space.shape, np.uint8)
        self.paint(frame)
        return frame


class Clock(Screen):
    """Shows its time and last action, pays ten times its time, and ends in either way at step `length`."""

    action_space = spaces.Discrete(3, start=5)

    def __init__(self, length=0):
        self.fixed = length

    def begin(self):
        self.length, self.action = self.fixed or int(self.np_random.integers(1, 8)), 0

    def outcome(self, action):
        self.action, is_over = action, self.time == self.length
        return 10.0 * self.time, is_over and self.length % 2 == 1, is_over and self.length % 2 == 0

    def paint(self, frame):
        frame[0, self.time, 0] = frame[1, self.action, 1] = 255


class Coin(Screen):
    """Falls heads, and pays 1, three times in four."""

    def begin(self):
        self.side = 0

    def outcome(self, action):
        self.side = 1 if self.np_random.random() < 0.75 else 2
        return float(self.side == 1), False, self.time == 12

    def paint(self, frame):
        frame[2:6, 2:6, self.side] = 255


class Fork(Screen):
    """The first action chooses: 0 pays nothing, 1 pays 1 at the fourth step, and 2 pays 1 at the second."""

    action_space = spaces.Discrete(3)

    def begin(self):
        self.way = 3

    def outcome(self, action):
        self.way = action if self.time == 1 else self.way
        return float((self.way, self.time) in ((1, 4), (2, 2))), self.time == 5, False

    def paint(self, frame):
        frame[2 * self.way : 2 * self.way + 2, self.time] = 255


class Dial(Screen):
    """Lights the column that its action names, and pays 1 for a column of the right half."""

    action_space = spaces.Box(0, 4, (1,), np.float32)

    def begin(self):
        self.column = None

    def outcome(self, action):
        self.column = min(3, int(action[0]))
        return float(self.column >= 2), self.time == 4, False

    def paint(self, frame):
        if self.column is not None:
            frame[:, 2 * self.column] = 255


class Unseeded(Coin):
    def paint(self, frame):
        frame[:] = np.random.default_rng().integers(256, size=frame.shape)


gymnasium.register("Clock-v0", Clock)
