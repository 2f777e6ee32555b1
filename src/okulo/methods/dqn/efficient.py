"""DQN's switches for learning from few steps, after SPR and BBF (Schwarzer et al., 2021 and 2023)."""

import torch
from torch import Tensor

from okulo.buffers.replay import Transitions
from okulo.core.errors import warn
from okulo.core.metrics import Metrics
from okulo.core.trainer import Context, StepResult, initialising
from okulo.methods.common.off_policy import Futures, ReplayBatch
from okulo.methods.dqn.dqn import DQN
from okulo.methods.dqn.settings import DQNSettings

_PARTLY_KEPT = ("encoder.", "self_prediction.transition.")


class EfficientDQN(DQN):
    """With annealing, resets and self-prediction off, it is plain `DQN`."""

    settings: DQNSettings

    def __init__(self, settings: DQNSettings, context: Context) -> None:
        super().__init__(settings, context)
        if settings.reset_every > context.total_steps // 2:
            warn(
                f"--reset-every {settings.reset_every:,} makes no reset in {context.total_steps:,} steps, "
                "since each needs as many steps after it to recover."
            )

    def train_step(self, length: int = 0) -> StepResult:
        before = self._resets
        result = super().train_step(length)
        if self._resets > before:
            self._reset()
        return result

    @property
    def _resets(self) -> int:
        """Those so far. There is none within the last interval."""
        every = self.settings.reset_every
        return every and max(0, min(self.steps // every, self.total_steps // every - 1))

    def horizon(self) -> tuple[int, float]:
        """From the start, and from each reset, both move to their final values in equal ratios."""
        settings = self.settings
        if not (settings.n_step_start or settings.gamma_start):
            return super().horizon()
        began = max(settings.learning_starts, self._resets * settings.reset_every)
        done = min(1.0, max(0, self.steps - began) / settings.anneal_steps)
        n_step = (settings.n_step_start or settings.n_step) ** (1 - done) * settings.n_step**done
        shortfall = (1 - (settings.gamma_start or settings.gamma)) ** (1 - done) * (
            1 - settings.gamma
        ) ** done
        return round(n_step), 1 - shortfall

    def _reset(self) -> None:
        """Shrink and perturb: the later layers start anew, and the earlier ones keep a share."""
        with initialising(self.context.seed, f"reset {self._resets}"):
            fresh = self.policy_class(self.settings, self.envs.spaces, self.context.encoder).to(self.device)
        with torch.no_grad():
            for name, new in fresh.named_parameters():
                kept = self.settings.reset_keep if name.startswith(_PARTLY_KEPT) else 0.0
                for network in self.networks if new.requires_grad else ():
                    network.get_parameter(name).lerp_(new, 1 - kept)
        self.optimizer.reset()

    def batch_of(self, drawn: Transitions) -> ReplayBatch:
        batch = super().batch_of(drawn)
        if not self.settings.spr_weight:
            return batch
        observations, actions, exist = self.replay.futures(drawn.slots, self.settings.spr_steps)
        return batch._replace(futures=Futures(self.replayed(observations), *self.on_device(actions, exist)))

    def further_losses(self, batch: ReplayBatch, features: Tensor) -> Metrics:
        online, target = self.networks
        if batch.futures is None or online.self_prediction is None:
            return {}
        later, actions, exist = batch.futures
        with torch.no_grad():
            targets = target.project(target.features(self.preprocessed(later)))
        losses = online.self_prediction.losses(features, actions[..., 0], online.project, targets)
        return {"spr_loss": self.settings.spr_weight * (batch.weights * exist * losses).mean()}

    def schedules(self) -> dict[str, float]:
        if not (self.settings.n_step_start or self.settings.gamma_start):
            return super().schedules()
        return super().schedules() | dict(zip(("n_step", "gamma"), self.horizon(), strict=True))
