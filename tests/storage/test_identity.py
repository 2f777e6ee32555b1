"""Another experiment is never taken for the same one, and the same one is never taken for another."""

import argparse
import functools
import shutil
import sys
import tomllib
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import toy_envs
from helpers import assert_same_run, contents, small, train
from PIL import Image
from torch import nn

import okulo
from okulo.core.errors import UsageError

BRIEF = {"steps": 64, "eval_every": 64}


class Hall(toy_envs.Toy):
    """Pays 1 a step, for `length` steps."""

    def __init__(self, length=8, seed=None, log=None, word=""):
        super().__init__()
        self.length, self.log = length, log

    def outcome(self, choice):
        if self.log is not None and self.time == self.length:
            self.log.append(self.time)
        return 1.0, self.time == self.length, False


def hall(length):
    return lambda: Hall(length)


def scaled(factor):
    return [lambda env: gymnasium.wrappers.TransformReward(env, lambda reward: factor * reward)]


def in_a_module(text):
    """A user's file, as it stands after an edit."""
    Path("mine.py").write_text(
        "import gymnasium, toy_envs\n"
        f"class Mine(toy_envs.Toy):\n{text}\n"
        "gymnasium.registry.pop('Mine-v0', None)\ngymnasium.register('Mine-v0', Mine)\n"
    )
    shutil.rmtree("__pycache__", ignore_errors=True)
    sys.modules.pop("mine", None)
    sys.path_importer_cache.pop(str(Path.cwd()), None)
    return "mine:Mine-v0"


@pytest.fixture(autouse=True)
def _own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])


def groups(runs="."):
    return {x["label"]: x["scores"] for x in okulo.report(runs)["groups"]}


@pytest.mark.parametrize(
    ("first", "second", "says"),
    [
        (
            {"env": lambda: Hall(length=80)},
            {"env": lambda: Hall(length=90)},
            "env numbers was 80, and is now 90",
        ),
        ({"env": hall(80)}, {"env": hall(90)}, "env length was 80, and is now 90"),
        ({"env": lambda n=80: Hall(n)}, {"env": lambda n=90: Hall(n)}, "env n was 80, and is now 90"),
        (
            {"env": functools.partial(Hall)},
            {"env": functools.partial(Hall, length=90)},
            "env length was none",
        ),
        ({"env": lambda: Hall(word="a")}, {"env": lambda: Hall(word="b")}, "env code has changed"),
        ({"wrappers": scaled(2)}, {"wrappers": scaled(3)}, "wrapper factor was 2, and is now 3"),
        (
            {"encoder": lambda shape: nn.Linear(shape[0], 4)},
            {"encoder": lambda shape: nn.Linear(shape[0], 8)},
            "encoder layers was 8 weights",
        ),
        (
            {"encoder": nn.Sequential(nn.Linear(1, 4), nn.ReLU())},
            {"encoder": nn.Sequential(nn.Linear(1, 4), nn.Tanh())},
            "encoder callable was 8 weights",
        ),
        (
            {"encoder": nn.Linear(1, 4).requires_grad_(False)},
            {"encoder": nn.Linear(1, 4).requires_grad_(False)},
            "encoder callable was 8 weights",
        ),
    ],
)
def test_a_changed_part_is_refused_and_named(first, second, says):
    train("a2c", **{"env": Hall} | first, **BRIEF)
    before = contents("run")
    with pytest.raises(UsageError, match=f"another experiment: .*{says}"):
        train("a2c", **{"env": Hall} | second, **BRIEF)
    assert train("a2c", **{"env": Hall} | first, **BRIEF).steps == 64
    assert contents("run") == before


def test_the_probe_notices_what_neither_code_nor_arguments_show():
    def make():
        return Hall(int(Path("length.txt").read_text()))

    Path("length.txt").write_text("3")
    train("a2c", make, **BRIEF)
    Path("length.txt").write_text("4")
    with pytest.raises(UsageError, match="plays the same seed and actions differently"):
        train("a2c", make, **BRIEF)


def test_what_does_not_change_the_experiment_is_no_obstacle():
    """A log that the env fills, a script's other settings, an encoder's fresh weights, a seedless env."""
    log, arguments = [], argparse.Namespace(length=30, steps=128, extra={"kept": 1, "other": 1})

    def make():
        return Hall(arguments.length * arguments.extra["kept"], log=log)

    for steps in (128, 256, 384):
        arguments.steps = arguments.extra["other"] = steps
        assert train("a2c", make, steps=steps, encoder=nn.Linear(1, 4)).steps == steps
    assert log
    train("a2c", toy_envs.Unseeded, "noisy", **BRIEF)
    with pytest.warns(okulo.OkuloWarning, match="not exact"):
        assert train("a2c", toy_envs.Unseeded, "noisy", steps=128, eval_every=64).steps == 128


