"""ExportPolicy: a policy as a pure function of tensors, which can be traced."""

import numpy as np
from torch import Tensor, nn

from okulo.core.policy import Inputs, Policy

PROPOSITION = "(proposition)"


class ExportPolicy(nn.Module):
    """From stacked observations and an RNN state to the best standard actions and the next state."""

    proposition: np.ndarray | None = None
    """If it needs the input `PROPOSITION`: an example of one row."""

    def __init__(self, agent: Policy) -> None:
        super().__init__()
        self.agent = agent
        self.rnn_state_size = agent.rnn_state_size

    def forward(self, inputs: Inputs, rnn_state: Tensor) -> tuple[Tensor, Tensor]:
        return self.agent.decide(inputs, rnn_state, 0.0, None)  # type: ignore[arg-type]
