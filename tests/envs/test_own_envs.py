"""Envs and wrappers as people write them give right results."""

import collections
import ctypes
import enum
import itertools
import random
import time

import gymnasium
import numpy as np
import pytest
import torch
import toy_envs
from gymnasium import spaces
from gymnasium.wrappers import NormalizeObservation
from helpers import assert_same_run, metrics, same_weights, train
from playing import envs_of, play

import okulo
from okulo.core.actions import Actions
from okulo.core.errors import OkuloWarning, UsageError
from okulo.core.spaces import Spaces

pytestmark = pytest.mark.filterwarnings("error::okulo.OkuloWarning")


# One instance for all


def test_one_instance_for_all_envs_is_refused_with_the_right_form():
    env = gymnasium.make("CartPole-v1")
    run = train("ppo", "CartPole-v1", steps=64)
    for call in (
        lambda: train("ppo", lambda: env, "shared"),
        lambda: train("ppo", lambda: gymnasium.wrappers.TimeLimit(env, 9), "shared"),
        lambda: train("ppo", "CartPole-v1", "shared", wrappers=[lambda _: env]),
        lambda: okulo.evaluate(run, env=lambda: env),
    ):
        with pytest.raises(UsageError, match=r"same CartPoleEnv each time.*lambda: gymnasium.make"):
            call()


def test_envs_that_share_their_state_in_a_class_attribute_are_refused():
    class Shared(toy_envs.TimeLimited):
        path = []

        def observe(self):
            self.path[:] = [*self.path, 1] if self.time else []
            return np.float32([len(self.path)])

    with pytest.raises(UsageError, match="disturb each other"):
        train("ppo", Shared)


# Random streams


class Dice(toy_envs.Toy):
    observation_space = spaces.Box(-9, 9, (6,), np.float32)
    faces = spaces.Dict({"face": spaces.Discrete(6)})

    def __init__(self):
        super().__init__()
        self.bias = spaces.Box(0, 1).sample().item() + np.random.rand()

    def observe(self):
        draws = random.gauss(), np.random.randn(), self.action_space.sample(), self.faces.sample()["face"]
        return np.float32([*draws, torch.rand(()), self.bias])

    def outcome(self, choice):
        return choice * random.random(), self.time == 7, False


@pytest.mark.usefixtures("forking")
@pytest.mark.usefixtures("without_kinds")
def test_an_env_that_draws_from_global_streams_and_spaces_follows_the_seed():
    train("ppo", Dice, "plain", eval_every=0)
    train("ppo", Dice, "evaluated")
    for steps, processes in [(64, 0), (128, 2), (256, 0)]:
        train("ppo", Dice, "resumed", steps=steps, env_processes=processes, eval_every=0)
    assert same_weights("plain", "evaluated")
    assert_same_run("plain", "resumed")
    assert okulo.evaluate("plain", env=Dice).scores == okulo.evaluate("plain", env=Dice).scores
    with envs_of(Dice) as envs:
        assert (np.not_equal(*envs.observation["observation"]))[[0, 1, 4, 5]].all()


def test_the_callers_streams_stay_as_they_were():
    def draws(meanwhile):
        random.seed(1), np.random.seed(1), torch.manual_seed(1), Dice.faces.seed(1)
        np.random.randn(), random.gauss()  # each now holds a spare
        meanwhile()
        return (
            random.gauss(),
            np.random.randn(),
            np.random.rand(),
            torch.rand(()),
            Dice.faces["face"].np_random.random(),
        )

    assert draws(lambda: okulo.evaluate(train("ppo", Dice, steps=64), 2)) == draws(lambda: None)


# State between episodes


class Simulator(ctypes.Structure):
    _fields_ = [("place", ctypes.c_double)]


class Phase(enum.Enum):
    EASY, HARD = 1, 2


class Schedule:
    def __init__(self):
        self.recent, self.phase, self.rng = collections.deque(maxlen=3), Phase.EASY, np.random.default_rng(0)


