"""The processes that train one agent together."""

from typing import TypeVar

from torch import Tensor

T = TypeVar("T")


class Workers:
    """As it stands, one worker. Every worker must make the same calls in the same order."""

    rank = 0
    local_rank = 0  # among the workers on this machine
    size = 1

    def sum_(self, tensor: Tensor) -> Tensor:
        """Replace `tensor` with its sum over the workers."""
        return tensor

    def total(self, count: int) -> int:
        return count

    def gather(self, item: T) -> list[T]:
        """Every worker's `item`, by rank."""
        return [item]
