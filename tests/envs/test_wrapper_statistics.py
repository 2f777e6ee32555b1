"""What wrappers gather in training reaches evaluation, and nothing else is taken for it."""

import contextlib
from dataclasses import replace

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
import toy_envs
from gymnasium.wrappers import NormalizeObservation, TransformObservation
from helpers import metrics, same_weights, train

import okulo
from okulo.config.planning import plan
from okulo.core.errors import OkuloWarning, UsageError

pytestmark = pytest.mark.filterwarnings("error::okulo.OkuloWarning")


class Gauge(toy_envs.Toy):
    """One reading an episode, 99 or 101, held for 10 steps. Blank statistics turn both into 0."""

    def observe(self):
        return np.float32([100 + self.coin])

    def outcome(self, choice):
        return float(choice == self.coin), self.time == 10, False


class Centre(gymnasium.Wrapper):
    """A user's own running mean."""

    total = count = 0

    def centred(self, observation):
        self.total, self.count = self.total + observation, self.count + 1
        return observation - self.total / self.count

    def reset(self, **arguments):
        observation, info = self.env.reset(**arguments)
        return self.centred(observation), info

    def step(self, action):
        observation, *rest = self.env.step(action)
        return self.centred(observation), *rest


def clipped(env):
    return TransformObservation(env, lambda x: np.clip(x, -2, 2), env.observation_space)


QUICK = {"steps": 1536, "eval_every": 768, "eval_episodes": 10, "lr": 0.01, "gamma": 0.3}


@pytest.mark.parametrize(
    "given",
    [
        {"env": Gauge, "wrappers": [NormalizeObservation]},
        {"env": lambda: clipped(NormalizeObservation(Gauge())), "env_processes": 1},
    ],
)
@pytest.mark.usefixtures("forking")
def test_the_statistics_of_a_normaliser_reach_evaluation_load_and_export(given):
    run = train("ppo", **given, **QUICK)
    assert (run.score, okulo.evaluate(run, 10).mean, okulo.evaluate(run, 10, checkpoint="last").mean) == (
        10,
    ) * 3
    readings = np.float32([[99], [101], [1e6]])
    policy = okulo.load(run.path)
    assert [policy.act(reading) for reading in readings] == [0, 1, 1]
    assert policy.wrapper_normalizer.mean == pytest.approx(100, abs=0.3)
    assert (policy.wrapper_normalizer.high == 2) == ("wrappers" not in given)
    okulo.export(run.path, "policy.onnx")
    (actions,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"observation": readings})
    assert actions.tolist() == [0, 1, 1]
    with (
        pytest.warns(OkuloWarning, match="without the wrappers")
        if "wrappers" in given
        else contextlib.nullcontext()
    ):
        assert okulo.evaluate(run.path, 10, env=Gauge).mean == 10

    okulo.load(run.path, env=(env := NormalizeObservation(Gauge())))
    assert [env.reset(seed=0)[0] for _ in range(3)] == [pytest.approx(env.unwrapped.coin, abs=0.4)] * 3
    assert not env.update_running_mean


def test_the_best_checkpoint_has_the_statistics_of_its_own_step():
    class Drifting(toy_envs.PaysOne):
        steps = 0

        def observe(self):
            self.steps += 1
            return np.float32([self.steps])

    def falling(score, number):
        Drifting.outcome = lambda self, choice: (-1.0, True, False)

    run = train("ppo", Drifting, wrappers=[NormalizeObservation], callback=falling)
    best, last = (okulo.load(run, which).wrapper_normalizer.mean.item() for which in ("best", "last"))
    assert (run.best_step, best, last) == (128, pytest.approx(33, abs=0.01), pytest.approx(65, abs=0.01))


def test_a_users_own_statistics_reach_evaluation_and_are_never_left_behind():
    run = train("ppo", Gauge, wrappers=[Centre], **QUICK)
    assert run.score == okulo.evaluate(run, 10).mean == 10
    with pytest.raises(UsageError, match=r"wrapper Centre .*okulo.load\(run, env=env\)"):
        okulo.load(run)
    with pytest.raises(UsageError, match="statistics of the wrapper Centre"):
        okulo.export(run, "policy.onnx")
    with pytest.raises(UsageError, match="no such wrapper"), pytest.warns(OkuloWarning):
        okulo.evaluate(run.path, env=Gauge)
    policy = okulo.load(run, env=(env := Centre(Gauge())))
    for seed in range(6):
        assert policy.act(env.reset(seed=seed)[0]) == (env.unwrapped.coin > 0)


