"""Picture: what a method shows of a run in a report."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Picture(NamedTuple):
    name: str
    caption: str
    image: "Figure | np.ndarray"
    """An array holds RGB bytes."""
