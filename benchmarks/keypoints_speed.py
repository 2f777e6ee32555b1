"""What keypoints cost, on one thread: to see a frame, to take a training step, and to fill a replay buffer.

Needs a quiet machine.
"""

from pathlib import Path

import machine
import numpy as np
from machine import milliseconds, peak_gigabytes

from okulo.buffers.replay import Replay
from okulo.config.planning import plan
from okulo.core.envs import Step
from okulo.core.workers import Workers
from okulo.launch.single import built
from okulo.methods.keypoints.add_on import KeypointExtractor

GAME, STEPS = "ALE/Seaquest-v5", 400_000
FRAMES = np.load(Path(__file__).parent / "labels" / "seaquest.npz")["frames"]
CASES = [("permakey", None), ("transporter", None), ("permakey", "paper"), ("transporter", "paper")]


def fill_replay(extractor: KeypointExtractor) -> None:
    replay, seen = Replay(extractor.spaces, 8, STEPS), extractor.look({"observation": FRAMES[:8]})
    never = np.zeros(8, bool)
    for _ in range(STEPS // 8):
        replay.add(seen, never, np.ones((8, 1), int), Step(seen, np.ones(8, np.float32), never, never, []))


def measure(method: str, preset: str | None) -> None:
    job = plan(method, GAME, {"frames": 200, "threads": 1, "device": "cpu"}, preset=preset)
    with built(job, Workers(), None) as (trainer, _):
        vision = trainer.policy.vision
        step = milliseconds(lambda _: trainer.train_step(), 2 if preset else 200)
        frame = milliseconds(lambda index: vision.locate(FRAMES[index]), 5 if preset else 199)
        among = milliseconds(lambda index: vision.locate(FRAMES[index : index + 8]), 2 if preset else 190) / 8
        batch = job.config.agent.batch_size
        print(f"| {method} | {preset or 'default'} | {frame:.1f} | {among:.1f} | {batch} | {step:,.0f} |")
        if (method, preset) == CASES[0]:
            before, agent = peak_gigabytes(), plan("drqn", GAME, {"vision": "any"}).config.agent
            fill_replay(KeypointExtractor(vision, agent, trainer.policy.spaces))
            print(
                f"{STEPS:,} steps of replay: {peak_gigabytes() - before:.2f} GB, {peak_gigabytes():.2f} peak"
            )


if __name__ == "__main__":
    print(
        machine.describe(),
        "| Method | Preset | ms to locate a frame | among 8 | Batch | ms a training step |",
        sep="\n",
    )
    for case in CASES:
        measure(*case)
