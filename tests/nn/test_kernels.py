"""A dense layer for AMD's processors is torch's own, up to rounding."""

import pytest
import torch
from torch.nn import functional as F

from okulo.nn import kernels

ACTIVATIONS = {"none": lambda x: x, "relu": torch.relu, "tanh": torch.tanh}
LAYERS = {  # rows, inputs, outputs, and whether the processor has AVX-512
    "wide": (100, 200, 120, True),
    "few inputs": (200, 3, 120, True),
    "few rows": (4, 3000, 200, True),
    "thin without AVX-512": (32, 1100, 256, False),
    "few inputs without AVX-512": (200, 3, 120, False),
}


@pytest.fixture(params=LAYERS)
def layer(monkeypatch, request):
    rows, inputs, outputs, has_avx512 = LAYERS[request.param]
    monkeypatch.setattr(kernels, "AVOIDS_MKL", torch.backends.mkldnn.is_available())
    monkeypatch.setattr(kernels, "HAS_AVX512", has_avx512)
    torch.manual_seed(0)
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


@pytest.mark.parametrize(
    ("rows", "has_avx512", "expected"),
    [(32, False, True), (33, False, False), (16, False, False), (33, True, True), (4, True, False)],
)
def test_without_avx512_onednn_gets_only_large_thin_products(monkeypatch, rows, has_avx512, expected):
    monkeypatch.setattr(kernels, "AVOIDS_MKL", True)
    monkeypatch.setattr(kernels, "HAS_AVX512", has_avx512)
    with torch.profiler.profile() as profile:
        kernels.dense(torch.ones(rows, 1100), torch.ones(256, 1100), None)
    assert any("_linear_pointwise" in event.name for event in profile.events()) == expected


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
