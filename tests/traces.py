"""A short seeded trace of every method, to show that a change to the code has changed no number.

    python tests/traces.py before.json     the first call records, and later calls compare

Processors round differently, so a trace holds on one machine only, and none is kept in the repository.
"""

import contextlib
import hashlib
import json
import sys
import tempfile
import warnings
from pathlib import Path

from helpers import CONTINUOUS, flat, metrics, train, tune
from saved_runs import CATCH, ENVS, GRID, OWN, POLE, TINY

import okulo

METHODS = [
    *("ppo", "a2c", "reinforce", "dqn", "drqn", *CONTINUOUS),
    *("drac", "ltl", "grounder", "permakey", "transporter", "simple"),
]
CASES = {method: (method, ENVS.get(method, POLE), OWN.get(method, {})) for method in METHODS} | {
    "ppo with an LSTM": ("ppo", "Pendulum-v1", {"lstm": True, "normalize_rewards": True, "value_clip": 0.2}),
    "ppo on a ResNet": ("ppo", CATCH, {"encoder": "resnet", "shared_network": True}),
    "ppo on a small ResNet": ("ppo", CATCH, {"encoder": "resnet-small", "shared_network": True}),
    "ppo on Atari": ("ppo", "ALE/Pong-v5", {"num_envs": 1, "screen_size": 14, "encoder": "patches"}),
    "dqn with all parts": ("dqn", CATCH, {"noisy": True, "dueling": True, "n_step": 3, "train_every": 8}),
    "drac with a bandit": ("drac", "okulo/Doors-v0", {"encoder": "patches", "augmentation": "ucb"}),
    "ltl with a2c": ("ltl", GRID, OWN["ltl"] | {"learner": "a2c"}),
    "ltl with an augmentation": ("ltl", GRID, OWN["ltl"] | {"augmentation": "cutout"}),
    "drqn on keypoints": ("drqn", CATCH, {"vision": "permakey", "train_every": 16, "hidden_sizes": 4}),
    "simple with dqn": ("simple", CATCH, OWN["simple"] | {"learner": "dqn", "learning_starts": 8}),
    "simple with muon": ("simple", CATCH, OWN["simple"] | {"model_optimizer": "muon", "model": "stochastic"}),
    "simple with adafactor": ("simple", CATCH, OWN["simple"] | {"model_optimizer": "adafactor"}),
}


def trace(run):
    return {
        "weights": hashlib.sha256(flat(okulo.load(run, "last")).numpy()).hexdigest(),
        "metrics": metrics(run),
        "scores": list(okulo.evaluate(run, 2).scores),
    }


def traces():
    for name, (method, env, settings) in CASES.items():
        yield name, trace(train(method, env, out=name, threads=1, **TINY | settings))
    yield "a population", trace(tune("ppo", POLE, out="population", steps=128, threads=1))


if __name__ == "__main__":
    file = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        warnings.simplefilter("ignore")
        now = dict(traces())
    if not file.exists():
        file.write_text(json.dumps(now))
    before = json.loads(file.read_text())
    changed = [
        f"{name}: {part}" for name in now for part in now[name] if now[name][part] != before[name][part]
    ]
    print("\n".join(changed) or f"All {len(now)} traces are the same.")
    sys.exit(bool(changed))
