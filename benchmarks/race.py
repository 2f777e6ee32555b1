"""okulo beside Stable-Baselines3 (SB3), SBX and PPO on EnvPool, at equal settings. It needs a quiet machine.

    make bench                                  everything
    python benchmarks/race.py sac --pairs 5     some of the workloads, or peak or share
    python benchmarks/race.py --device cuda

Every run is a new process. Each racer first tries one thread and all cores, and keeps the faster. Then they
take turns, and a ratio is the median over those turns.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import machine  # before torch, as in the command
import torch
from torch.utils.flop_counter import FlopCounterMode
from workloads import WORKLOADS

from okulo.config.planning import plan
from okulo.core.machine import cores
from okulo.core.workers import Workers
from okulo.launch.single import built

TRIAL = 0.5  # of a turn's length
HEADER = """
| Work | Library | Threads | Steps a second | Times SB3 | Env, acting, learning | Peak GB | Replay GB \
| Start-up, s | Compiling, s: first; again |
|---|---|---|---|---|---|---|---|---|---|"""


def unaltered() -> dict[str, str]:
    """The environment without what importing okulo has put there."""
    return {name: value for name, value in os.environ.items() if name != "GOMP_SPINCOUNT"}


def measured(*arguments: Any) -> dict[str, float]:
    command = [sys.executable, str(Path(__file__).with_name("racer.py")), json.dumps(arguments)]
    launched, done = time.time(), subprocess.run(command, capture_output=True, text=True, env=unaltered())
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1]) | {"launched": launched}


def race(name: str, pairs: int, device: str) -> None:
    is_small = not WORKLOADS[name].is_atari
    racers = ["sb3", *["sbx"] * is_small, *["envpool"] * (WORKLOADS[name].method == "ppo")]
    racers += ["okulo", *["okulo-compiled"] * (is_small or device != "cpu")]
    racers += ["okulo-async"] * (name == "ppo-pong")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache  # so that the first trial compiles from nothing
        trials = {
            x: {n: measured(name, x, 100, n, device, TRIAL) for n in sorted({1, cores()})} for x in racers
        }
        threads = {x: max(own, key=lambda n, own=own: own[n]["speed"]) for x, own in trials.items()}
        turns = [{x: measured(name, x, seed, threads[x], device) for x in racers} for seed in range(pairs)]
    for racer in racers:
        runs = [turn[racer] | {"ratio": turn[racer]["speed"] / turn["sb3"]["speed"]} for turn in turns]
        runs = [run | {"start": run["ready"] - run["launched"]} for run in runs]
        x = {figure: statistics.median(run[figure] for run in runs) for figure in runs[0]}
        speeds = "; ".join(f"{run['speed']:,.0f}" for run in runs)
        shares = f"{x['env']:.0%}, {1 - x['env'] - x['learning']:.0%}, {x['learning']:.0%}"
        shares = "at the same time" if racer == "okulo-async" else shares
        print(
            f"| {name} | {racer} | {threads[racer]} | {speeds} | {x['ratio']:.2f} | {shares} "
            f"| {x['gigabytes']:.2f} | {x['replay']:.2f} | {x['start']:.1f} "
            f"| {trials[racer][1]['compiling']:.0f}; {x['compiling']:.0f} |",
            flush=True,
        )


def product_peak(device: str) -> float:
    """GFLOP/s of the fastest of many large products. MKL is the slower library on some processors."""
    square = torch.randn(2048, 2048, device=device)
    products = [lambda _: float((square @ square)[0, 0])]
    if device == "cpu":
        blocked = square.to_mkldnn()
        products.append(lambda _: torch._C._nn.mkldnn_linear(blocked, blocked))
    return 2 * 2048**3 / min(machine.milliseconds(product, 1) for product in products * 15) / 1e6


def peak(pairs: int, device: str) -> None:
    """One update of DrAC's paper preset, whose augmentation is timed and adds nothing to the count."""
    settings = {"rollout_steps": 32, "threads": cores(), "device": device}
    with built(plan("drac", "procgen/starpilot", settings, preset="paper"), Workers(), None) as (trainer, _):
        batch = trainer.collector.collect(trainer.settings).whole()

        def update(_: int) -> float:
            metrics = trainer.update(trainer.loss_terms[0].prepare(batch), 0.2, 5e-4)
            return float(metrics[-1]["gradient_norm"])  # which waits for a GPU

        with FlopCounterMode(display=False) as counter:
            update(0)
        for _ in range(pairs):
            most = product_peak(device)
            own = counter.get_total_flops() / machine.milliseconds(update, 1) / 1e6
            print(f"DrAC's update: {own:.0f} of {most:.0f} GFLOP/s, {own / most:.0%}", flush=True)


def share(pairs: int) -> None:
    """Runs that each take all cores, since none knows of the others."""
    work = "ppo-pong", "okulo", 0, cores(), "cpu", 0.5
    for _ in range(pairs):
        alone = measured(*work)["speed"]
        with ThreadPoolExecutor(2) as pool:
            both = [run["speed"] for run in pool.map(lambda _: measured(*work), range(2))]
        print(f"PPO on Pong: {alone:.0f} steps a second alone; {machine.listed(both, 0)} as two", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help=", ".join(parts := [*WORKLOADS, "peak", "share"]))
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"unknown part: {unknown.pop()}")
    print(machine.describe("stable-baselines3", "sbx-rl", "jax"), HEADER, flush=True)
    for part in arguments.parts or parts:
        if part == "peak":
            peak(arguments.pairs, arguments.device)
        elif part == "share":
            share(arguments.pairs)
        else:
            race(part, arguments.pairs, arguments.device)


if __name__ == "__main__":
    main()
