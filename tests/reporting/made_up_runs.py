"""Runs that never trained, so that a test knows what they logged."""

import json
from pathlib import Path

from helpers import METHODS

from okulo.config import config_file
from okulo.config.run_config import Config
from okulo.storage import checkpoints


def logged(path, columns, env="CartPole-v1", method="ppo", **settings):
    """`columns` has values by step. The run has finished, unless `steps` lies beyond them."""
    suite = {"ALE": "atari", "procgen": "procgen"}.get(env.partition("/")[0], "")
    steps = sorted({step for values in columns.values() for step in values})
    config = Config.of(METHODS[method], env, {"steps": max(steps, default=1)} | settings, suite=suite)
    Path(path).mkdir(parents=True, exist_ok=True)
    Path(path, "config.toml").write_text(config_file.as_toml(config))
    rows = [{"step": step} | {name: x[step] for name, x in columns.items() if step in x} for step in steps]
    Path(path, "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def evenly(values):
    return {100 * number: value for number, value in enumerate(values, 1)}


def made_up(path, env, seed, scores, method="ppo", **settings):
    """A run that has logged these evaluations, and has no checkpoint yet."""
    checkpoints.expect_first(Path(path))
    columns = {"eval/mean": evenly(scores), "eval/unseen/mean": evenly(x - 1 for x in scores)}
    logged(path, columns, env, method, **{"seed": seed, "steps": 10**5} | settings)
