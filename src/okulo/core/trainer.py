"""Trainer: one unit of work at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from okulo.core.envs import Envs, Episode
from okulo.core.evaluator import Evaluator
from okulo.core.loss_term import LossTerm
from okulo.core.policy import Policy
from okulo.core.spaces import Spaces
from okulo.core.state import State
from okulo.core.workers import Workers

CustomEncoder = nn.Module | Callable[[Any], nn.Module]
"""A module, or a function from the input's shape to one."""


class Pretrained(NamedTuple):
    """Another run's policy, from which a new run takes a pretrained part."""

    run: str
    settings: Mapping[str, Any]
    spaces: Spaces
    weights: Mapping[str, Tensor]
    policy: Callable[[], Policy]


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
    policy: Policy | None = None
    """For an agent that serves another method: the policy to train, instead of making its own."""
    pretrained: Mapping[str, Pretrained] = field(default_factory=dict)
    """By the setting that names the run. Empty on resuming, when the checkpoint holds those parts."""
    resuming: bool = False
    """Whether `restore` will follow, so that whatever the state holds need not be prepared."""
    loss_term: Callable[[Any, "Context"], LossTerm] | None = None
    """Makes what another method adds to PPO's loss, from the settings and the context that PPO has."""
    compiles: bool = False
    borrow: Callable[[], Mapping[str, Pretrained]] = dict
    """Reads those runs again, for a trainer that has lost what it took from them."""


class StepResult(NamedTuple):
    metrics: dict[str, float]
    """Logged as their means."""
    episodes: list[Episode]
    gauges: Mapping[str, float] = {}
    """Logged as their latest values."""
    stage: str = "train"
    """The heading under which all of these are logged."""


class Stage(NamedTuple):
    """How far a method has come in a preparation of its own."""

    name: str
    steps: int
    total: int


class Video(NamedTuple):
    name: str
    frames: Iterator[np.ndarray]
    fps: float


class Trainer(ABC):
    """Learns, one unit of work at a time. It neither prints nor opens files."""

    policy: Policy
    steps: int
    """Real environment steps so far, over all envs and workers."""
    evaluator: type[Evaluator] = Evaluator
    has_rounds = False
    """Whether it works in rounds. It is then evaluated and filmed only where one ends, and saved there."""

    @property
    def ended_round(self) -> int | None:
        """The round that the last unit of work ended. Round 0 only prepares, and is not evaluated."""
        return None

    @property
    def simulated_steps(self) -> int:
        """Steps in a simulator of its own. They bring logs and checkpoints due, but not the run's end."""
        return 0

    @property
    def stage(self) -> Stage | None:
        return None

    @property
    def finished(self) -> bool:
        """Whether it has nothing left to learn, though steps remain."""
        return False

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

    @staticmethod
    def updates_a_step(settings: Any, num_envs: int) -> float | None:
        """None if it cannot compile them."""
        return None

    @abstractmethod
    def train_step(self) -> StepResult:
        """Do the smallest piece of work after which `state` is complete."""

    @property
    def is_preparing(self) -> bool:
        """Whether what the policy is for has yet to be learned. Its scores then choose no best checkpoint."""
        return False

    def validate(self) -> dict[str, float]:
        """Figures on data that it holds out, for the periodic evaluation. It changes nothing."""
        return {}

    def film(self) -> Video | None:
        """What the periodic video is to show, if not the policy at play. It changes nothing."""
        return None

    def pictures(self) -> Iterator[tuple[str, np.ndarray]]:
        """Names and RGB pictures for the run's media, made when it starts. It changes nothing."""
        return iter(())

    @abstractmethod
    def state_dict(self) -> State:
        """All that the future depends on, the envs included and the settings left out."""

    @abstractmethod
    def load_state_dict(self, state: State) -> None: ...

    @abstractmethod
    def change(self, **settings: Any) -> None:
        """Use new settings from the next unit of work on, or refuse those that cannot change."""
