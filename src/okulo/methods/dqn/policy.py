"""The Q-network, and how it picks actions."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from okulo.core.policy import Assessment, Inputs
from okulo.core.spaces import Spaces
from okulo.core.trainer import CustomEncoder
from okulo.methods.dqn.self_prediction import SelfPrediction, rescaled
from okulo.methods.dqn.settings import DQNSettings, QLearningSettings
from okulo.methods.dqn.values import value_model
from okulo.nn.dense import MLP, Dense
from okulo.nn.distributions import IMPOSSIBLE, gumbel
from okulo.nn.encoders import make_encoder
from okulo.nn.numpy_actor import NumpyActor, numpy_actor
from okulo.nn.policy import AgentPolicy

_PARTLY_KEPT = ("encoder.", "self_prediction.transition.")


class QPolicy(AgentPolicy):
    """Takes the action of the highest value. At temperature T it samples softmax(Q / T)."""

    def __init__(
        self, settings: QLearningSettings, spaces: Spaces, encoder: CustomEncoder | None, head_inputs: int = 0
    ) -> None:
        super().__init__(settings, spaces)
        noisy_std = settings.noisy_std if settings.noisy else 0.0
        (count,) = spaces.actions.counts
        self.encoder = make_encoder(settings.encoder, self.preprocess, encoder, bfloat16=settings.bfloat16)
        self.dense = MLP(
            self.encoder.size, settings.hidden_sizes, settings.activation, noisy_std, settings.layer_norm
        )
        self.value_model = value_model(settings)
        (width,) = self.value_model.shape or (1,)
        self.actions = Dense(head_inputs or self.dense.size, count * width, noisy_std)
        # The two streams share the hidden layers, where Wang et al. (2016) give each its own last one.
        self.value_head = Dense(self.actions.in_features, width, noisy_std) if settings.dueling else None
        for layer in filter(None, [self.actions, self.value_head]) if self.value_model.shape else ():
            nn.init.zeros_(layer.weight)  # so that every value starts at 0, the middle of the atoms
            nn.init.zeros_(layer.bias)
        self.self_prediction = None
        if isinstance(settings, DQNSettings) and settings.spr_weight:
            sizes = self.encoder.size, self.encoder.sides, count, settings.hidden_sizes[0]
            self.self_prediction = SelfPrediction(*sizes)

    def forward(self, inputs: Inputs, rng: np.random.Generator | None = None) -> Tensor:
        """Q [B, actions] of preprocessed inputs. Noisy layers are silent without an `rng`."""
        return self.value_model.mean(self.outputs(self.features(inputs), rng))

    def features(self, inputs: Inputs) -> Tensor:
        features = self.encoder(inputs)
        return features if self.self_prediction is None else rescaled(features)

    def outputs(self, features: Tensor, rng: np.random.Generator | None) -> Tensor:
        """Q [B, actions], or the logits of its distribution [B, actions, atoms]."""
        return self.head(self.dense(features, rng), rng)

    def head(self, hidden: Tensor, rng: np.random.Generator | None) -> Tensor:
        q = self.actions(hidden, rng)
        value = None if self.value_head is None else self.value_head(hidden, rng)
        if shape := self.value_model.shape:
            q = q.unflatten(1, (-1, *shape))
            value = None if value is None else value[:, None]
        return q if value is None else value + q - q.mean(1, keepdim=True)

    def project(self, features: Tensor) -> Tensor:
        """SPR compares features after the first dense layer."""
        return self.dense.layers[0](features)

    @torch.no_grad()
    def shrink_and_perturb(self, fresh: "QPolicy", keep: float) -> None:
        """The later layers become those of `fresh`. The earlier ones `keep` a share of their weights."""
        for name, new in fresh.named_parameters():
            if new.requires_grad:
                self.get_parameter(name).lerp_(new, 1 - keep if name.startswith(_PARTLY_KEPT) else 1.0)

    def numpy_actor(self, rows: int) -> NumpyActor | None:
        """A state's value adds the same to every action."""
        if self.rnn_state_size or self.spaces.is_masked or self.value_model.shape or self.self_prediction:
            return None
        return numpy_actor(self.preprocess, self.encoder, self.dense, self.actions, rows, self)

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
        return Assessment(
            F.one_hot(best.indices[:, None], self.spaces.actions.counts[0]).float(), best.values
        )

    def legal(self, q: Tensor, inputs: Inputs) -> Tensor:
        """Q with the illegal actions at the bottom, given the inputs before preprocessing."""
        mask = self.spaces.mask_in(inputs)
        return q if mask is None else q.masked_fill(mask == 0, IMPOSSIBLE)
