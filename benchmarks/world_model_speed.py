"""What a world model of Pong costs on one thread: an update, and a dreamed step. Needs a quiet machine."""

import machine
import numpy as np

from okulo.config.planning import plan
from okulo.core.workers import Workers
from okulo.launch.single import built


def measure(preset: str | None, model: str) -> None:
    given = {"learner": "ppo", "model": model, "steps": 200, "rounds": 1, "threads": 1, "device": "cpu"}
    with built(plan("simple", "ALE/Pong-v5", given, preset=preset), Workers(), None) as (trainer, _):
        while trainer.status.ended_round is None:
            trainer.train_step()
        settings, world, rng = trainer.settings, trainer.policy.model, np.random.default_rng(0)
        update = machine.milliseconds(
            lambda _: trainer.model_trainer.update(settings, 0, 1, rng), 1 if preset else 50
        )
        data, count = trainer.archive.training, settings.dream_envs
        stacks = data.stacks(data.starts[:count])
        step = machine.milliseconds(lambda _: world.dream(*stacks, rng), 1 if preset else 50) / count
        weights, samples = (
            sum(x.numel() for x in world.parameters()),
            settings.model_batch_size * settings.model_steps,
        )
        print(
            f"| {preset} | {model} | {weights / 1e6:.2f}M | {samples} | {update:,.0f} | {step:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    print(
        machine.describe(),
        "| Preset | Model | Weights | Samples | ms an update | ms a dreamed step |",
        sep="\n",
    )
    for preset in (None, "paper"):
        for model in ("deterministic", "stochastic"):
            measure(preset, model)