def test_captured_text_is_not_written_into_the_run():
    password = "hunter2"
    train("a2c", lambda: Hall(word=password), **BRIEF)
    assert "env password" in (text := Path("run/config.toml").read_text())
    assert password not in text


def test_a_mended_env_goes_on_only_deliberately_and_the_run_records_it(cli):
    body = "    def outcome(self, choice):\n        self.n = getattr(self, 'n', 0) + 1\n"
    crash = "        assert self.n < 40\n"
    rest = "        return choice, self.time == 5, False\n"
    settings = {"steps": 256, "checkpoint_every": 64, "eval_every": 64}
    with pytest.raises(okulo.EnvError):
        train("a2c", in_a_module(body + crash + rest), **settings)
    in_a_module(
        f"    # A comment and a docstring.\n{body}{crash}{rest}".replace("):\n", "):\n        'Pays.'\n", 1)
    )
    assert cli("resume", "run")[0] == 1

    env = in_a_module(body + rest)
    status, _, error = cli("resume", "run")
    assert (status, "env code has changed" in error, "--accept-changes" in error) == (2, True, True)
    assert cli("resume", "run", "--accept-changes")[0] == 0
    assert cli("resume", "run")[0] == 0
    history = tomllib.loads(Path("run/config.toml").read_text())["history"]
    assert history == [{"kind": "changed", "step": 128, "before": "env code has changed"}]
    assert_same_run("run", train("a2c", env, "whole", **settings))
    assert set(groups()) == {"a2c changed_midway=env code has changed", "a2c"}


def test_a_run_that_has_saved_nothing_takes_the_mended_env():
    with pytest.raises(okulo.EnvError):
        train("a2c", functools.partial(toy_envs.Faulty, at=2), **BRIEF)
    assert train("a2c", functools.partial(toy_envs.Faulty, at=0), **BRIEF).steps == 64
    assert "history" not in tomllib.loads(Path("run/config.toml").read_text())


def draw_footage(seed):
    Path("clip").mkdir(exist_ok=True)
    for index, frame in enumerate(np.random.default_rng(seed).integers(0, 256, (10, 24, 24, 3), np.uint8)):
        Image.fromarray(frame).save(f"clip/{index}.png")


def test_replaced_footage_and_borrowed_weights_are_refused():
    def train_vision():
        settings = {name: x for name, x in small("permakey").items() if name != "frames"}
        return okulo.train("permakey", "clip", out="eyes", steps=8, progress=False, **settings)

    draw_footage(0)
    train_vision()
    train("ppo", "okulo/Catch-v0", vision="eyes", **BRIEF)
    draw_footage(1)
    with pytest.raises(UsageError, match="footage has changed"):
        train_vision()
    shutil.rmtree("eyes")
    assert train("ppo", "okulo/Catch-v0", vision="eyes", **BRIEF).steps == 64  # it has its own copy
    train_vision()
    with pytest.raises(UsageError, match="the weights of --vision has changed"):
        train("ppo", "okulo/Catch-v0", vision="eyes", **BRIEF)
    assert okulo.resume("run", steps=128, progress=False).steps == 128


def test_a_report_keeps_them_apart_and_still_pools_seeds():
    for length in (10, 1000):
        for seed in (0, 1):
            make = functools.partial(Hall, length=length, seed=seed)
            train("a2c", make, f"{length}-{seed}", seed=seed, **BRIEF | {"eval_episodes": 1})
    assert groups() == {"a2c env length=10": [10, 10], "a2c env length=1000": [1000, 1000]}


def test_a_name_labels_a_group_and_never_pools_other_settings(cli):
    for name, seed, lr in [("wide", 0, 0.1), ("wide", 1, 0.1), ("<b>", 0, 0.1), ("<b>", 1, 0.2)]:
        words = ["--name", name, "--seed", seed, "--lr", lr, "--steps", 40, "--eval-episodes", 1]
        assert cli("train", "a2c", "toy_envs:Bandit-v0", *words)[0] == 0
    assert {label: len(x) for label, x in groups().items()} == {"wide": 2, "<b> lr=0.1": 1, "<b> lr=0.2": 1}
    assert Path("runs/a2c-Bandit-v0-wide-s1").is_dir()
    with pytest.raises(UsageError, match="--name is wide, not narrow"):
        okulo.train("a2c", "toy_envs:Bandit-v0", out="runs/a2c-Bandit-v0-wide-s0", name="narrow", lr=0.1)
