"""The field's suites start from their ids alone."""

import os
import subprocess

import gymnasium
import numpy as np
import pytest
from helpers import OKULO, assert_same_run, flags, small, train

import okulo
from okulo.config.planning import plan
from okulo.envs import suites

BY_EXTRA = {suite.extra: suite for suite in suites.SUITES}


def needs(extra):
    if not (os.environ.get("CI") or suites.is_installed(BY_EXTRA[extra])):
        pytest.skip(f"needs the extra {extra}")
    return BY_EXTRA[extra].example


@pytest.mark.parametrize("extra", BY_EXTRA)
def test_an_id_trains_and_goes_on_exactly(extra):
    env = needs(extra)
    options = {"lr": 0.001, "num_envs": 2, "eval_episodes": 1, "eval_max_steps": 20}
    with pytest.warns(okulo.OkuloWarning, match="cut episodes") if extra != "minatar" else np.errstate():
        train("ppo", env, "whole", **options)
        train("ppo", env, "parts", **options, steps=128)
        okulo.resume("parts", steps=256, progress=False)
    assert_same_run("whole", "parts")


@pytest.mark.parametrize("suite", suites.SUITES, ids=BY_EXTRA)
def test_a_missing_suite_gives_its_install_command(cli, monkeypatch, suite):
    monkeypatch.setattr(suites, "is_installed", lambda _: False)
    if not suite.example.startswith(("Lunar", "Hopper")):  # those are Gymnasium's own, and always registered
        monkeypatch.delitem(gymnasium.registry, suite.example, raising=False)
    status, _, errors = cli("train", "ppo", suite.example, "--steps", 1)
    assert status == 2
    assert f"pip install {suite.requirements}" in " ".join(errors.split())


def test_a_misspelt_id_is_matched_within_its_suite(cli):
    needs("minatar")
    assert "MinAtar/Breakout-v" in cli("train", "ppo", "MinAtar/Brakout-v1")[2]


def test_minigrid_is_seen_as_symbols_and_words():
    needs("minigrid")
    parts = plan("ppo", "MiniGrid-Fetch-5x5-N2-v0", {}).source.spaces().parts
    assert {name: part.kind for name, part in parts.items()} == dict.fromkeys(parts, "categories")
    assert set(parts) == {"image", "direction", "mission"}


def test_control_from_pixels_needs_no_display_and_no_setting():
    """In a process of its own, since MuJoCo chooses its renderer once."""
    environment = {
        k: x for k, x in os.environ.items() if k not in ("MUJOCO_GL", "DISPLAY", "WAYLAND_DISPLAY")
    }
    words = flags(small("sac", steps=40, eval_every=0, batch_size=4))
    command = [*OKULO, "train", "sac", needs("dmc"), "--from-pixels", *words, "--out", "run"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert os.listdir() == ["run"]  # noqa: PTH208
    assert okulo.load("run").act(np.zeros((64, 64, 3), np.uint8)).shape == (1,)
