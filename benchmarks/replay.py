"""The memory and the sampling time of a replay of 100,000 steps of real Pong, as it fills and wraps."""

import contextlib
import statistics
import timeit

import machine
import numpy as np
import psutil

from okulo.buffers.replay import Replay
from okulo.config.planning import plan

CAPACITY, BATCH, N_STEP = 100_000, 32, 3
MARKS = (10_000, 50_000, 100_000, 120_000)


def microseconds_a_batch(replay: Replay, rng: np.random.Generator) -> float:
    times = timeit.repeat(lambda: replay.sample(BATCH, N_STEP, 0.99, rng), number=100, repeat=30)
    return statistics.median(times) / 100 * 1e6


def main() -> None:
    print(machine.describe("ale-py"))
    print("| Steps | Resident memory of one replay, GB | Uniform batch, µs | Prioritised batch, µs |")
    print("|---|---|---|---|")
    rng, process, steps = np.random.default_rng(0), psutil.Process(), 0
    with contextlib.closing(plan("dqn", "ALE/Pong-v5", {"num_envs": 1}).source.for_training(seed=0)) as envs:
        before = process.memory_info().rss
        replays = [Replay(envs.spaces, 1, CAPACITY, alpha) for alpha in (None, 0.6)]
        for mark in MARKS:
            for _ in range(mark - steps):
                observation, first, actions = envs.observation, envs.first, rng.integers(6, size=(1, 1))
                step = envs.step(actions[0])
                for replay in replays:
                    replay.add(observation, first, actions, step)
            steps, gigabytes = mark, (process.memory_info().rss - before) / len(replays) / 1e9
            times = " | ".join(f"{microseconds_a_batch(replay, rng):.0f}" for replay in replays)
            print(f"| {steps:,} | {gigabytes:.3f} | {times} |", flush=True)


if __name__ == "__main__":
    main()
