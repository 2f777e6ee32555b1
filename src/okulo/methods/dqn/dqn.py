"""Deep Q-learning (Mnih et al., 2015), with switches for five of Rainbow's parts (Hessel et al., 2018).

n-step returns and priorities come from the replay buffer, and noise from the dense layers.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from okulo.core.metrics import Metrics
from okulo.core.policy import Assessment, Inputs
from okulo.core.spaces import Spaces
from okulo.core.trainer import Context, CustomEncoder, StepResult
from okulo.methods.common.exploration import RandomActions
from okulo.methods.common.off_policy import OffPolicyAgent, ReplayBatch, UpdateContext
from okulo.methods.dqn.settings import QLearningSettings
from okulo.nn.dense import MLP, Dense
from okulo.nn.distributions import IMPOSSIBLE, gumbel
from okulo.nn.encoders import make_encoder
from okulo.nn.numpy_actor import NumpyActor, numpy_actor
from okulo.nn.optimizer import Optimizer, Target
from okulo.nn.policy import AgentPolicy


class QPolicy(AgentPolicy):
    """Takes the action of the highest value. At temperature T it samples softmax(Q / T)."""

    def __init__(
        self, settings: QLearningSettings, spaces: Spaces, encoder: CustomEncoder | None, head_inputs: int = 0
    ) -> None:
        super().__init__(settings, spaces)
        noisy_std = settings.noisy_std if settings.noisy else 0.0
        self.encoder = make_encoder(settings.encoder, self.preprocess, encoder, bfloat16=settings.bfloat16)
        self.dense = MLP(self.encoder.size, settings.hidden_sizes, settings.activation, noisy_std)
        self.actions = Dense(head_inputs or self.dense.size, spaces.actions.counts[0], noisy_std)
        # The two streams share the hidden layers, where Wang et al. (2016) give each its own last one.
        self.value_head = Dense(self.actions.in_features, 1, noisy_std) if settings.dueling else None

    def forward(self, inputs: Inputs, rng: np.random.Generator | None = None) -> Tensor:
        """Q [B, actions] of preprocessed inputs. Noisy layers are silent without an `rng`."""
        return self.head(self.dense(self.encoder(inputs), rng), rng)

    def head(self, features: Tensor, rng: np.random.Generator | None) -> Tensor:
        q = self.actions(features, rng)
        return q if self.value_head is None else self.value_head(features, rng) + q - q.mean(1, keepdim=True)

    def numpy_actor(self, rows: int) -> NumpyActor | None:
        """A state's value adds the same to every action."""
        return (
            None
            if self.rnn_state_size or self.spaces.is_masked
            else numpy_actor(self.preprocess, self.encoder, self.dense, self.actions, rows, self)
        )

    def values(
        self, inputs: Inputs, rnn_state: Tensor, rng: np.random.Generator | None
    ) -> tuple[Tensor, Tensor]:
        """Q of one step of each env, and the next RNN state."""
        return self(inputs, rng), rnn_state

    def decide(
        self, inputs: Inputs, rnn_state: Tensor, temperature: float, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        q, rnn_state = self.values(self.preprocess(inputs), rnn_state, None)
        q = q + temperature * gumbel(rng, q.shape, q.device) if temperature else q
        return self.legal(q, inputs).argmax(1, keepdim=True), rnn_state

    def assess(self, inputs: Inputs, rnn_state: Tensor, value_state: Tensor) -> Assessment:
        best = self.legal(self.values(self.preprocess(inputs), rnn_state, None)[0], inputs).max(1)
        return Assessment(F.one_hot(best.indices[:, None], self.actions.out_features).float(), best.values)

    def legal(self, q: Tensor, inputs: Inputs) -> Tensor:
        """Q with the illegal actions at the bottom, given the inputs before preprocessing."""
        mask = self.spaces.mask_in(inputs)
        return q if mask is None else q.masked_fill(mask == 0, IMPOSSIBLE)


class DQN(OffPolicyAgent[QLearningSettings]):
    policy: QPolicy
    policy_class = QPolicy

    def __init__(self, settings: QLearningSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.optimizer = Optimizer(self.policy, self.workers)
        self.target = Target(self.policy, self.optimizer)
        self.random = RandomActions(self.envs.num_envs, self.envs.spaces.actions.counts[0])
        self.saved |= {"optimizer": self.optimizer, "target": self.target, "random": self.random}
        self._numpy_actor = self.policy.numpy_actor(self.envs.num_envs)

    def train_step(self, length: int = 0) -> StepResult:
        before = self.steps
        result = super().train_step(length)
        if (every := self.settings.target_every) and self.steps // every > before // every:
            self.target.sync(self.settings.tau)
        return result

    def sync_target(self) -> None:
        self.target.sync(1.0)

    def explore(self) -> np.ndarray:
        epsilon = self.now(self.settings.epsilon)
        actions, is_random = self.random.draw(epsilon, self.settings.epsilon_hold, self.envs.first, self.rng)
        if (mask := self.envs.spaces.mask_in(self.envs.observation)) is not None:
            actions = np.where(mask[np.arange(len(mask)), actions], actions, self.random_actions()[:, 0])
        explorers = np.count_nonzero(is_random)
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
        online = self.policy
        with torch.no_grad():
            next_inputs = online.preprocess(batch.next_inputs)
            next_target_q = self.target.network(next_inputs, context.rng)
            targets = self.td_targets(batch, next_target_q, lambda: online(next_inputs, context.rng))
        q = online(online.preprocess(batch.inputs), context.rng)
        return self.regress(batch, q, targets, context.lr)

    def td_targets(
        self, batch: ReplayBatch, next_target_q: Tensor, next_online_q: Callable[[], Tensor]
    ) -> Tensor:
        """r + discount * Q_target(s', argmax Q(s', a)). The discount is 0 where the episode has terminated.

        In double Q-learning (van Hasselt et al., 2016) the online network's Q chooses, and else the target's.
        """
        next_q = next_online_q() if self.settings.double else next_target_q
        next_actions = self.policy.legal(next_q, batch.next_inputs).argmax(1, keepdim=True)
        return batch.targets(next_target_q.gather(1, next_actions).view(-1))

    def regress(self, batch: ReplayBatch, q: Tensor, targets: Tensor, lr: float) -> tuple[Metrics, Tensor]:
        """One gradient step that brings Q of the actions taken nearer to their targets."""
        settings = self.settings
        q = q.gather(1, batch.actions).view(-1)
        distance = F.huber_loss if settings.loss == "huber" else F.mse_loss
        loss = (batch.weights * distance(q, targets, reduction="none")).mean()
        norm = self.optimizer.step(loss, lr, settings)
        if not settings.target_every:
            self.target.sync(settings.tau)
        return {"value_loss": loss, "q": q.detach().mean(), "gradient_norm": norm}, q.detach() - targets

    def schedules(self) -> dict[str, float]:
        return super().schedules() | {"epsilon": self.now(self.settings.epsilon)}
