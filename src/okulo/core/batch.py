"""RolloutBatch: steps of a rollout, as an actor-critic learns from them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from okulo.core.policy import Inputs, to_device


class RolloutBatch(NamedTuple):
    """Sequences of steps, flattened with time first. `rnn_state` precedes each sequence."""

    inputs: Inputs
    rnn_state: Tensor
    first: Tensor
    actions: Tensor
    log_probs: Tensor
    advantages: Tensor
    returns: Tensor
    values: Tensor
    extras: dict[str, Tensor] = {}  # noqa: RUF012 (a NamedTuple's default)
    """What loss terms have added, with a row for each step."""

    def to(self, device: torch.device) -> "RolloutBatch":
        inputs, extras = (
            {name: x.to(device) for name, x in own.items()} for own in (self.inputs, self.extras)
        )
        return RolloutBatch._make([inputs, *(x.to(device) for x in self[1:-1]), extras])

    def chunks(self, size: int) -> Iterator[tuple["RolloutBatch", float]]:
        """Whole sequences, about `size` steps at a time, each with its share of the batch.

        The sequences are dealt out in turn, so the first of the batch are the first of each chunk.
        """
        count = len(self.rnn_state)
        sequences = np.arange(len(self.first)).reshape(-1, count)
        chunks = min(count, -(-len(self.first) // size))
        for chosen in (sequences[:, first::chunks] for first in range(chunks)):
            yield self.select(chosen), chosen.shape[1] / count

    def select(self, sequences: np.ndarray) -> "RolloutBatch":
        """Those rows, given as one sequence in each column."""
        index = to_device(sequences.ravel(), self.rnn_state.device)
        inputs = {name: x.index_select(0, index) for name, x in self.inputs.items()}
        extras = {name: x.index_select(0, index) for name, x in self.extras.items()}
        rnn_state = self.rnn_state.index_select(0, index[: sequences.shape[1]])
        columns = (x.index_select(0, index) for x in self[2:-1])
        return RolloutBatch._make([inputs, rnn_state, *columns, extras])

    def split(self, count: int) -> Iterator["RolloutBatch"]:
        """Near-equal views of a batch of single steps."""
        parts = zip(*(x.tensor_split(count) for x in self.inputs.values()), strict=True)
        for inputs, *columns in zip(parts, *(x.tensor_split(count) for x in self[1:-1]), strict=True):
            yield RolloutBatch(dict(zip(self.inputs, inputs, strict=True)), *columns)
