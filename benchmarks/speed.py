"""PPO on CartPole at Stable-Baselines3's default settings: its steps per second, and okulo's.

Needs `pip install -e '.[bench]'` and a quiet machine. The two take turns, each in a new process, at one and
at two threads. Imports are not timed; making the envs and networks is, and so are okulo's logs and
checkpoints. Neither evaluates or compiles.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time

import machine

STEPS = 10 * 2048
THREADS = (1, 2)


def time_okulo(threads: int, seed: int) -> float:
    from okulo import train
    from okulo.agents import ppo  # noqa: F401

    with tempfile.TemporaryDirectory() as out:
        started = time.perf_counter()
        settings = {"steps": STEPS, "seed": seed, "threads": threads, "device": "cpu", "eval_every": 0}
        train("ppo", "CartPole-v1", preset="sb3", out=out, progress=False, **settings)
        return time.perf_counter() - started


def time_sb3(threads: int, seed: int) -> float:
    import torch
    from stable_baselines3 import PPO

    torch.set_num_threads(threads)
    torch.optim.Adam([torch.zeros(1)])  # the first optimiser imports much of torch
    started = time.perf_counter()
    PPO("MlpPolicy", "CartPole-v1", seed=seed, device="cpu").learn(STEPS)
    return time.perf_counter() - started


def speed(library: str, threads: int, seed: int) -> float:
    command = [sys.executable, __file__, "--one", library, str(threads), str(seed)]
    return STEPS / float(subprocess.check_output(command))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.one:
        library, threads, seed = arguments.one
        print({"okulo": time_okulo, "sb3": time_sb3}[library](int(threads), int(seed)))
        return

    print(machine.describe("stable-baselines3"))
    print("| Seed | okulo, 1 and 2 threads | Stable-Baselines3, 1 and 2 threads | Ratio of the better |")
    print("|---|---|---|---|")
    ratios = []
    for seed in range(arguments.pairs):
        turns = [[speed(library, threads, seed) for library in ("okulo", "sb3")] for threads in THREADS]
        ours, theirs = zip(*turns, strict=True)
        ratios.append(max(ours) / max(theirs))
        cells = ("; ".join(f"{x:,.0f}" for x in speeds) for speeds in (ours, theirs))
        print(f"| {seed} | {' | '.join(cells)} | {ratios[-1]:.2f} |", flush=True)
    print(f"Median ratio: {statistics.median(ratios):.2f}")


if __name__ == "__main__":
    main()
