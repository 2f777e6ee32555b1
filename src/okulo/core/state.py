"""What a stateful part hands over to be saved."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

State = dict[str, Any]
"""Nested dicts, lists and tuples of arrays, tensors, chunks, numbers and text, as torch's own parts give.

It may share memory with its owner, so save or copy it before the owner works again.
`load_state_dict` copies.
"""


@dataclass(frozen=True)
class Chunk:
    """Bulk data that never changes. A run writes each `key` once, and reads it only when asked.

    If its file is damaged, `load_state_dict` gets None in its place, and goes on without that data.
    """

    key: str
    read: Callable[[], dict[str, np.ndarray]]
