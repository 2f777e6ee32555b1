"""What the tests of a user's own methods share."""

import sys
from pathlib import Path

from helpers import ROOT

from okulo.core import registry

EXAMPLES = ROOT / "examples"
PQN = "own_method:METHOD"
POLE = "CartPole-v1"
QUICK = {
    "num_envs": 4,
    "rollout_steps": 16,
    "steps": 256,
    "eval_every": 128,
    "eval_episodes": 2,
    "log_every": 64,
}
QUICK |= {"progress": False}
STEADY = QUICK | {"lr": 1e-3, "epsilon": 0.3}


def forget():
    """As in a new process."""
    registry._given.clear()
    for name in ("own_method", "own_loss", "mine"):
        sys.modules.pop(name, None)


def variant(*lines):
    """A module `mine` that builds on the example."""
    Path("mine.py").write_text(
        "\n".join(["from dataclasses import replace", "from own_method import *", *lines])
    )
    return "mine:METHOD"
