"""Real envs are learned."""

import re
import shutil
from pathlib import Path

import pytest

import okulo

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("method", "env", "steps", "bar"),
    [
        ("ppo", "okulo/Catch-v0", 40_000, 0.5),
        ("dqn", "okulo/Catch-v0", 20_000, 0.1),
        ("ppo", "CartPole-v1", 25_000, 200),
        ("a2c", "CartPole-v1", 100_000, 200),
        ("reinforce", "CartPole-v1", 30_000, 150),
    ],
)
def test_the_default_agent_learns_a_real_env_in_a_shorter_run(method, env, steps, bar):
    """Random play scores -0.5 on Catch and 22 on CartPole."""
    run = okulo.train(method, env, steps=steps, eval_every=steps // 3, progress=False)
    assert okulo.evaluate(run, 200 if "Catch" in env else 10).mean > bar


def test_sac_learns_pendulum_with_a_smaller_network_and_higher_rates():
    """Random play scores -1200. The default agent needs more steps than a test can spare."""
    quicker = {"hidden_sizes": "64,64", "lr": 3e-3, "tau": 0.02}
    run = okulo.train("sac", "Pendulum-v1", steps=4500, eval_every=1500, progress=False, **quicker)
    assert okulo.evaluate(run, 10).mean > -400


def test_the_example_env_is_solved(cli):
    example = Path(shutil.copy(ROOT / "examples" / "corridor.py", "."))
    command = re.search(r"^okulo (.*)$", example.read_text(), re.MULTILINE)[1]
    assert cli(*command.split())[0] == 0
    assert set(okulo.evaluate("runs/ppo-Corridor-v0-s0").scores) == {-10, -11}
