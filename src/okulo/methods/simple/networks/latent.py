"""The stochastic model's bits: read off the outcome in learning, and drawn by a predictor in a dream."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from okulo.methods.simple.networks.layers import chance, ramp
from okulo.nn.dense import normal
from okulo.nn.distributions import gumbel

_NOISE = 0.2
_FLIPS = 0.1
_FROM_PREDICTOR = 0.5
_WITH_BITS = 0.8


class Latent(nn.Module):
    """An LSTM emits the bits a byte at a time. Bits are -1 or 1."""

    place_values: Tensor

    def __init__(self, context: int, bits: int, width: int, dropout: float) -> None:
        super().__init__()
        self._bytes = bits // 8
        self._dropout = dropout
        self.start = nn.Linear(context, 3 * width)  # the first input, and both states
        self.lstm = nn.LSTMCell(width, width)
        self.embedding = nn.Embedding(256, width)
        self.output = nn.Linear(width, 256)
        self.register_buffer("place_values", 2 ** torch.arange(8), persistent=False)

    def draw(self, context: Tensor, rng: np.random.Generator) -> Tensor:
        drawn = self._unroll(context, None, gumbel(rng, (self._bytes, len(context), 256), context.device))[1]
        return 2.0 * (drawn[..., None] // self.place_values % 2).flatten(1) - 1

    def learn(
        self, context: Tensor, hints: Tensor, ripeness: float, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """The decoder's bits, given the real numbers `hints`, and the predictor's loss on their signs."""
        wanted = ((hints > 0).unflatten(1, (-1, 8)) * self.place_values).sum(2)
        loss = F.cross_entropy(self._unroll(context, wanted, None)[0].flatten(0, 1), wanted.flatten())

        soft = torch.tanh(hints + _NOISE * normal(rng, hints.shape, hints.device))
        hard = (soft + (soft.sign() - soft).detach()) * (1 - 2 * chance(rng, _FLIPS, hints.shape, hints))
        bits = torch.where(chance(rng, ramp(ripeness), hints.shape, hints), hard, soft)
        with torch.no_grad():
            drawn = self.draw(context, rng)
        replaced = chance(rng, _FROM_PREDICTOR * ramp(ripeness), hints.shape, hints)
        bits = torch.where(replaced, bits + (drawn - bits).detach(), bits)
        # Without bits at times, the decoder learns to predict whatever it can by itself.
        return bits * chance(rng, _WITH_BITS * ramp(2 * ripeness), (len(bits), 1), bits), loss

    def _unroll(self, context: Tensor, forced: Tensor | None, noise: Tensor | None) -> tuple[Tensor, Tensor]:
        """Logits [N, bytes, 256] and bytes [N, bytes]."""
        step, hidden, cell = self.start(context).chunk(3, dim=1)
        logits = []
        emitted = []
        for index in range(self._bytes):
            hidden, cell = self.lstm(F.dropout(step, self._dropout, forced is not None), (hidden, cell))
            logits.append(self.output(hidden))
            if forced is None:
                assert noise is not None
                emitted.append((logits[-1] + noise[index]).argmax(1))
            else:
                emitted.append(forced[:, index])
            step = self.embedding(emitted[-1])
        return torch.stack(logits, 1), torch.stack(emitted, 1)
