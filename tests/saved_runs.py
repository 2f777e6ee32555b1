"""Tiny runs of every kind. `python tests/saved_runs.py` packs them as the fixture of a new format."""

import contextlib
import json
import tarfile
import tempfile
from pathlib import Path

from helpers import CONTINUOUS, METHODS, flat, train, tune

import okulo
from okulo.config.run_config import FORMAT

CATCH, GRID, POLE = "okulo/Catch-v0", "okulo/GridWorld-v1", "CartPole-v1"
ENVS = dict.fromkeys(CONTINUOUS, "Pendulum-v1") | dict.fromkeys(["ltl", "grounder"], GRID)
ENVS |= dict.fromkeys(["permakey", "transporter", "simple"], CATCH) | {"drac": "okulo/Doors-v0"}
TINY = {"steps": 128, "eval_every": 64, "eval_episodes": 1, "eval_max_steps": 200, "checkpoint_every": 0}
OWN = {
    "dqn": {"gradient_steps": 1, "prioritized": True},
    "drac": {"encoder": "patches"},
    "ltl": {"steps": 256, "graph_width": 4, "critic_sizes": 4, "gate_planes": 1, "grounder_sizes": 4},
    "simple": {"video_every": 128, "cell_size": 4, "hidden_sizes": 4},
}


def archive(number):
    return Path(__file__).parent / "data" / f"format-{number}.tar.xz"


def scores(number):
    """What the release that saved the runs scored on them."""
    return archive(number).with_name(f"format-{number}-scores.json")


def fingerprint(run):
    return float(flat(okulo.load(run, "last")).abs().sum())


def make_all():
    for method in METHODS:
        train(method, ENVS.get(method, POLE), out=method, **TINY | OWN.get(method, {}))
    train("drqn", CATCH, out="sighted", vision="permakey", train_every=16, hidden_sizes=4, **TINY)
    train("ppo", "ALE/Pong-v5", out="atari", num_envs=1, screen_size=14, encoder="patches", **TINY)
    train("a2c", POLE, out="copies", copies=2, **TINY)
    tune("ppo", POLE, out="population", steps=128)
    runs = [path for path in Path().iterdir() if path.name != "copies"] + [Path("copies/seed-1")]
    Path("weights.json").write_text(
        json.dumps({str(run): fingerprint(run) for run in sorted(runs)}, indent=1)
    )
    results = {str(run): okulo.evaluate(run, 3) for run in sorted(runs)}
    rows = [
        f' "{run}": {json.dumps({"scores": x.scores, "lengths": x.lengths})}' for run, x in results.items()
    ]
    scores(FORMAT).write_text("{\n" + ",\n".join(rows) + "\n}\n")


def anonymous(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        make_all()
        with tarfile.open(archive(FORMAT), "x:xz") as packed:  # a released fixture never changes
            packed.add(".", filter=anonymous)
