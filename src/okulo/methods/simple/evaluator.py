"""The published protocol: each temperature, with and without no-ops, and clipped scores beside raw ones."""

from collections.abc import Mapping
from typing import Any

from okulo.core import seeding
from okulo.core.evaluator import EvalSpec, Evaluator, Video
from okulo.methods.simple import scores, videos
from okulo.methods.simple.clipped import ClippedScores
from okulo.methods.simple.trainer import SimpleTrainer

_SHOWN_DREAMS = 4


class SimpleEvaluator(Evaluator):
    def periodic(self) -> list[EvalSpec]:
        is_atari = any(part.from_screen for part in self.policy.spaces.parts.values())
        first, *others = dict.fromkeys(self.settings.eval_noops or (None, 0)[: 1 + is_atari])
        suffixes = {first: ""} | {x: f"_noops_{x}" if x else "_without_noops" for x in others}
        return [
            EvalSpec(f"temperature_{x:g}{suffix}", temperature=x, prepare=ClippedScores, noop_max=most)
            for x in dict.fromkeys(self.settings.eval_temperatures)
            for most, suffix in suffixes.items()
        ]

    def test(self, options: Mapping[str, Any]) -> EvalSpec:
        return EvalSpec(prepare=ClippedScores)

    def validate(self, trainer: SimpleTrainer) -> dict[str, float]:
        if not (self.settings.model_scores and trainer.archive.has_steps):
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
