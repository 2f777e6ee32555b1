"""What keypoints cost, on one thread: to see a frame, to take a training step, and to fill a replay memory.

Needs a quiet machine.
"""

import resource
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import machine
import numpy as np

from okulo.agents.replay import Replay
from okulo.interfaces.envs import Step
from okulo.interfaces.workers import Workers
from okulo.run.job import plan
from okulo.run.launch import built
from okulo.vision.sighted import Eyes

GAME, STEPS = "ALE/Seaquest-v5", 400_000
FRAMES = np.load(Path(__file__).parent / "labels" / "seaquest.npz")["frames"]
CASES = [("permakey", None), ("transporter", None), ("permakey", "paper"), ("transporter", "paper")]


def milliseconds(action: Callable[[int], object], count: int) -> float:
    """The median, after one to warm up."""
    times = []
    for index in range(count + 1):
        started = time.perf_counter()
        action(index)
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times[1:])


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def fill_replay(eyes: Eyes) -> None:
    replay, seen = Replay(eyes.spaces, 8, STEPS), eyes.look({"observation": FRAMES[:8]})
    never = np.zeros(8, bool)
    for _ in range(STEPS // 8):
        replay.add(seen, never, np.ones((8, 1), int), Step(seen, np.ones(8, np.float32), never, never, []))


def measure(method: str, preset: str | None) -> None:
    job = plan(method, GAME, {"frames": 200, "threads": 1, "device": "cpu"}, preset=preset)
    with built(job, Workers(), None) as trainer:
        vision = trainer.policy.vision
        step = milliseconds(lambda _: trainer.work(), 2 if preset else 200)
        frame = milliseconds(lambda index: vision.locate(FRAMES[index]), 5 if preset else 199)
        batch = job.config.agent.batch_size
        print(f"| {method} | {preset or 'default'} | {frame:.1f} | {batch} | {step:,.0f} |")
        if (method, preset) == CASES[0]:
            before, agent = peak_gigabytes(), plan("drqn", GAME, {"vision": "any"}).config.agent
            fill_replay(Eyes(vision, agent, trainer.policy.spaces))
            print(
                f"{STEPS:,} steps of replay: {peak_gigabytes() - before:.2f} GB, {peak_gigabytes():.2f} peak"
            )


if __name__ == "__main__":
    print(
        machine.describe(),
        "| Method | Preset | ms to locate a frame | Batch | ms a training step |",
        sep="\n",
    )
    for case in CASES:
        measure(*case)
