"""The published protocol: each temperature, with and without no-ops, and clipped scores beside raw ones."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from okulo.core import seeding
from okulo.core.envs import Envs, Step
from okulo.core.evaluator import EvalSpec, Evaluator, Video
from okulo.envs.wrappers import Wrapper
from okulo.methods.simple import scores, videos
from okulo.methods.simple.trainer import SimpleTrainer

_SHOWN_DREAMS = 4


class ClippedScores(Wrapper):
    """Adds to each episode the sum of the signs of its rewards."""

    def __init__(self, inner: Envs, seed: int, recording: bool) -> None:
        super().__init__(inner)
        self._sums = np.zeros(self.num_envs)

    def step(self, actions: np.ndarray) -> Step:
        step = super().step(actions)
        episodes = []
        self._sums += np.sign(step.reward)
        for episode in step.episodes:
            episodes.append(episode._replace(measures={"clipped_mean": float(self._sums[episode.env])}))
            self._sums[episode.env] = 0
        return step._replace(episodes=episodes)


class SimpleEvaluator(Evaluator):
    def periodic(self) -> list[EvalSpec]:
        is_atari = any(part.from_screen for part in self.policy.spaces.parts.values())
        return [
            EvalSpec(f"temperature_{x:g}{suffix}", temperature=x, prepare=ClippedScores, noops=not suffix)
            for x in dict.fromkeys(self.settings.eval_temperatures)
            for suffix in ("", "_without_noops")[: 1 + is_atari]
        ]

    def test(self, options: Mapping[str, Any]) -> EvalSpec:
        return EvalSpec(prepare=ClippedScores)

    def validate(self, trainer: SimpleTrainer) -> dict[str, float]:
        if not trainer.archive.has_steps:
            return {}
        rng = seeding.stream(trainer.context.seed, "held out")
        return scores.score(trainer.policy.model, trainer.archive.held_out, self.settings.dream_steps, rng)

    def video(self, trainer: SimpleTrainer) -> Video | None:
        if not trainer.archive.has_steps:
            return None
        rng = seeding.stream(trainer.context.seed, "film")
        model = trainer.policy.model
        frames = videos.compared(
            model, trainer.archive.held_out, _SHOWN_DREAMS, self.settings.dream_steps, rng
        )
        return Video(f"round-{trainer.status.ended_round}", frames, videos.FPS)
