"""Recurrent Q-learning (Hausknecht and Stone, 2015): DQN with an LSTM, learning from windows of episodes."""

import numpy as np
import torch
from torch import Tensor

from okulo.core.metrics import Metrics
from okulo.core.policy import Inputs, to_inputs
from okulo.core.spaces import Spaces
from okulo.core.state import State
from okulo.core.trainer import Context, CustomEncoder
from okulo.methods.common.off_policy import ReplayBatch
from okulo.methods.dqn.dqn import QLearning
from okulo.methods.dqn.policy import QPolicy
from okulo.methods.drqn.settings import DRQNSettings
from okulo.nn.trunk import LSTM


class RecurrentQPolicy(QPolicy):
    def __init__(self, settings: DRQNSettings, spaces: Spaces, encoder: CustomEncoder | None) -> None:
        super().__init__(settings, spaces, encoder, head_inputs=settings.lstm_size)
        self.lstm = LSTM(self.dense.size, settings.lstm_size)
        self.rnn_state_size = 2 * settings.lstm_size

    def forward(self, inputs: Inputs, rng: np.random.Generator | None = None) -> Tensor:
        return self.value_model.mean(self.unroll(inputs, rng))

    def unroll(self, inputs: Inputs, rng: np.random.Generator | None, places: Tensor | None = None) -> Tensor:
        """The outputs [T * B, actions] from a blank RNN state, along the inputs that `places` [T, B] lists.

        Without `places`, each input opens an episode.
        """
        features = self.dense(self.encoder(inputs), rng)
        blank = features.new_zeros(len(features) if places is None else places.shape[1], self.rnn_state_size)
        features = features if places is None else features.index_select(0, places.view(-1))
        return self.head(self.lstm.unroll(features, blank, None)[0], rng)

    def values(
        self, inputs: Inputs, rnn_state: Tensor, rng: np.random.Generator | None
    ) -> tuple[Tensor, Tensor]:
        features, rnn_state = self.lstm.unroll(self.dense(self.encoder(inputs), rng), rnn_state, None)
        return self.value_model.mean(self.head(features, rng)), rnn_state


class DRQN(QLearning):
    """Both networks unroll from a blank RNN state over a window and the `n_step` frames after it."""

    settings: DRQNSettings
    policy: RecurrentQPolicy
    networks: tuple[RecurrentQPolicy, RecurrentQPolicy]
    policy_class = RecurrentQPolicy  # type: ignore[assignment]

    def __init__(self, settings: DRQNSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._rnn_state = torch.zeros(self.envs.num_envs, self.policy.rnn_state_size, device=self.device)

    def propose(self, inputs: Inputs, rng: np.random.Generator) -> Tensor:
        (kept,) = self.on_device(~self.envs.first[:, None])
        q, self._rnn_state = self.policy.values(self.policy.preprocess(inputs), self._rnn_state * kept, rng)
        return q

    def learn(self) -> tuple[np.ndarray, Metrics, Tensor]:
        settings = self.settings
        count = self.settings.batch_size
        drawn = self.replay.windows(count, settings.sequence_steps, settings.n_step, settings.gamma, self.rng)
        times, windows = real = np.nonzero(drawn.real)
        places, starts, ends, owners = self.on_device(
            drawn.places, times * count + windows, drawn.ends[real] * count + windows, windows.copy()
        )
        actions, rewards, discounts, weights = self.on_device(
            drawn.actions[real],
            drawn.rewards[real],
            drawn.discounts[real],
            self.importance(drawn.slots)[windows],
        )
        inputs = self.policy.preprocess(to_inputs(drawn.observations, self.device))
        online, target = self.networks
        batch = ReplayBatch({}, actions, rewards, discounts, {}, weights)
        with torch.no_grad():
            of_target = target.unroll(inputs, self.rng, places)[ends]
        outputs = online.unroll(inputs, self.rng, places)
        best = self.of_best_action(batch, of_target, lambda: online.value_model.mean(outputs.detach()[ends]))
        loss, metrics, errors = self.td_loss(batch, outputs.index_select(0, starts), best)
        metrics |= self.descend(loss, self.update_context().lr)
        return drawn.slots, metrics, errors.new_zeros(count).scatter_reduce_(0, owners, errors.abs(), "amax")

    def state_dict(self) -> State:
        return super().state_dict() | {"memory": self._rnn_state}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._rnn_state = state["memory"].to(self.device, copy=True)
