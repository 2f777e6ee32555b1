"""Rounds of learning for a grounder, with early stopping."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from okulo.core.errors import UsageError
from okulo.core.policy import to_inputs
from okulo.core.settings.optimizer import OptimizerSettings
from okulo.core.state import State
from okulo.core.trainer import Context, Pretrained, StepResult
from okulo.methods.ltl.formula import Formula
from okulo.methods.ltl.grounding.buffer import Entry, EpisodeBuffer
from okulo.methods.ltl.grounding.grounder import Grounder
from okulo.methods.ltl.grounding.machine import reward_loss, reward_probabilities
from okulo.methods.ltl.grounding.walks import RandomWalks
from okulo.methods.ltl.reward import LTLRewardWrapper
from okulo.methods.ltl.settings import TaskSettings
from okulo.nn.optimizer import Optimizer

_FEWEST_TO_JUDGE_BY = 32  # validation episodes; with fewer, luck would end the learning
_EPISODES_TO_NORMALISE_BY = 32


class GrounderLearner:
    """Every worker takes its rounds together with the others, on its own buffer of episodes."""

    _best: dict[str, Tensor]

    def __init__(
        self, grounder: Grounder, settings: TaskSettings, context: Context, shuffled: bool = False
    ) -> None:
        envs = context.envs
        self._grounder = grounder
        self._shuffled = shuffled
        self.buffer = EpisodeBuffer(settings, envs.spaces, envs.num_envs)
        self._walks = RandomWalks(envs.spaces.actions, envs.num_envs, context.rng("walks"))
        self._stride = envs.num_envs * context.workers.size
        self._device = context.device
        self._workers = context.workers
        self._rng = context.rng("grounder")
        self._optimizer = Optimizer(grounder, context.workers)
        self.rounds = 0
        self.steps = 0
        """The run's env steps at the latest round."""
        self.start_over()

    def go_on_from(self, source: Pretrained, settings: TaskSettings, total_steps: int) -> None:
        """With the optimiser, the early stop and the steps of the run whose grounder it has been given."""
        state = (source.trainer_state().get("school") or {}).get("lessons", {})
        self.steps = state.get("steps", source.steps)  # format 1 has none
        if self.steps >= total_steps:
            raise UsageError(
                f"The grounder of {source.run} has learned for {self.steps:,} steps, which count towards "
                f"--steps {total_steps:,}. Raise --steps."
            )
        if state:
            self._optimizer.load_state_dict(state["optimizer"])
        if state and settings.grounder_patience:
            self.has_stopped = state["has_stopped"]
            self._waited = state["waited"]
            self._best = {name: tensor.clone() for name, tensor in self._grounder.state_dict().items()}

    def start_over(self) -> None:
        """Forget the best weights so far, as when the episodes start to come from another policy."""
        self.has_stopped = False
        self._waited = 0
        self._best = {}

    def walk_and_learn(
        self, envs: LTLRewardWrapper, settings: TaskSettings, steps: int, most_steps: int
    ) -> tuple[StepResult, int]:
        """Random play after `steps`, and then a round. Returns the steps that were played too."""
        rows = -(-min(settings.walk_steps, most_steps) // self._stride)
        envs.limit = settings.walk_length or settings.task_steps
        episodes = self._walks.walk(envs, self.buffer, rows, settings.walk_hold)
        envs.limit = settings.task_steps
        return StepResult(
            self.take_round(settings, steps + rows * self._stride), episodes, self.gauges()
        ), rows * self._stride

    def gauges(self) -> dict[str, float]:
        return self.buffer.sizes() | {"grounder/rounds": self.rounds}

    def take_round(self, settings: TaskSettings, steps: int) -> dict[str, float]:
        """Learn, validate, and perhaps stop. Does nothing until the buffers have filled enough."""
        training = list(self.buffer.training)
        if self._workers.total(len(training) < settings.grounder_learning_starts):
            return {}
        if self.rounds == 0 and not settings.grounder_from:  # once, so that what it has learned stays true
            frames, _ = self.buffer.unpack([entry.frames for entry in training[:_EPISODES_TO_NORMALISE_BY]])
            self._grounder.preprocess.update(to_inputs(frames, self._device), self._workers)
            self._grounder.preprocess.level()
        self.rounds += 1
        self.steps = steps
        losses: list[Tensor] = []

        def share_of_loss(batches: int) -> Tensor:
            chosen = self._rng.choice(len(training), min(settings.grounder_batch_size, len(training)), False)
            loss = self.loss([training[index] for index in chosen], settings.grounder_loss)
            losses.append(loss.detach())
            return loss / batches

        # One misread episode can have a far larger gradient than all the others.
        adam = OptimizerSettings(optimizer_eps=1e-8, max_grad_norm=float(settings.grounder_loss == "episode"))
        while (batches := min(settings.grounder_accumulation, settings.grounder_batches - len(losses))) > 0:
            lr = settings.grounder_lr * (
                1 - settings.grounder_decay * len(losses) / settings.grounder_batches
            )
            self._optimizer.step(map(share_of_loss, [batches] * batches), lr, adam)
        return {"grounder/loss": float(torch.stack(losses).mean())} | self._validate(settings)

    def loss(self, entries: Sequence[Entry], kind: str) -> Tensor:
        """Short episodes are padded with their last frame and reward. The padding counts, which gives the
        one rewarded step more weight against the many before it. The loss `episode` has no padding.
        """
        frames, counts = self.buffer.unpack([entry.frames for entry in entries])
        logits = self._grounder(to_inputs(frames, self._device))
        times = np.arange(max(len(entry.order) for entry in entries))
        starts = np.cumsum([0, *counts[:-1]])
        shown = np.stack([x.order.take(times, mode="clip") for x in entries], axis=1) + starts
        rewards = np.stack([entry.reward * (times >= len(entry.order) - 1) for entry in entries], axis=1)
        logits = logits.index_select(0, torch.from_numpy(shown.ravel()).to(self._device)).view(
            *shown.shape, -1
        )
        probabilities = reward_probabilities(
            self._formulas(entries), logits, self._grounder.overlap, kind != "episode"
        )
        if kind == "episode":
            ends = [len(entry.order) - 1 for entry in entries]
            probabilities, rewards = probabilities[ends, range(len(entries))][None], rewards[-1:]
        return reward_loss(probabilities, torch.from_numpy(rewards).to(self._device), kind)

    def keep_best(self) -> None:
        if self._best:
            self._grounder.load_state_dict(self._best)

    def state_dict(self) -> State:
        stopping = {"has_stopped": self.has_stopped, "waited": self._waited}
        parts = {
            "diary": self.buffer.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "best": self._best,
        }
        own = {
            "rounds": self.rounds,
            "steps": self.steps,
            "rng": self._rng.bit_generator.state,
            **stopping,
            **parts,
        }
        return {"lessons": own, "walker": self._walks.state_dict()}

    def load_state_dict(self, state: State) -> None:
        self._walks.load_state_dict(state["walker"])
        state = state["lessons"]
        self.rounds = state["rounds"]
        self.steps = state.get("steps", 0)
        self._rng.bit_generator.state = state["rng"]
        self.has_stopped = state["has_stopped"]
        self._waited = state["waited"]
        self._best = {name: tensor.clone() for name, tensor in state["best"].items()}
        self.buffer.load_state_dict(state["diary"])
        self._optimizer.load_state_dict(state["optimizer"])

    def _formulas(self, entries: Sequence[Entry]) -> list[Formula]:
        formulas = [entry.formula for entry in entries]
        return formulas[1:] + formulas[:1] if self._shuffled else formulas

    @torch.no_grad()
    def _summed_validation_loss(self, settings: TaskSettings) -> float:
        entries = list(self.buffer.validation)
        size = settings.grounder_batch_size
        batches = [entries[start : start + size] for start in range(0, len(entries), size)]
        total = sum(float(self.loss(batch, settings.grounder_loss)) * len(batch) for batch in batches)
        return sum(self._workers.gather(total))

    def _validate(self, settings: TaskSettings) -> dict[str, float]:
        if not (count := self._workers.total(len(self.buffer.validation))):
            return {}
        loss = self._summed_validation_loss(settings) / count
        if settings.grounder_patience and count >= min(
            _FEWEST_TO_JUDGE_BY, self.buffer.validation.maxlen or 0
        ):
            present = {name: tensor.clone() for name, tensor in self._grounder.state_dict().items()}
            gains = True
            if self._best:  # judged again, because the episodes keep changing, and may get harder
                self.keep_best()
                gains = loss < self._summed_validation_loss(settings) / count - settings.grounder_min_delta
                self._grounder.load_state_dict(present)
            self._waited = 0 if gains else self._waited + 1
            if gains:
                self._best = present
            elif self._waited >= settings.grounder_patience:
                self.has_stopped = True
                self.keep_best()
        return {"grounder/validation_loss": loss}
