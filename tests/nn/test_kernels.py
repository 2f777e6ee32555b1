"""A dense layer for AMD's processors is torch's own, up to rounding."""

import pytest
import torch
from torch.nn import functional as F

from okulo.nn import kernels

ACTIVATIONS = {"none": lambda x: x, "relu": torch.relu, "tanh": torch.tanh}


@pytest.fixture(
    params=[(100, 200, 120), (200, 3, 120), (4, 3000, 200)], ids=["wide", "few inputs", "few rows"]
)
def layer(monkeypatch, request):
    monkeypatch.setattr(kernels, "AVOIDS_MKL", torch.backends.mkldnn.is_available())
    monkeypatch.setattr(kernels, "HAS_AVX512", True)
    torch.manual_seed(0)
    rows, inputs, outputs = request.param
    shapes = (rows, inputs), (outputs, inputs), (outputs,)
    return [(torch.randn(shape) / inputs**0.25).requires_grad_() for shape in shapes]


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_outputs_and_first_and_second_derivatives_are_torchs(layer, activation):
    def derivatives(y):
        first = torch.autograd.grad(y.square().mean(), layer, create_graph=True)
        return y, first, torch.autograd.grad(first[0].square().sum(), layer)

    own = kernels.dense(*layer, activation)
    assert ("Dense" in own.grad_fn.name()) == kernels.AVOIDS_MKL
    theirs = ACTIVATIONS[activation](F.linear(*layer))
    for ours, reference in zip(derivatives(own), derivatives(theirs), strict=True):
        for x, y in zip(ours, reference, strict=True):
            assert (x - y).norm() < 1e-5 * y.norm()


def test_torchs_transforms_and_other_precisions_work(layer):
    x, weight, bias = layer
    expected = F.linear(*layer)
    mapped = torch.vmap(lambda own: kernels.dense(own, weight, bias))(x[None])
    torch.testing.assert_close(mapped[0], expected)
    torch.testing.assert_close(kernels.dense(*(y.double() for y in layer)).float(), expected)
    with torch.autocast("cpu", torch.bfloat16):
        assert kernels.dense(*layer).dtype is torch.bfloat16


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_nan_is_not_hidden(layer, activation):
    x, weight, bias = layer
    assert kernels.dense(x * torch.nan, weight, bias, activation).isnan().all()


def test_tanh_is_close_everywhere():
    x = torch.cat([torch.linspace(-20, 20, 100_001), torch.tensor([0, 1e-30, 3e38, -torch.inf])])
    assert (kernels._tanh_(x.clone()) - x.double().tanh()).abs().max() < 2e-7
