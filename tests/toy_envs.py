"""Tiny envs with known answers. Each has two discrete actions, or with `continuous` one number in -1..1."""

import copy
import os
import signal

import gymnasium
import numpy as np
from gymnasium import spaces


class Toy(gymnasium.Env):
    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)

    def __init__(self, continuous=False):
        self.continuous = continuous
        self.action_space = spaces.Box(-1, 1, (1,), np.float32) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.coin = 0, float(self.np_random.choice([-1, 1]))
        return self.observe(), {}

    def step(self, action):
        assert action in self.action_space, action
        self.time += 1
        reward, terminated, truncated = self.outcome(
            float(action[0]) if self.continuous else 2.0 * action - 1
        )
        return self.observe(), reward, terminated, truncated, {}

    def observe(self):
        return np.ones(1, np.float32)

    def outcome(self, choice):
        """Reward, terminated and truncated, for a choice between -1 and 1."""
        return 1.0, True, False


class PaysOne(Toy):
    pass


class PaysObservation(Toy):
    def observe(self):
        return np.array([self.coin], np.float32)

    def outcome(self, choice):
        return self.coin, True, False


class PaysLater(Toy):
    def observe(self):
        return np.array([2 * self.time - 1], np.float32)

    def outcome(self, choice):
        return float(self.time == 2), self.time == 2, False


class Bandit(Toy):
    def outcome(self, choice):
        return choice, True, False


class ObservedBandit(PaysObservation):
    def outcome(self, choice):
        return choice * self.coin, True, False


class TimeLimited(Toy):
    def outcome(self, choice):
        return 1.0, False, self.time == 5


class Recall(Toy):
    """Shows a coin once, and asks for it three steps later."""

    def observe(self):
        return np.array([self.coin * (self.time == 0)], np.float32)

    def outcome(self, choice):
        return choice * self.coin * (self.time == 4), self.time == 4, False


class Counter(Toy):
    """Observes (episode, step), where the episode is a random number, and pays the step."""

    observation_space = spaces.Box(0, 2**20, (2,), np.float32)

    def observe(self):
        if self.time == 0:
            self.episode = int(self.np_random.integers(2**20))
        return np.array([self.episode, self.time], np.float32)

    @staticmethod
    def length(episode):
        return episode % 7 + 1

    @staticmethod
    def terminates(episode):
        return episode % 2 == 0

    def outcome(self, choice):
        ends = self.time == self.length(self.episode)
        return (
            float(self.time),
            ends and self.terminates(self.episode),
            ends and not self.terminates(self.episode),
        )


class Walk(Toy):
    """A noisy walk whose every action and reward matters, and whose episodes end in both ways."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)

    def __init__(self, continuous=False, pay=3.0):
        super().__init__(continuous)
        self.pay = pay

    def observe(self):
        if self.time == 0:
            self.place = self.np_random.normal()
        return np.array([self.place, self.time / 10], np.float32)

    def outcome(self, choice):
        self.place += 0.5 * choice + 0.3 * self.np_random.normal()
        return self.pay * (1 - abs(self.place)), abs(self.place) > 2, self.time == 12


class Target(Toy):
    """The best action in Box(2, 5) is 4.25."""

    def __init__(self, continuous=True):
        super().__init__(continuous)
        self.action_space = spaces.Box(2, 5, (1,), np.float32)

    def outcome(self, choice):
        return -((choice - 4.25) ** 2), True, False


class Faulty(Walk):
    """Misbehaves at its own step number `at`, while the file `while_exists` does, if one is named."""

    def __init__(self, continuous=False, fault="reward", at=30, while_exists=None):
        super().__init__(continuous)
        self.fault, self.at, self.flag, self.steps = fault, at, while_exists, 0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.steps += 1
        if self.steps == self.at and (self.flag is None or os.path.exists(self.flag)):  # noqa: PTH110
            if self.fault == "raise":
                raise ZeroDivisionError("the simulator broke")
            if self.fault == "die":
                os.kill(os.getpid(), signal.SIGKILL)
            faults = {"observation": observation * np.nan, "shape": observation[:1]}
            observation, reward = (
                faults.get(self.fault, observation),
                {"reward": np.nan, "huge": 3e38}.get(self.fault, reward),
            )
        return observation, reward, *rest


class Unseeded(Walk):
    def observe(self):
        return super().observe() + np.random.default_rng().normal(size=2).astype(np.float32)


class Chatty(Walk):
    def reset(self, **options):
        print("a new episode")
        return super().reset(**options)


class AnySpaces(gymnasium.Env):
    """Random observations of any space. Refuses an action that is not in its space."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = copy.deepcopy(observation_space), action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.time = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space, action
        self.time += 1
        return self.observation_space.sample(), float(np.sum(action)), False, self.time == 4, {}


class Sprites(gymnasium.Env):
    """Over a lattice of dots: a small square and a wide bar that jump about, and a square that stays."""

    observation_space = spaces.Box(0, 255, (48, 48, 3), np.uint8)
    action_space = spaces.Discrete(2)
    SIZES, COLOURS = np.array([(3, 3), (3, 13), (5, 5)]), [(255, 60, 0), (0, 220, 90), (230, 230, 255)]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.corners = 0, np.zeros((3, 2), int)
        return self.draw(moving=3), {}

    def step(self, action):
        self.time += 1
        return self.draw(moving=2), float(action), False, self.time == 10, {}

    def draw(self, moving):
        frame = np.full((48, 48, 3), (10, 20, 70), np.uint8)
        frame[np.ix_(*[np.arange(48) % 8 // 3 == 1] * 2)] = 255, 255, 70
        for index, (size, colour) in enumerate(zip(self.SIZES, self.COLOURS, strict=True)):
            if index < moving:  # each in its own third
                self.corners[index] = self.np_random.integers(
                    (16 * index + 2, 1), (16 * index + 14, 47) - size
                )
            (top, left), (height, width) = self.corners[index], size
            frame[top : top + height, left : left + width] = colour
        self.centres = self.corners + (self.SIZES - 1) / 2
        return frame


def labelled_sprites(count=30):
    env = Sprites()
    frames, centres = zip(*((env.reset(seed=seed)[0], env.centres) for seed in range(count)), strict=True)
    return {"frames": np.array(frames), "centres": np.array(centres, np.float32)}


for _env in (Walk, Faulty, Unseeded, Chatty, Bandit, Sprites):
    gymnasium.register(f"{_env.__name__}-v0", f"toy_envs:{_env.__name__}")
