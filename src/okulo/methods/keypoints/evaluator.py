"""Score a vision by its losses on fresh frames, and show in videos what it sees."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from okulo.core import seeding
from okulo.core.envs import Envs, Step
from okulo.core.evaluator import EvalSpec, Evaluator
from okulo.core.metrics import average
from okulo.envs import pictures
from okulo.envs.footage import FrameSequence
from okulo.envs.wrappers import Wrapper
from okulo.methods.keypoints.drawing import Overlay
from okulo.methods.keypoints.model import Vision, VisionPolicy
from okulo.methods.keypoints.trainer import VisionTrainer
from okulo.methods.keypoints.transporter import WINDOW

_BATCH = 8
_VALIDATION_FRAMES = 256


def mean_losses(
    vision: Vision, sequence: FrameSequence, count: int, rng: np.random.Generator
) -> dict[str, float]:
    with torch.no_grad():
        return average([vision.losses(sequence, _BATCH, rng)[1] for _ in range(0, count, _BATCH)])


class AgentEvaluator(Evaluator):
    """An agent's videos show its keypoints."""

    policy: VisionPolicy

    def periodic(self) -> list[EvalSpec]:
        return [EvalSpec(prepare=self._prepare)]

    def test(self, options: Mapping[str, Any]) -> EvalSpec:
        return EvalSpec(prepare=self._prepare)

    def _prepare(self, envs: Envs, seed: int, recording: bool) -> Envs:
        return Overlay(envs, self.policy.vision) if recording else envs


class VisionEvaluator(AgentEvaluator):
    """Validation uses frames that the trainer holds out. In `okulo eval`, an episode scores its loss."""

    def __init__(self, settings: Any, policy: VisionPolicy) -> None:
        super().__init__(settings, policy)
        self.patience = settings.patience

    def periodic(self) -> list[EvalSpec]:
        return []

    def validate(self, trainer: VisionTrainer) -> dict[str, float]:
        """The same draws each time. The test part is logged, and chooses nothing."""
        figures: dict[str, float] = {}
        for prefix, sequence in zip(("", "test/"), trainer.parts[1:], strict=True):
            rng = seeding.stream(trainer.context.seed, "held out", prefix)
            losses = mean_losses(
                trainer.vision, sequence, min(_VALIDATION_FRAMES, 4 * len(sequence.first)), rng
            )
            figures |= {prefix + name: value for name, value in losses.items()}
        return figures

    def _prepare(self, envs: Envs, seed: int, recording: bool) -> Envs:
        return (
            super()._prepare(envs, seed, recording)
            if recording
            else _LossScores(envs, self.policy.vision, seed)
        )


class _LossScores(Wrapper):
    """An episode scores the mean loss of one batch from each window of it."""

    def __init__(self, inner: Envs, vision: Vision, seed: int) -> None:
        super().__init__(inner)
        self._vision = vision
        self._rng = seeding.stream(seed, "losses")
        self._frames: list[list[np.ndarray]] = [[] for _ in range(self.num_envs)]
        self._losses: list[list[dict[str, float]]] = [[] for _ in range(self.num_envs)]

    def step(self, actions: np.ndarray) -> Step:
        name, part = pictures.camera_of(self.spaces)
        seen = self._vision.fit(part.pictures(self.observation[name]))
        step = super().step(actions)
        ended = {episode.env for episode in step.episodes}
        for env, frames in enumerate(self._frames):
            frames.append(seen[env])
            if len(frames) == WINDOW or env in ended:
                sequence = FrameSequence(np.stack(frames), np.arange(len(frames)) == 0)
                self._losses[env].append(mean_losses(self._vision, sequence, _BATCH, self._rng))
                frames.clear()
        episodes = []
        for episode in step.episodes:
            rows = self._losses[episode.env]
            self._losses[episode.env] = []
            means = {key: float(np.mean([row[key] for row in rows])) for key in rows[0]}
            episodes.append(episode._replace(score=means["loss"], measures=means))
        return step._replace(episodes=episodes)
