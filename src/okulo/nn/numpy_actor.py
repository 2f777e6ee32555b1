"""A small network's forward pass in NumPy, for choosing actions.

For a few rows, torch takes several times longer to start an operation than NumPy takes to finish it. Nothing
is learned from these outputs: they only pick among discrete actions.
"""

from collections.abc import Callable

import numpy as np
from torch import nn

from okulo.core.policy import to_inputs
from okulo.core.spaces import Observations
from okulo.nn.dense import MLP
from okulo.nn.encoders import Encoder
from okulo.nn.preprocess import Preprocess

NumpyActor = Callable[[Observations], np.ndarray]

_MOST_PRODUCTS = 1 << 17  # in one layer; beyond this, NumPy's BLAS would start threads
_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
}


def numpy_actor(
    preprocess: Preprocess, encoder: Encoder, dense: MLP, last: nn.Linear, rows: int
) -> NumpyActor | None:
    """None unless these are small, plain layers on one vector. It sees later changes to their weights."""
    layers: list[nn.Linear] = [*dense.layers, last]
    is_small = rows * max(layer.weight.numel() for layer in layers) <= _MOST_PRODUCTS
    is_plain = all(len(layer._parameters) == 2 for layer in layers)
    if not (encoder.is_identity and is_small and is_plain and last.weight.is_cpu):
        return None
    *hidden, (weights, bias) = ((x.weight.detach().numpy().T, x.bias.detach().numpy()) for x in layers)
    (name,), activate, cpu = preprocess.shapes, _ACTIVATIONS[dense.activation], last.weight.device

    def forward(observations: Observations) -> np.ndarray:
        x = observations[name]
        if not preprocess.is_identity:
            x = preprocess(to_inputs(observations, cpu))[name].numpy()
        for own_weights, own_bias in hidden:
            x = activate(x.dot(own_weights) + own_bias)
        return x.dot(weights) + bias

    return forward
