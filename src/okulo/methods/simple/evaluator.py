"""The published protocol: each temperature, with and without no-ops, and clipped scores beside raw ones."""

import numpy as np

from okulo.core.envs import Envs, Step
from okulo.core.evaluator import EvalSpec, Evaluator
from okulo.envs.wrappers import Wrapper


class ClippedScores(Wrapper):
    """Adds to each episode the sum of the signs of its rewards."""

    def __init__(self, inner: Envs, seed: int, recording: bool) -> None:
        super().__init__(inner)
        self._sums = np.zeros(self.num_envs)

    def step(self, actions: np.ndarray) -> Step:
        step, episodes = super().step(actions), []
        self._sums += np.sign(step.reward)
        for episode in step.episodes:
            episodes.append(episode._replace(measures={"clipped_mean": float(self._sums[episode.env])}))
            self._sums[episode.env] = 0
        return step._replace(episodes=episodes)


class SimpleEvaluator(Evaluator):
    def validation(self) -> list[EvalSpec]:
        is_atari = any(part.from_screen for part in self.policy.spaces.parts.values())
        return [
            EvalSpec(f"temperature_{x:g}{suffix}", temperature=x, prepare=ClippedScores, noops=not suffix)
            for x in dict.fromkeys(self.settings.eval_temperatures)
            for suffix in ("", "_without_noops")[: 1 + is_atari]
        ]

    def test(self, tasks: tuple[str, ...]) -> EvalSpec:
        super().test(tasks)
        return EvalSpec(prepare=ClippedScores)
