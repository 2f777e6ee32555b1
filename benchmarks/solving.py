"""Seconds from the command to a score: okulo's PPO with its defaults, beside SB3's with the Zoo's settings.

    python benchmarks/solving.py              every env. It needs a quiet machine, and the extra `bench`.
    python benchmarks/solving.py CartPole-v1  only this one

Every run is a new process, has the Zoo's budget of steps, and ends at the first evaluation that reaches the
score. SB3 has one thread, which suits networks of this size. Each time is saved in the folder `--out`, and is
not measured again. So empty that folder when the machine or the code changes.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

EPISODES = 10


class Task(NamedTuple):
    score: float
    eval_every: int
    seeds: int
    steps: int
    num_envs: int
    settings: dict[str, Any]
    """Like `steps` and `num_envs`, from hyperparams/ppo.yml of RL Baselines3 Zoo (Raffin, 2020)."""


_POLE = {"n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20}
_POLE |= {"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left}
_LANDER = {"n_steps": 1024, "gae_lambda": 0.98, "gamma": 0.999, "n_epochs": 4, "ent_coef": 0.01}
_HOPPER = {"n_steps": 512, "batch_size": 32, "gae_lambda": 0.99, "gamma": 0.999, "n_epochs": 5}
_HOPPER |= {"learning_rate": 9.80828e-05, "ent_coef": 0.00229519, "max_grad_norm": 0.7, "vf_coef": 0.835671}
TASKS = {
    "CartPole-v1": Task(475, 5000, 5, 100_000, 8, _POLE),
    "LunarLander-v3": Task(200, 20_000, 3, 1_000_000, 16, _LANDER),
    "Hopper-v5": Task(2000, 20_000, 3, 1_000_000, 1, _HOPPER),
}


def train_sb3(env: str, seed: int) -> None:
    """Prints its best score. The episodes of an evaluation are played as one batch, as okulo's are."""
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common import callbacks, env_util, vec_env

    torch.set_num_threads(1)
    task = TASKS[env]
    envs = env_util.make_vec_env(env, task.num_envs, seed)
    judged = env_util.make_vec_env(env, EPISODES, seed + 1000)
    network = {}
    if env == "Hopper-v5":
        envs = vec_env.VecNormalize(envs, gamma=task.settings["gamma"])
        judged = vec_env.VecNormalize(judged, training=False, norm_reward=False)
        network = {"log_std_init": -2, "ortho_init": False, "activation_fn": torch.nn.ReLU}
        network["net_arch"] = [256, 256]
    stop = callbacks.StopTrainingOnRewardThreshold(task.score)
    judge = callbacks.EvalCallback(judged, stop, None, EPISODES, task.eval_every // task.num_envs, verbose=0)
    model = PPO("MlpPolicy", envs, seed=seed, device="cpu", policy_kwargs=network, **task.settings)
    model.learn(task.steps, judge)
    print(judge.best_mean_reward)


def timed(*words: object) -> tuple[float, str]:
    started = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True, text=True)
    return time.perf_counter() - started, done.stdout


def seconds_of_sb3(env: str, seed: int) -> float:
    seconds, text = timed(__file__, env, "--only-sb3", seed)
    return seconds if float(text.split()[-1]) >= TASKS[env].score else math.inf


def seconds_of_okulo(env: str, seed: int) -> float:
    task = TASKS[env]
    with tempfile.TemporaryDirectory() as out:
        flags = ["--target-score", task.score, "--eval-every", task.eval_every, "--eval-episodes", EPISODES]
        flags += ["--steps", task.steps, "--seed", seed]
        seconds, _ = timed("-m", "okulo", "train", "ppo", env, "--out", out, *flags)
        rows = map(json.loads, Path(out, "metrics.jsonl").read_text().splitlines())
        return seconds if any(row.get("eval/mean", -math.inf) >= task.score for row in rows) else math.inf


def measured(seconds_of: Callable[[str, int], float], env: str, seed: int, out: Path) -> float:
    path = out / f"{seconds_of.__name__}-{env}-{seed}.txt"
    if not path.exists():
        path.write_text(str(seconds_of(env, seed)))
    return float(path.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("envs", nargs="*", default=list(TASKS))
    parser.add_argument("--out", type=Path, default=Path("runs/solving"))
    parser.add_argument("--only-sb3", type=int, metavar="SEED", help="train one run of SB3, and time nothing")
    arguments = parser.parse_args()
    if arguments.only_sb3 is not None:
        return train_sb3(arguments.envs[0], arguments.only_sb3)
    import machine  # only now, since it imports okulo, which SB3's runs must not pay for

    print(machine.describe("stable-baselines3"), "| Env | Score | okulo | SB3 | Ratio |", sep="\n")
    arguments.out.mkdir(parents=True, exist_ok=True)
    for env in arguments.envs:
        pairs = [
            [measured(library, env, seed, arguments.out) for library in (seconds_of_okulo, seconds_of_sb3)]
            for seed in range(TASKS[env].seeds)
        ]
        ours, theirs = zip(*pairs, strict=True)
        ratio = statistics.median(ours) / statistics.median(theirs)
        cells = env, TASKS[env].score, machine.listed(ours, 1), machine.listed(theirs, 1), f"{ratio:.2f}"
        print("|", " | ".join(map(str, cells)), "|", flush=True)
    return None


if __name__ == "__main__":
    main()
