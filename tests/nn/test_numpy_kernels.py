"""NumPy repeats each kernel to the last bit, also for odd values and mixed types."""

import pytest
import torch
from torch.nn import functional as F

from okulo.nn import captured
from okulo.nn.captured import Captured

ODD = torch.tensor([0.0, -0.0, 1.0, 0.1, 1e-42, 3e38, -3e38, torch.inf, -torch.inf, torch.nan])
FUNCTIONS = {
    "neg": lambda x, y, s: -x,
    "abs": lambda x, y, s: x.abs(),
    "relu": lambda x, y, s: (x.relu(), y.clone().relu_()),
    "add": lambda x, y, s: x.clone().add_(y[0]) + s + 0.1,
    "sub": lambda x, y, s: (x - y, x - s),
    "rsub": lambda x, y, s: (0.1 - x, x * (1 - s)),
    "mul": lambda x, y, s: (x * y, x * s, x * (y > 0), x * (y > 0).long(), x[0, 0] * s),
    "div": lambda x, y, s: (x / y, x / s, x / 3, (y > 0).long() / 3, x.div(y, rounding_mode="floor")),
    "pow": lambda x, y, s: (x.square(), x**3, x**y, 2**x, (y > 0).long() ** 2.0),
    "minimum": lambda x, y, s: torch.minimum(x, y),
    "maximum": lambda x, y, s: torch.maximum(x, y),
    "eq": lambda x, y, s: (x == y, x == 0.1, x == s),
    "lt": lambda x, y, s: (x < y, x < s),
    "le": lambda x, y, s: (x <= y, x <= s),
    "gt": lambda x, y, s: (x > y, x > s, (y > 0).long() > 0.5),
    "ge": lambda x, y, s: (x >= y, x >= s),
    "logical_and": lambda x, y, s: ((x > 0).logical_and_(y > 0), x.logical_and(y), x.clone().logical_and_(y)),
    "clamp": lambda x, y, s: (
        x.clamp(min=0.1),
        x.clamp(max=1),
        x.clamp(-s, s),
        x.clamp(1, -1),
        x.clamp(y, x),
    ),
    "where": lambda x, y, s: (torch.where(x > 0, x, y[0]), torch.where(x > 0, x, s)),
    "masked_fill": lambda x, y, s: (x.clone().masked_fill_(y[0] > 0, 0.1), x.masked_fill(y > 0, 2)),
    "cat": lambda x, y, s: (torch.cat([x, y]), torch.cat([x, y], -1), torch.cat([x, x.new_zeros(0)])),
    "mean": lambda x, y, s: (x[1:].mean(), x[1:].T.mean(), x.mean(0), x[1:].mean(dtype=torch.float64)),
    "mse_loss": lambda x, y, s: (F.mse_loss(x[1:], y[1:]), F.mse_loss(x[1:], y[1:], reduction="sum")),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_kernel_is_torchs(monkeypatch, name):
    taken, steps = set(), captured.numpy_steps

    def noted(kernel, *rest):
        if found := steps(kernel, *rest):
            taken.add(kernel.removesuffix("_"))
        return found

    monkeypatch.setattr(captured, "numpy_steps", noted)
    fast = Captured(FUNCTIONS[name])
    torch.manual_seed(0)
    for scalar in (0.3, 0.1, 1e-50, 1e50, *torch.rand(20, dtype=torch.float64).tolist()):
        x, y = torch.randn(2, 7, 37)
        x[0], y[0] = ODD[torch.randint(len(ODD), (2, 37))]
        expected = FUNCTIONS[name](x, y, torch.tensor(scalar, dtype=torch.float64))
        torch.testing.assert_close(fast(x, y, scalar), expected, rtol=0, atol=0, equal_nan=True)
    assert name in taken
