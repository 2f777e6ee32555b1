"""Trainer: one unit of work at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import nn

from okulo.interfaces.envs import Envs, Episode
from okulo.interfaces.policy import Policy
from okulo.interfaces.spaces import Spaces
from okulo.interfaces.state import State
from okulo.interfaces.workers import Workers

CustomEncoder = nn.Module | Callable[[Any], nn.Module]
"""A module, or a function from the input's shape to one."""


@dataclass(frozen=True)
class Context:
    """What a trainer is given besides its settings."""

    envs: Envs
    seed: int
    total_steps: int
    """The run's length, for schedules."""
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    workers: Workers = field(default_factory=Workers)
    encoder: CustomEncoder | None = None


class Work(NamedTuple):
    metrics: dict[str, float]
    episodes: list[Episode]


class Trainer(ABC):
    """Learns, one unit of work at a time. It neither prints nor opens files."""

    policy: Policy
    steps: int
    """Real environment steps so far, over all envs and workers."""

    @abstractmethod
    def __init__(self, settings: Any, context: Context) -> None: ...

    @staticmethod
    @abstractmethod
    def make_policy(settings: Any, spaces: Spaces, encoder: CustomEncoder | None) -> Policy:
        """An untrained policy, into which a saved one's tensors fit."""

    @staticmethod
    def memory_bytes(settings: Any, spaces: Spaces, num_envs: int) -> tuple[int, str]:
        """The size that its stored experience will reach, and the flag that lowers it."""
        return 0, ""

    @abstractmethod
    def work(self) -> Work:
        """Do the smallest piece of work after which `state` is complete."""

    @abstractmethod
    def state(self) -> State:
        """All that the future depends on, the envs included and the settings left out."""

    @abstractmethod
    def restore(self, state: State) -> None: ...

    @abstractmethod
    def change(self, **settings: Any) -> None:
        """Use new settings from the next unit of work on, or refuse those that cannot change."""
