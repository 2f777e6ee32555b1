"""Deep Q-learning (Mnih et al., 2015), with switches for the parts of Rainbow (Hessel et al., 2018).

n-step returns and priorities come from the replay buffer, noise from the dense layers, and distributions from
`values.py`.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from okulo.buffers.replay import Transitions
from okulo.core.errors import UsageError, warn
from okulo.core.metrics import Metrics
from okulo.core.policy import Inputs
from okulo.core.state import State
from okulo.core.trainer import Context, StepResult, initialising
from okulo.methods.common.exploration import RandomActions
from okulo.methods.common.off_policy import Futures, OffPolicyAgent, ReplayBatch, UpdateContext
from okulo.methods.dqn.policy import QPolicy
from okulo.methods.dqn.settings import DQNSettings, QLearningSettings
from okulo.methods.dqn.value_range import ValueRange
from okulo.methods.dqn.values import Categorical
from okulo.nn.optimizer import Optimizer, Target


class QLearning(OffPolicyAgent[QLearningSettings]):
    """What DQN and DRQN share."""

    policy: QPolicy
    """The network that acts: the online one, or with `act_with_target` the target."""
    policy_class = QPolicy

    def __init__(self, settings: QLearningSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.online = self.policy
        self.optimizer = Optimizer(self.online, self.workers)
        self.target = Target(self.online, self.optimizer)
        self.networks = self.online, self.target.network
        self.random = RandomActions(self.envs.num_envs, self.envs.spaces.actions.counts[0])
        self.saved |= {"optimizer": self.optimizer, "target": self.target, "random": self.random}
        if settings.act_with_target:
            self.policy = self.target.network
            self.policy.preprocess = self.online.preprocess
        self._range = None
        if models := [x.value_model for x in self.networks if isinstance(x.value_model, Categorical)]:
            self._range = self.saved["range"] = ValueRange(models, not settings.value_limit, self.workers)
        self._numpy_actor = self.policy.numpy_actor(self.envs.num_envs)

    def train_step(self, length: int = 0) -> StepResult:
        before = self.steps
        updates = self.updates
        result = super().train_step(length)
        if (every := self.settings.target_every) and self.steps // every > before // every:
            self.target.sync(self.settings.tau)
        if self._range and self.updates > updates:
            self._range.watch(result.metrics["beyond_limit"], self.updates - updates)
        return result

    def sync_target(self) -> None:
        self.target.sync(1.0)

    def start_from(self, state: State) -> None:
        self.online.load_state_dict(self.policy.state_dict())
        super().start_from(state)
        if (
            self._range
            and (limit := self.settings.value_limit)
            and not math.isclose(limit, self._range.limit, rel_tol=1e-6)
        ):
            raise UsageError(
                f"--init-from: that run's atoms reach {self._range.limit:g}, and not --value-limit."
            )

    def explore(self) -> np.ndarray:
        epsilon = self.now(self.settings.epsilon)
        actions, is_random = self.random.draw(epsilon, self.settings.epsilon_hold, self.envs.first, self.rng)
        if (mask := self.envs.spaces.mask_in(self.envs.observation)) is not None:
            actions = np.where(mask[np.arange(len(mask)), actions], actions, self.random_actions()[:, 0])
        explorers = is_random.tolist().count(True)
        # An LSTM must see the random steps too.
        if self.policy.rnn_state_size or explorers < len(actions):
            q = (
                self._numpy_actor(self.envs.observation)
                if self._numpy_actor
                else self.proposal().cpu().numpy()
            )
            actions = np.where(is_random, actions, q.argmax(1)) if explorers else q.argmax(1)
        return actions[:, None]

    def propose(self, inputs: Inputs, rng: np.random.Generator) -> Tensor:
        return self.policy.legal(self.policy(self.policy.preprocess(inputs), rng), inputs)

    def update(self, batch: ReplayBatch, context: UpdateContext) -> tuple[Metrics, Tensor]:
        online, target = self.networks
        rng = context.rng
        with torch.no_grad():
            next_inputs = self.preprocessed(batch.next_inputs)
            of_target = target.outputs(target.features(next_inputs), rng)
            next_outputs = self.of_best_action(batch, of_target, lambda: online(next_inputs, rng))
        features = online.features(self.preprocessed(batch.inputs))
        loss, metrics, errors = self.td_loss(batch, online.outputs(features, rng), next_outputs)
        for name, term in self.further_losses(batch, features).items():
            loss = loss + term
            metrics[name] = term
        return metrics | self.descend(loss, context.lr), errors

    def of_best_action(self, batch: ReplayBatch, of_target: Tensor, online_q: Callable[[], Tensor]) -> Tensor:
        """The target network's outputs for argmax Q(s', a).

        In double Q-learning (van Hasselt et al., 2016) the online network's Q chooses, and else the target's.
        """
        next_q = online_q() if self.settings.double else self.online.value_model.mean(of_target)
        return _of_actions(of_target, self.online.legal(next_q, batch.next_inputs).argmax(1, keepdim=True))

    def td_loss(
        self, batch: ReplayBatch, outputs: Tensor, next_outputs: Tensor
    ) -> tuple[Tensor, Metrics, Tensor]:
        """How far Q(s, a) is from r + discount * Q'. The discount is 0 where the episode has terminated."""
        model = self.online.value_model
        outputs = _of_actions(outputs, batch.actions)
        targets = batch.targets(model.mean(next_outputs))
        losses = model.losses(outputs, batch, next_outputs, targets)
        loss = (batch.weights * losses).mean()
        q = model.mean(outputs.detach())
        metrics = {"value_loss": loss, "q": q.mean()}
        if self._range:
            metrics["beyond_limit"] = self._range.share_beyond(targets)
        return loss, metrics, losses.detach() if model.replays_by_loss else q - targets

    def further_losses(self, batch: ReplayBatch, features: Tensor) -> Metrics:
        return {}

    def descend(self, loss: Tensor, lr: float) -> Metrics:
        norm = self.optimizer.step(loss, lr, self.settings)
        if not self.settings.target_every:
            self.target.sync(self.settings.tau)
        return {"gradient_norm": norm}

    def schedules(self) -> dict[str, float]:
        own = {"epsilon": self.now(self.settings.epsilon)}
        return super().schedules() | own | ({"value_limit": self._range.limit} if self._range else {})