class Curriculum(toy_envs.Toy):
    def __init__(self, simulated=False, table=4):
        super().__init__()
        self.episodes, self.schedule, self.visits = 0, Schedule(), np.zeros(table)
        self.counts = collections.defaultdict(int)
        self.simulated, self.next_noise = simulated, self.schedule.rng.random

    def observe(self):
        if self.time == 0:
            self.episodes += 1
            self.schedule.phase = Phase.HARD if self.episodes > 4 else Phase.EASY
            self.body = Simulator() if self.simulated else Schedule()
            self.body.place = self.episodes * self.schedule.phase.value + sum(self.schedule.recent)
        return np.float32([self.body.place / 10])

    def outcome(self, choice):
        self.body.place += choice + self.schedule.rng.random()
        self.visits[self.time % 4] += 1
        self.counts[self.time, choice] += 1
        if ends := self.time == 3 + self.episodes % 3:
            self.schedule.recent.append(choice)
        return self.episodes + self.visits[0] + self.counts[1, 1.0], ends, False


class Bonus(gymnasium.RewardWrapper):
    paid = 0

    def reward(self, reward):
        self.paid += 1
        return reward + 1 / self.paid


class OwnState(toy_envs.Toy):
    """Endless, with everything out of sight."""

    def __init__(self):
        super().__init__()
        self.simulator = Simulator()
        self.simulator.place = 0

    def outcome(self, choice):
        self.simulator.place += choice + self.np_random.random()
        return self.simulator.place, False, False

    def state_dict(self):
        return {0: (self.simulator.place, np.float16(1))}

    def load_state_dict(self, state):
        self.simulator.place, _ = state[0]


@pytest.mark.usefixtures("without_kinds")
def test_a_curriculum_resumes_exactly():
    wrappers = [NormalizeObservation, Bonus]
    train("ppo", Curriculum, "whole", wrappers=wrappers)
    for steps in (128, 256):
        train("ppo", Curriculum, "parts", steps=steps, wrappers=wrappers)
    assert_same_run("whole", "parts")
    scores = [row["train/score"] for row in metrics("parts") if "train/score" in row]
    assert scores == sorted(scores)


@pytest.mark.parametrize("steps", [0, 2, 37])
@pytest.mark.parametrize(
    "env",
    [lambda: Curriculum(simulated=True), lambda: Curriculum(table=100_000), OwnState, Dice],
    ids=["beside a simulator", "too large for each episode", "its own state", "global streams"],
)
def test_restored_envs_go_on_identically(env, steps):
    with envs_of(env, [Bonus]) as envs, envs_of(env, [Bonus]) as restored, envs_of(env, [Bonus]) as again:
        play(envs, steps)
        restored.load_state_dict(envs.state_dict())
        play(again, 11)
        again.load_state_dict(restored.state_dict())
        np.testing.assert_equal([play(restored, 20), play(again, 20)], [play(envs, 20)] * 2)


def test_an_env_with_its_own_state_is_not_replayed_and_constants_are_not_saved():
    with envs_of(OwnState) as envs:
        play(envs, 20)
        assert len(envs.state_dict()["inner"]["players"][0]["actions"]) == 0

    class Served(Curriculum):
        ports = itertools.count(8000)

        def __init__(self):
            super().__init__()
            self.port = next(self.ports)

    with envs_of(Served, num_envs=1) as envs, envs_of(Served, num_envs=1) as restored:
        play(envs, 20)
        restored.load_state_dict(envs.state_dict())
        one, other = (x.inner._first.layers["Served"] for x in (envs, restored))
        assert (other.episodes, other.port > one.port) == (one.episodes, True)


class Clock(Curriculum):
    def observe(self):
        return super().observe() + np.float32(time.perf_counter_ns() % 1000)


class Cycling(toy_envs.TimeLimited):
    def __init__(self):
        super().__init__()
        self.levels = itertools.cycle([1, 1, 1, 1, 1, 1, 2])

    def observe(self):
        self.level = next(self.levels) if self.time == 0 else self.level
        return np.float32([self.level])


