"""Resizing, against plain averages."""

import numpy as np
import pytest

from okulo.core.images import resize


@pytest.mark.parametrize("side", [64, 67, 84])
def test_each_new_pixel_is_the_mean_of_the_area_that_it_covers(side):
    """The first two sides are computed in pieces."""
    screen = np.random.default_rng(0).integers(256, size=(210, 160), dtype=np.uint8)
    rows = screen.repeat(side, 0).reshape(side, 210, 160).mean(1)
    exact = rows.repeat(side, 1).reshape(side, side, 160).mean(2)
    assert np.abs(resize(screen, side, side) - exact).max() < 0.501
