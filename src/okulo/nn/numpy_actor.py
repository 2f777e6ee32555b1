"""A small network's forward pass in NumPy, for choosing actions.

For a few rows, torch takes several times longer to start an operation than NumPy takes to finish it. Nothing
is learned from these outputs: they only pick among discrete actions. Without it, PPO on one env of CartPole
takes 1.39 times as long (benchmarks/own_parts.py).
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from okulo.core.policy import to_inputs
from okulo.core.spaces import Observations
from okulo.nn.dense import MLP, Dense
from okulo.nn.encoders import Encoder
from okulo.nn.hooks import GLOBAL_HOOKS, hook_tables
from okulo.nn.preprocess import Preprocess

_MOST_PRODUCTS = 1 << 17  # in one layer; beyond this, NumPy's BLAS would start threads
_ZERO = np.zeros((), np.float32)  # NumPy would convert a Python number at each call
_ACTIVATIONS: dict[str, Callable[[np.ndarray, np.ndarray], object]] = {
    "relu": lambda x, out: np.maximum(_ZERO, x, out=out),
    "tanh": np.tanh,
}


class NumpyActor:
    """From observations to the last layer's outputs. It sees later changes to the weights.

    It is false while a module that it stands in for has a hook or a parametrization. Test it before each
    use, and call the modules if it is false.
    """

    def __init__(
        self, preprocess: Preprocess, layers: list[nn.Linear], activation: str, replaced: list[nn.Module]
    ) -> None:
        self._preprocess = preprocess
        (self._name,) = preprocess.shapes
        # As a row, a bias is added to one observation without broadcasting, which is faster.
        arrays = [(x.weight.detach().numpy().T, x.bias.detach().numpy()[None]) for x in layers]
        self._hidden = arrays[:-1]
        self._last = arrays[-1]
        self._activate = _ACTIVATIONS[activation]
        self._additions = [table for module in replaced for table in hook_tables(module)]
        self._additions += GLOBAL_HOOKS
        self._additions += [layer._modules for layer in layers]  # where a parametrization goes

    def __bool__(self) -> bool:
        return not any(self._additions)

    def __call__(self, observations: Observations) -> np.ndarray:
        x = observations[self._name]
        if not self._preprocess.is_identity:
            x = self._preprocess(to_inputs(observations, torch.device("cpu")))[self._name].numpy()
        for weights, bias in self._hidden:
            x = x.dot(weights)
            x += bias
            self._activate(x, x)
        weights, bias = self._last
        return x.dot(weights) + bias


def numpy_actor(
    preprocess: Preprocess,
    encoder: Encoder,
    dense: MLP,
    last: nn.Linear,
    rows: int,
    policy: nn.Module,
) -> NumpyActor | None:
    """None unless these are small, plain layers on one vector. Hooks anywhere in `policy` count too."""
    layers: list[Any] = [*dense.layers, last]
    is_plain = all(type(x) is nn.Linear or (type(x) is Dense and not x.is_noisy) for x in layers)
    if not (encoder.is_identity and is_plain and dense.norms is None and last.weight.is_cpu):
        return None
    if rows * max(layer.weight.numel() for layer in layers) > _MOST_PRODUCTS:
        return None
    if any(x.bias is None or not isinstance(x.weight, nn.Parameter) for x in layers):  # as after pruning
        return None
    return NumpyActor(preprocess, layers, dense.activation, list(policy.modules()))