@pytest.mark.parametrize(("env", "says"), [(Clock, "such as a clock"), (Cycling, "iterator Cycling.levels")])
def test_what_cannot_be_saved_gets_a_warning_and_the_rest_is_kept(env, says):
    with envs_of(env) as envs, envs_of(env) as restored:
        play(envs, 12)
        with pytest.warns(OkuloWarning, match=says):
            restored.load_state_dict(envs.state_dict())
        assert env is Cycling or restored.inner._first.layers["Clock"].episodes == 4 + 1


def test_a_state_that_is_not_plain_is_refused_by_name():
    class Odd(OwnState):
        def state_dict(self):
            return {"simulator": self.simulator}

    with pytest.raises(okulo.EnvError, match=r"Odd.state_dict\(\) must return plain data"):
        train("ppo", Odd)


# Actions, arguments and errors


class Dose(toy_envs.Toy):
    def __init__(self, low, high, best):
        super().__init__(continuous=True)
        self.action_space, self.best = spaces.Box(low, high, (1,)), best

    def outcome(self, choice):
        return -abs(choice - self.best), True, False


@pytest.mark.parametrize(("low", "high", "best"), [(5, np.inf, 6), (-np.inf, -40, -41)])
def test_actions_with_one_bound_far_from_zero_are_learned(low, high, best):
    run = train("ppo", lambda: Dose(low, high, best), steps=1024, lr=0.01, eval_every=0)
    assert okulo.load(run).act([1.0]).item() == pytest.approx(best, abs=0.3)


def test_a_policy_of_format_1_keeps_the_meaning_of_its_actions():
    saved = Spaces({}, Actions("continuous", (1,), "float32", (0.5,), (np.inf,))).to_json()
    assert Spaces.from_json(saved).actions.to_env(np.float32([[2]])) == 2.5
    del saved["actions"]["is_centred"]
    assert Spaces.from_json(saved).actions.to_env(np.float32([[2]])) == 2


def test_an_env_may_have_arguments_named_like_those_of_make(monkeypatch):
    class Named(toy_envs.Toy):
        def __init__(self, id, max_episode_steps):
            super().__init__()
            self.outcome = lambda choice: (id + max_episode_steps, True, False)

    spec = gymnasium.envs.registration.EnvSpec("Named-v0", Named, kwargs={"id": 1, "max_episode_steps": 10})
    monkeypatch.setitem(gymnasium.registry, "Named-v0", spec)
    run = train("ppo", "Named-v0")
    assert (run.score, okulo.evaluate(run, env_kwargs={"id": 2}).mean) == (11, 12)


class Old(toy_envs.Toy):
    def step(self, action):
        return self.observe(), 1.0, True, {}


@pytest.mark.parametrize("env", [Old, lambda: gymnasium.wrappers.TimeLimit(Old(), 9)])
def test_a_step_of_four_values_is_told_what_to_return(env):
    with pytest.raises(okulo.EnvError, match="five values: observation, reward, terminated, truncated, info"):
        train("ppo", env)


@pytest.mark.usefixtures("forking")
@pytest.mark.parametrize("more", ["", "--env-processes 1", "--copies 2"])
def test_an_exception_in_the_users_code_shows_their_traceback(cli, more):
    status, _, error = cli("train", "a2c", "toy_envs:Faulty-v0", "--env-kwargs", "fault=raise", *more.split())
    assert status == 1
    assert 'in step\n    raise ZeroDivisionError("the simulator broke")' in error
    assert "okulo/envs" not in error
    assert error.splitlines()[-1].startswith("Error: ")


@pytest.mark.parametrize("processes", [0, 2])
def test_it_is_said_once_when_observations_leave_their_space(processes):
    class Narrow(toy_envs.Walk):
        observation_space = spaces.Box(-9, np.float32([9, 0.35]))

    with pytest.warns(OkuloWarning, match="holds 0.4, where the space has -9 to 0.35") as caught:
        train("ppo", Narrow, env_processes=processes)
    assert len(caught) == 1
