"""The body of a network: encoder, dense layers and an optional LSTM."""

import math

import torch
from torch import Tensor, nn

from okulo.core.policy import Inputs
from okulo.core.settings.agents import AgentSettings
from okulo.core.trainer import CustomEncoder
from okulo.nn.dense import MLP, orthogonal_
from okulo.nn.encoders import make_encoder
from okulo.nn.hooks import is_plain
from okulo.nn.preprocess import Preprocess


class LSTM(nn.LSTMCell):
    def unroll(self, features: Tensor, rnn_state: Tensor, first: Tensor | None) -> tuple[Tensor, Tensor]:
        """Outputs [T * N, size] and the last state, for T steps of N envs, flattened with time first.

        `rnn_state` [N, 2 size] precedes the first step, and is wiped wherever `first` [T * N] is set.
        """
        hidden, cell = rnn_state.chunk(2, dim=1)
        is_unbroken = first is None and len(features) > len(rnn_state)
        if is_unbroken and features.is_cpu and is_plain(self, LSTM):  # one kernel for all steps
            steps = features.unflatten(0, (-1, len(rnn_state)))
            weights = (self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh)
            start = (hidden[None].contiguous(), cell[None].contiguous())
            whole, *last = torch.lstm(
                steps, start, weights, True, 1, 0.0, torch.is_grad_enabled(), False, False
            )
            return whole.flatten(0, 1), torch.cat(last, dim=2)[0]
        keep = None if first is None else (~first).view(-1, len(rnn_state), 1)
        outputs = []
        for time, step in enumerate(
            features.split(len(rnn_state)) if len(features) > len(rnn_state) else [features]
        ):
            if keep is not None:
                hidden = hidden * keep[time]
                cell = cell * keep[time]
            hidden, cell = self(step, (hidden, cell))
            outputs.append(hidden)
        return torch.cat(outputs), torch.cat([hidden, cell], dim=1)


class Trunk(nn.Module):
    """Initialised orthogonally, as policy gradients want. The user's encoder keeps its own weights."""

    def __init__(
        self,
        settings: AgentSettings,
        preprocess: Preprocess,
        custom: CustomEncoder | None,
        lstm_size: int = 0,
    ) -> None:
        super().__init__()
        self.encoder = make_encoder(
            settings.encoder, preprocess, custom, steady=True, bfloat16=settings.bfloat16
        )
        self.dense = MLP(self.encoder.size, settings.hidden_sizes, settings.activation)
        self.lstm = LSTM(self.dense.size, lstm_size) if lstm_size else None
        self.size = lstm_size or self.dense.size
        self.rnn_state_size = 2 * lstm_size
        orthogonal_(self if custom is None else self.dense, math.sqrt(2))

    def forward(
        self, inputs: Inputs, rnn_state: Tensor, first: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Features [T * N, size] and the last state. The arguments are those of `LSTM.unroll`."""
        features = self.dense(self.encoder(inputs))
        return (features, rnn_state) if self.lstm is None else self.lstm.unroll(features, rnn_state, first)