class DQN(QLearning):
    """Adds the switches of Schwarzer et al. (2021 and 2023): annealing, resets and self-prediction."""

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
            with initialising(self.context.seed, f"reset {self._resets}"):
                fresh = QPolicy(self.settings, self.envs.spaces, self.context.encoder).to(self.device)
            for network in self.networks:
                network.shrink_and_perturb(fresh, self.settings.reset_keep)
            self.optimizer.reset()
        return result

    @property
    def _resets(self) -> int:
        """Those so far. There is none within the last interval."""
        every = self.settings.reset_every
        return every and max(0, min(self.steps // every, self.total_steps // every - 1))

    def horizon(self) -> tuple[int, float]:
        """Annealing begins with the learning, and again after each reset."""
        if not self.settings.anneals:
            return super().horizon()
        began = max(self.settings.learning_starts, self._resets * self.settings.reset_every)
        return self.settings.horizon_after(self.steps - began)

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
        n_step, gamma = self.horizon()
        return super().schedules() | ({"n_step": n_step, "gamma": gamma} if self.settings.anneals else {})


def _of_actions(outputs: Tensor, actions: Tensor) -> Tensor:
    """[B, actions, ...] and [B, 1] -> [B, ...]"""
    index = actions if outputs.ndim == 2 else actions[:, :, None].expand(-1, -1, outputs.shape[2])
    return outputs.gather(1, index).squeeze(1)
