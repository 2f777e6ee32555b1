"""The two ways in which an agent learns from the model."""

import sys
from typing import Any, ClassVar, cast

from okulo.buffers.replay import Transitions
from okulo.core.errors import warn
from okulo.core.trainer import Context, StepResult
from okulo.methods.common.agent import weakly
from okulo.methods.dqn.dqn import DQN
from okulo.methods.ppo.ppo import PPO
from okulo.methods.simple.imagined_replay import ImaginedReplay
from okulo.methods.simple.settings import SimpleSettings
from okulo.methods.simple.trainer import SimpleTrainer, of_round


def make_trainer(settings: SimpleSettings, context: Context) -> SimpleTrainer:
    return (MBPOTrainer if settings.learner == "mbpo" else DreamTrainer)(settings, context)


class DreamTrainer(SimpleTrainer):
    """SimPLe's loop: in the phase `dream`, a second agent trains the same policy in the model alone.

    The schedules of both agents count dreamed steps, so their runs are endless until they are told otherwise.
    """

    next_phase: ClassVar[dict[str, str]] = {"model": "dream", "dream": "train", "train": "ended"}
    imagined_agent: PPO | DQN

    def __init__(self, settings: SimpleSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.real_agent = self._agent("player", self.recorder, sys.maxsize)
        self.imagined_agent = self._agent("dreamer", self.dream, sys.maxsize)
        if settings.learner == "dqn" and dict(settings)["learning_starts"] > self._progress.all_dreams:
            warn("The run dreams fewer steps than --learning-starts. Raise --dreams-per-step.")

    def _work(self) -> StepResult:
        if self._progress.phase != "dream":
            return super()._work()
        result, steps = self._learn(self.imagined_agent)
        self._progress.simulated_steps += steps
        return result._replace(gauges={"steps": self.imagined_agent.steps})

    def _learn(self, agent: PPO | DQN, length: int = 0) -> tuple[StepResult, int]:
        agent.set_progress(agent.steps, self._progress.all_dreams)
        return super()._learn(agent, length)

    def _enter(self, phase: Any) -> None:
        super()._enter(phase)
        progress = self._progress
        if phase == "dream":
            self.policy.pass_encoder(to_model=False)
            progress.planned = self._share(self.settings.dreams_per_step, progress.round)
            progress.all_dreams = self.imagined_agent.steps + self._dreams_from(progress.round)
            self.dream.begin(self.settings.dream_steps)
            self.imagined_agent.sync_target()
        elif phase == "train" and progress.round:
            self.real_agent.set_progress(self.imagined_agent.steps, progress.all_dreams)
            self.real_agent.sync_target()


class MBPOTrainer(SimpleTrainer):
    """Dreams are made while the agent collects real steps, and join its batches."""

    next_phase: ClassVar[dict[str, str]] = {"model": "train", "train": "ended"}
    imagined_agent: ImaginedReplay

    def __init__(self, settings: SimpleSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.real_agent = agent = cast(DQN, self._agent("player", self.recorder, context.total_steps))
        self.imagined_agent = ImaginedReplay(self.dream, settings, context.rng("imagined replay"))
        agent.also_replay(weakly(self._dreamed))
        self.policy.agent = self._q = agent.policy  # with `act_with_target`, another network

    def _collect(self) -> StepResult:
        progress = self._progress
        before = progress.done
        result = super()._collect()
        if self._can_dream:
            stride = self.dream.num_envs * self.context.workers.size
            ratio = of_round(self.settings.dreams_per_step, progress.round) / stride
            for _ in range(int(before * ratio), int(progress.done * ratio)):
                self.imagined_agent.step(self._q)
                progress.simulated_steps += stride
        return result

    def _dreamed(self, n_step: int, gamma: float) -> Transitions | None:
        """In a round without dreams, those of earlier rounds would be replayed ever more often."""
        is_dreaming = of_round(self.settings.dreams_per_step, self._progress.round) > 0
        return self.imagined_agent.sample(n_step, gamma) if is_dreaming else None

    def _enter(self, phase: Any) -> None:
        super()._enter(phase)
        if phase == "train" and self._can_dream:
            self.dream.begin(self.settings.dream_steps)

    @property
    def _can_dream(self) -> bool:
        return self._progress.round > 0 and self._everyone_has_steps
