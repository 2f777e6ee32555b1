"""One timed run of one library, for race.py. It prints its figures as JSON.

Each library is imported only by its own run, so that start-up is its own.
"""

import json
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

from workloads import WORKLOADS, Workload

OURS: dict[str, dict[str, Any]] = {
    "okulo": {"compile": "off"},
    "okulo-compiled": {"compile": "on"},
    "okulo-async": {"async_rollouts": True},
}


class Stopwatch:
    """It starts with the first env step after the warm-up."""

    def __init__(self, work: Workload) -> None:
        self._steps_to_go, self._num_envs = work.warm, work.num_envs
        self.ready, self.started, self.memory = 0.0, 0.0, 0
        self.spent = {"env": 0.0, "learning": 0.0}

    def watch(self, owner: Any, method: str, heading: str, sign: int = 1) -> None:
        inner: Callable[..., Any] = getattr(owner, method)

        def timed(*arguments: Any, **options: Any) -> Any:
            before = time.time()
            if heading == "env":
                self.started = before if self._steps_to_go == 0 else self.started
                self._steps_to_go -= self._num_envs
            result = inner(*arguments, **options)
            if self.started:
                self.spent[heading] += sign * (time.time() - max(before, self.started))
            return result

        setattr(owner, method, timed)


def okulo_run(work: Workload, watch: Stopwatch, seed: int, threads: int, device: str, racer: str) -> None:
    """With its logs and checkpoints."""
    from okulo import cli
    from okulo.buffers.rollouts import Collector
    from okulo.core.children import collect_garbage_seldom
    from okulo.methods.common.agent import Agent
    from okulo.methods.common.off_policy import OffPolicyAgent
    from okulo.methods.ppo.ppo import PPO
    from okulo.training.loop import Loop

    def run(loop: Loop, *arguments: Any, inner: Any = Loop.run) -> int:
        watch.ready = time.time()
        if replay := getattr(loop._trainer, "replay", None):
            watch.memory = sum(column.nbytes for column in replay._ring.columns.values())
        return inner(loop, *arguments)

    Loop.run = run
    watch.watch(Agent, "step_envs", "env")
    watch.watch(OffPolicyAgent, "_replay_once", "learning")
    watch.watch(PPO, "train_step", "learning")
    watch.watch(Collector, "collect", "learning", sign=-1)
    settings = work.ours | {"num_envs": work.num_envs, "steps": work.warm + work.timed, "seed": seed}
    settings |= {"threads": threads, "device": device, "eval_every": 0} | OURS[racer]
    flags = [f"--{name.replace('_', '-')}={str(x).strip('[]')}" for name, x in settings.items()]
    collect_garbage_seldom()  # as the command does
    with tempfile.TemporaryDirectory() as out:
        if cli.main(["train", work.method, work.env, "--out", out, *flags]):
            sys.exit(1)


def peer_run(work: Workload, watch: Stopwatch, seed: int, threads: int, device: str, library: str) -> None:
    if library == "sbx":  # JAX has no count of threads, and takes the cores that it may
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
        os.environ["JAX_PLATFORMS"] = device
    import torch
    from stable_baselines3.common import env_util, vec_env

    torch.set_num_threads(threads)
    if work.is_atari:
        __import__("ale_py")  # which registers its games
        envs = vec_env.VecFrameStack(env_util.make_atari_env(work.env, work.num_envs, seed), 4)
    else:
        envs = env_util.make_vec_env(work.env, work.num_envs, seed)
    agent = getattr(__import__("sbx" if library == "sbx" else "stable_baselines3"), work.method.upper())
    model = agent(
        "CnnPolicy" if work.is_atari else "MlpPolicy", envs, seed=seed, device=device, **work.theirs
    )
    if replay := getattr(model, "replay_buffer", None):
        watch.memory = sum(getattr(x, "nbytes", 0) for x in vars(replay).values())
    watch.watch(model.env, "step", "env")
    watch.watch(model, "train", "learning")
    watch.ready = time.time()
    model.learn(work.warm + work.timed)


def envpool_run(work: Workload, watch: Stopwatch, seed: int, threads: int, device: str) -> None:
    from ppo_envpool import PPO

    agent = PPO(work.env, work.num_envs, seed, threads, device)
    watch.watch(agent, "step", "env")
    watch.watch(agent, "update", "learning")
    watch.ready = time.time()
    agent.learn(work.warm + work.timed, **work.theirs)


def race(name: str, racer: str, seed: int, threads: int, device: str, share: float = 1) -> None:
    work = WORKLOADS[name]._replace(timed=round(share * WORKLOADS[name].timed))
    watch = Stopwatch(work)
    if racer in OURS:
        okulo_run(work, watch, seed, threads, device, racer)
    elif racer == "envpool":
        envpool_run(work, watch, seed, threads, device)
    else:
        peer_run(work, watch, seed, threads, device, racer)
    seconds = time.time() - watch.started
    figures = {
        "speed": work.timed / seconds,
        "ready": watch.ready,
        "compiling": max(0, watch.started - watch.ready - seconds * work.warm / work.timed),
        "gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
        "replay": watch.memory / 1e9,
    }
    print(json.dumps(figures | {name: spent / seconds for name, spent in watch.spent.items()}))


if __name__ == "__main__":
    race(*json.loads(sys.argv[1]))
