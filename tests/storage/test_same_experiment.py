"""Scripts as people write them: their seeds are one group, and a real change is still noticed."""

import dataclasses
import functools
import itertools
import json
import tarfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
import toy_envs
from helpers import ROOT, train

import okulo
from okulo.storage import folder

BRIEF = {"steps": 64, "eval_every": 64}
CLOCK = itertools.count()


@dataclasses.dataclass
class Arguments:
    length: int = 8
    seed: int = 0
    steps: int = 64
    out: str = ""


class Hall(toy_envs.Toy):
    """Pays a prize after `length` steps."""

    def __init__(self, length=40, prize=1, seed=0, log=None, **_):
        super().__init__()
        self.length, self.prize, self.log = length, prize, log
        self.wage = float(np.random.default_rng(seed).random())

    def outcome(self, choice):
        if self.time < self.length:
            return self.wage, False, False
        if self.log is not None:
            self.log.append(self.time)
        return self.prize, True, False


def named(run_name, capture_video=False):
    def make():
        env = gymnasium.make("CartPole-v1")
        return gymnasium.wrappers.RecordVideo(env, f"videos/{run_name}") if capture_video else env

    return make


def with_arguments(arguments):
    return lambda: Hall(**vars(arguments))


def with_idle_seed(seed=0):
    return Hall(seed=seed)


def sizes():
    return [len(group["runs"]) for group in okulo.report(".")["groups"]]


@pytest.mark.parametrize(
    "factory",
    [
        lambda seed: named(f"CartPole__{seed}__{next(CLOCK)}"),
        lambda seed: with_arguments(Arguments(seed=seed, out=f"runs/{seed}")),
        lambda seed: functools.partial(Hall, seed=seed),
        lambda seed: with_idle_seed,
    ],
)
def test_seeds_are_one_group_and_each_call_can_be_repeated(factory):
    runs = [train("a2c", factory(seed), str(seed), seed=seed, **BRIEF) for seed in range(3)]
    assert sizes() == [3]
    assert okulo.evaluate(runs, 1).mean > 0
    assert train("a2c", factory(1), "1", seed=1, **BRIEF).steps == 64


def test_a_scripts_arguments_may_extend_its_run_and_a_changed_one_is_named():
    for steps in (64, 128):
        assert train("a2c", with_arguments(Arguments(steps=steps)), steps=steps).steps == steps
    with pytest.raises(okulo.UsageError, match=r"env arguments\.length was 8, and is now 9"):
        train("a2c", with_arguments(Arguments(length=9, steps=128)), steps=128)


def test_a_log_that_evaluation_fills_too_splits_no_group():
    log = []
    for seed in range(3):
        okulo.evaluate(train("a2c", lambda: Hall(log=log), str(seed), seed=seed, steps=128), 2)
    assert sizes() == [3]


def test_a_factory_whose_variable_has_changed_is_not_taken_for_the_runs_env():
    runs = [train("a2c", lambda: Hall(length), str(length), **BRIEF) for length in (8, 30)]  # noqa: B023
    with pytest.raises(okulo.UsageError, match="env length was 8, and is now 30"):
        okulo.evaluate(runs[0])
    assert okulo.evaluate(runs[0], 1, env=lambda: Hall(8)).lengths == (8,)
    assert okulo.evaluate(runs[1], 1).lengths == (30,)


def test_a_value_from_a_file_is_noticed_beyond_the_probes_reach():
    def make():
        return Hall(**json.loads(Path("env.json").read_text()))

    Path("env.json").write_text('{"prize": 1}')
    train("a2c", make, **BRIEF)
    Path("env.json").write_text('{"prize": 100}')
    with pytest.raises(okulo.UsageError, match="env attribute prize was 1, and is now 100"):
        train("a2c", make, **BRIEF)


def test_a_counter_in_a_dict_hides_none_of_its_other_values():
    def counting(settings):
        def make():
            settings["made"] += 1
            return Hall(**settings)

        return make

    train("a2c", counting({"word": "a", "made": 0}), **BRIEF)
    with pytest.raises(okulo.UsageError, match=r"env settings\[word\] has changed"):
        train("a2c", counting({"word": "b", "made": 0}), **BRIEF)


def test_a_value_that_cannot_be_described_is_no_obstacle():
    adjacency = torch.eye(8).to_sparse()
    assert train("a2c", lambda: Hall(adjacency.shape[0]), **BRIEF).steps == 64


def test_a_finished_run_of_format_1_gets_no_record_until_it_trains():
    with tarfile.open(ROOT / "tests/data/format-1.tar.xz") as archive:
        archive.extractall("old", filter="data")
    steps = okulo.resume(path := Path("old/ppo"), progress=False).steps
    assert not folder.read_config(path).parts
    okulo.resume(path, steps=2 * steps, progress=False)
    assert folder.read_config(path).parts
