"""Deep Q-learning (Mnih et al., 2015), with switches for five of Rainbow's parts (Hessel et al., 2018).

n-step returns and priorities come from the replay memory, and noise from the dense layers.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from okulo.core.policy import Inputs
from okulo.core.settings.agents import DQNSettings
from okulo.core.spaces import Spaces
from okulo.core.trainer import Context, CustomEncoder, StepResult
from okulo.methods.common.agent import AgentPolicy, Metrics
from okulo.methods.common.exploration import RandomActions
from okulo.methods.common.off_policy import Batch, OffPolicyAgent, UpdateContext
from okulo.nn.dense import MLP, Dense
from okulo.nn.distributions import gumbel
from okulo.nn.encoders import make_encoder
from okulo.nn.numpy_actor import NumpyActor, numpy_actor
from okulo.nn.optimizer import Optimizer, Target


class QPolicy(AgentPolicy):
    """Takes the action of the highest value. At temperature T it samples softmax(Q / T)."""

    def __init__(
        self, settings: DQNSettings, spaces: Spaces, encoder: CustomEncoder | None, head_inputs: int = 0
    ) -> None:
        super().__init__(settings, spaces)
        noisy_std = settings.noisy_std if settings.noisy else 0.0
        self.encoder = make_encoder(settings.encoder, self.preprocess, encoder, bfloat16=settings.bfloat16)
        self.dense = MLP(self.encoder.size, settings.hidden_sizes, settings.activation, noisy_std)
        self.actions = Dense(head_inputs or self.dense.size, spaces.actions.counts[0], noisy_std)
        # The two streams share the hidden layers, where Wang et al. (2016) give each its own last one.
        self.value = Dense(self.actions.in_features, 1, noisy_std) if settings.dueling else None

    def forward(self, inputs: Inputs, rng: np.random.Generator | None = None) -> Tensor:
        """Q [B, actions] of preprocessed inputs. Noisy layers are silent without an `rng`."""
        return self.head(self.dense(self.encoder(inputs), rng), rng)

    def head(self, features: Tensor, rng: np.random.Generator | None) -> Tensor:
        q = self.actions(features, rng)
        return q if self.value is None else self.value(features, rng) + q - q.mean(1, keepdim=True)

    def numpy_actor(self, rows: int) -> NumpyActor | None:
        """A state's value adds the same to every action."""
        return (
            None
            if self.rnn_state_size
            else numpy_actor(self.preprocess, self.encoder, self.dense, self.actions, rows)
        )

    def values(
        self, inputs: Inputs, rnn_state: Tensor, rng: np.random.Generator | None
    ) -> tuple[Tensor, Tensor]:
        """Q of one step of each env, and the next memory."""
        return self(inputs, rng), rnn_state

    def decide(
        self, inputs: Inputs, rnn_state: Tensor, temperature: float, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        q, rnn_state = self.values(self.preprocess(inputs), rnn_state, None)
        q = q + temperature * gumbel(rng, q.shape, q.device) if temperature else q
        return q.argmax(1, keepdim=True), rnn_state


class DQN(OffPolicyAgent[DQNSettings]):
    policy: QPolicy
    make_policy = staticmethod(QPolicy)

    def __init__(self, settings: DQNSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.optimizer = Optimizer(self.policy, self.workers)
        self.target = Target(self.policy, self.optimizer)
        self.random = RandomActions(self.envs.num_envs, self.envs.spaces.actions.counts[0])
        self.saved |= {"optimizer": self.optimizer, "target": self.target, "random": self.random}
        self._numpy_actor = self.policy.numpy_actor(self.envs.num_envs)

    def train_step(self) -> StepResult:
        before, work = self.steps, super().train_step()
        if (every := self.settings.target_every) and self.steps // every > before // every:
            self.target.sync(self.settings.tau)
        return work

    def explore(self) -> np.ndarray:
        epsilon = self.now(self.settings.epsilon)
        actions, is_random = self.random.draw(epsilon, self.settings.epsilon_hold, self.envs.first, self.rng)
        # A memory must see the random steps too.
        if self.policy.rnn_state_size or np.count_nonzero(is_random) < len(actions):
            q = (
                self._numpy_actor(self.envs.observation)
                if self._numpy_actor
                else self.proposal().cpu().numpy()
            )
            actions = np.where(is_random, actions, q.argmax(1))
        return actions[:, None]

    def propose(self, inputs: Inputs, rng: np.random.Generator) -> Tensor:
        return self.policy(self.policy.preprocess(inputs), rng)

    def update(self, batch: Batch, context: UpdateContext) -> tuple[Metrics, Tensor]:
        settings, online, rng = self.settings, self.policy, context.rng
        with torch.no_grad():
            next_inputs = online.preprocess(batch.next_inputs)
            next_q = self.target.network(next_inputs, rng)
            chooser = online(next_inputs, rng) if settings.double else next_q
        q = online(online.preprocess(batch.inputs), rng)
        return self.descend(batch, q, next_q, chooser, context.lr)

    def descend(
        self, batch: Batch, q: Tensor, next_q: Tensor, chooser: Tensor, lr: float
    ) -> tuple[Metrics, Tensor]:
        """Bring `q` nearer to the target's value of the action that `chooser` values most.

        Letting the online network choose is double Q-learning (van Hasselt et al., 2016).
        """
        settings = self.settings
        targets = batch.targets(next_q.gather(1, chooser.argmax(1, keepdim=True)).view(-1))
        q = q.gather(1, batch.actions).view(-1)
        distance = F.huber_loss if settings.loss == "huber" else F.mse_loss
        loss = (batch.weights * distance(q, targets, reduction="none")).mean()
        norm = self.optimizer.step(loss, lr, settings)
        if not settings.target_every:
            self.target.sync(settings.tau)
        return {"value_loss": loss, "q": q.detach().mean(), "gradient_norm": norm}, q.detach() - targets

    def schedules(self) -> dict[str, float]:
        return super().schedules() | {"epsilon": self.now(self.settings.epsilon)}