def test_a_wrapper_that_forgets_at_each_reset_has_no_statistics():
    class Differences(gymnasium.ObservationWrapper):
        def reset(self, **arguments):
            self.last = 0
            return super().reset(**arguments)

        def observation(self, observation):
            self.last, change = observation, observation - self.last
            return change

    assert okulo.load(train("ppo", toy_envs.Walk, wrappers=[Differences])).wrapper_statistics == {}


class WarmsUp(Centre):
    def centred(self, observation):
        centred = super().centred(observation)
        return centred if self.count > 100 else observation


class CentresSteps(Centre):
    def reset(self, **arguments):
        return np.zeros_like(self.env.reset(**arguments)[0]), {}


@pytest.mark.parametrize("processes", [0, 2])
@pytest.mark.usefixtures("forking")
@pytest.mark.usefixtures("without_kinds")
def test_statistics_that_are_used_only_after_a_warm_up_reach_evaluation(processes):
    run = train("ppo", Gauge, wrappers=[WarmsUp], env_processes=processes, **QUICK)
    assert run.score == okulo.evaluate(run, 10).mean == 10
    with pytest.raises(UsageError, match="wrapper WarmsUp"):
        okulo.load(run)


@pytest.mark.usefixtures("without_kinds")
def test_a_run_whose_wrapper_warms_up_resumes_exactly():
    train("ppo", Gauge, "whole", wrappers=[WarmsUp], steps=640)
    for steps in (512, 640):
        train("ppo", Gauge, "parts", wrappers=[WarmsUp], steps=steps)
    assert metrics("whole") == metrics("parts")
    assert same_weights("whole", "parts", env=WarmsUp(Gauge()))


def test_statistics_that_change_only_steps_are_saved():
    okulo.load(train("ppo", Gauge, wrappers=[CentresSteps]), "last", env=(env := CentresSteps(Gauge())))
    assert env.count == 256 / 4


@pytest.mark.parametrize("wrapper", [NormalizeObservation, Centre])
def test_the_statistics_of_a_held_env_reach_evaluation(wrapper):
    class Holder(gymnasium.Env):
        def __init__(self):
            self.games = {"gauge": wrapper(Gauge())}
            self.observation_space = Gauge.observation_space
            self.action_space = self.games["gauge"].action_space

        def reset(self, **arguments):
            return self.games["gauge"].reset(**arguments)

        def step(self, action):
            return self.games["gauge"].step(action)

    run = train("ppo", Holder, **QUICK)
    assert run.score == okulo.evaluate(run, 10).mean == 10
    okulo.load(run, env=(env := Holder()))
    assert env.reset(seed=0)[0] == pytest.approx(env.games["gauge"].unwrapped.coin, abs=0.4)


@pytest.mark.parametrize(
    ("make", "draw"),
    [
        (lambda: np.random.default_rng(0), lambda x: x.random()),
        (lambda: {"all": [np.random.RandomState(0)]}, lambda x: x["all"][0].rand()),
        (lambda: torch.Generator().manual_seed(0), lambda x: torch.rand((), generator=x).item()),
    ],
    ids=["numpy", "nested", "torch"],
)
def test_noise_from_a_wrappers_own_generator_is_no_statistic(make, draw):
    class Bias(gymnasium.ObservationWrapper):
        def __init__(self, env):
            super().__init__(env)
            self.source = make()

        def reset(self, **arguments):
            self.bias = draw(self.source)
            return super().reset(**arguments)

        def observation(self, observation):
            return observation + np.float32(self.bias)

    assert okulo.load(train("ppo", Gauge, wrappers=[Bias])).wrapper_statistics == {}


def test_no_env_is_made_to_test_a_wrapper_that_leaves_observations_alone():
    class Counts(gymnasium.Wrapper):
        steps = 0

        def step(self, action):
            self.steps += 1
            return self.env.step(action)

    made = []

    def make():
        made.append(Gauge())
        return made[-1]

    source = plan("ppo", make, {"num_envs": 2}, wrappers=[Counts]).source
    with contextlib.closing(replace(source, gatherers=source.probe().gatherers).for_training(0)) as envs:
        envs.step(np.zeros(2, int))
        made.clear()
        assert (envs.statistics(), made) == ({}, [])
