"""What many tests share."""

import functools
import json
import subprocess
import sys
import time
from pathlib import Path

import torch

import okulo
from okulo.config.planning import plan
from okulo.core.registry import built_in_methods
from okulo.core.spec import resolve
from okulo.core.trainer import Context

ROOT = Path(__file__).parents[1]
METHODS = built_in_methods()
ON_POLICY = ["ppo", "a2c", "reinforce"]
CONTINUOUS = ["ddpg", "td3", "sac"]
OFF_POLICY = ["dqn", "drqn", *CONTINUOUS]
AGENTS = ON_POLICY + OFF_POLICY
WITH_VALUES = [method for method in AGENTS if method != "reinforce"]
OKULO = [sys.executable, "-m", "okulo"]

_REPLAY = {"num_envs": 2, "batch_size": 32, "learning_starts": 32, "buffer_size": 2000, "train_every": 2}
_PPO = {"num_envs": 4, "rollout_steps": 16, "batch_size": 32, "epochs": 2}
_VISION = {"frames": 110, "batch_size": 4, "keypoints": 2}
_SMALL = {
    **dict.fromkeys(["ppo", "drac"], _PPO),
    "a2c": {"num_envs": 4, "rollout_steps": 8},
    "reinforce": {"num_envs": 2, "batch_episodes": 8},
    "dqn": _REPLAY | {"target_every": 20, "epsilon": 0.3},
    "drqn": _REPLAY | {"epsilon": 0.3, "batch_size": 8, "lstm_size": 16, "sequence_steps": 3, "tau": 0.1},
    **dict.fromkeys(["permakey", "transporter"], _VISION),
    **dict.fromkeys(CONTINUOUS, _REPLAY),
}


def small(method, **settings):
    """Settings at which a method takes milliseconds."""
    if method not in _SMALL:
        return {"config": Path(__file__).parent / "data" / f"small-{method}.toml"} | settings
    return ({"hidden_sizes": "16"} if method in (*AGENTS, "drac") else {}) | _SMALL[method] | settings


def toy(env, method, **kwargs):
    """A factory of a toy env with the actions that `method` needs."""
    return functools.partial(env, **{"continuous": method in CONTINUOUS} | kwargs)


def walk(method):
    """The arguments that train `method` on the Walk by its id."""
    return {"env": "toy_envs:Walk-v0", "env_kwargs": f"continuous={method in CONTINUOUS}"}


def flags(settings):
    return [word for name, value in settings.items() for word in (f"--{name.replace('_', '-')}", str(value))]


def make_trainer(method, env, wrappers=(), captures=False, **settings):
    encoder = settings.pop("encoder") if callable(settings.get("encoder")) else None
    settings = small(method, **settings)
    job = plan(
        method, env, settings, config_file=settings.pop("config", None), wrappers=wrappers, encoder=encoder
    )
    run = job.config.run
    terms = [resolve(add_on.loss_term) for add_on in job.config.add_ons if add_on.loss_term]
    envs = job.source.for_training(run.seed)
    speed = {"compiles": run.compile == "on", "captures": captures}
    context = Context(envs, run.seed, run.steps, encoder=encoder, loss_terms=terms, **speed)
    return resolve(job.config.method.trainer)(job.config.agent, context)


def make_policy(config, spaces):
    return resolve(config.method.policy)(config.agent, spaces, None)


def work_until(trainer, steps):
    while trainer.status.steps < steps:
        trainer.train_step()
    return trainer


def train(method, env, out="run", **settings):
    defaults = {"steps": 256, "eval_every": 128, "eval_episodes": 2, "log_every": 64, "progress": False}
    return okulo.train(method, env, out=out, **small(method, **defaults | settings))


def flat(module):
    return torch.cat([tensor.flatten().double() for tensor in module.state_dict().values()])


def same_weights(one, other, checkpoint="last", **options):
    return torch.equal(*(flat(okulo.load(run, checkpoint, **options)) for run in (one, other)))


def metrics(run):
    """A run's rows, without the one column that depends on the clock."""
    rows = map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines())
    return [{name: value for name, value in row.items() if name != "steps_per_second"} for row in rows]


def assert_same_run(one, other):
    assert metrics(one) == metrics(other)
    assert same_weights(one, other, "last")
    assert same_weights(one, other, "best")


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def start(*words, **options):
    command = [*OKULO, *map(str, words)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def logged_step(run):
    path = Path(run, "metrics.jsonl")
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return json.loads(lines[-1])["step"] if lines else 0


def wait_for_step(process, run, step):
    deadline = time.monotonic() + 120
    while logged_step(run) < step:
        if time.monotonic() > deadline:
            process.kill()  # so that the failure shows how far it got
        assert process.poll() is None, (f"No step {step}, only {logged_step(run)}", process.communicate())
        time.sleep(0.005)


def tune(method, env, out="run", **settings):
    defaults = {
        "steps": 256,
        "ready": 64,
        "population": 2,
        "eval_every": 0,
        "log_every": 64,
        "progress": False,
    }
    return okulo.tune(method, env, out=out, **small(method, **defaults | settings))


def journal(run):
    """A population's rounds, without what depends on the clock."""
    rounds = json.loads(Path(run, "tuning.json").read_text())["rounds"]
    return [[entry | {"seconds": None} for entry in entries] for entries in rounds]


def assert_same_population(one, other):
    assert journal(one) == journal(other)
    assert metrics(one) == metrics(other)
    for member in Path(one, "members").iterdir():
        assert_same_run(member, Path(other, "members", member.name))
