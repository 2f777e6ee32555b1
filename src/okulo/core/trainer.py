"""Trainer: what the training loop asks of a method."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from okulo.core import seeding
from okulo.core.envs import Envs, Episode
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
    steps: int
    trainer_state: Callable[[], State]
    """It is empty for a checkpoint that was named by its step, which may hold only the policy."""


class StartsFrom(Protocol):
    """The trainer of a method that takes `--init-from`."""

    def start_from(self, state: State) -> None:
        """Its policy has just been given another run's weights.

        `state` is that run's trainer's, if it is of the same method, and else empty.
        """


@dataclass(frozen=True)
class Context:
    """What a trainer is given besides its settings."""

    envs: Envs
    seed: int
    total_steps: int
    """The run's length, for schedules."""
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    device_share: float = 1.0
    """Of a GPU's memory, which other copies, members or workers may use too."""
    workers: Workers = field(default_factory=Workers)
    encoder: CustomEncoder | None = None
    policy: Policy | None = None
    """For an agent that serves another method: the policy to train, instead of making its own."""
    pretrained: Callable[[], Mapping[str, Pretrained]] = dict
    """Reads the runs that its settings name, each under that setting's name."""
    resuming: bool = False
    """Whether `load_state_dict` will follow, so that whatever the state holds need not be prepared."""
    loss_terms: Sequence[Callable[[Any, "Context"], Any]] = ()
    """Each makes the LossTerm of an add-on, from the settings and the context that the agent has."""
    compiles: bool = False
    captures: bool = False
    """Whether, if it is not compiled, an update may repeat the kernels of the first one."""
    is_fine_tuning: bool = False
    """Whether the run began with a trained policy, so that random play would be a step back."""

    def rng(self, purpose: str) -> np.random.Generator:
        """A new random stream, which depends on the seed, the purpose and the worker."""
        return seeding.stream(self.seed, purpose, self.workers.rank)


class StepResult(NamedTuple):
    """What happened in one `train_step`."""

    metrics: Mapping[str, float]
    """Logged as their means."""
    episodes: Sequence[Episode]
    gauges: Mapping[str, float] = {}
    """Logged as their latest values."""
    phase: str = "train"
    """The heading under which all of these are logged."""


class Phase(NamedTuple):
    """How far a method has come in a part of the run that has a length of its own."""

    name: str
    steps: int
    total: int


class Status(NamedTuple):
    """Where a trainer stands. It follows from the trainer's state, and most trainers give only `steps`."""

    steps: int
    """Real environment steps so far, over all envs and workers."""
    simulated_steps: int = 0
    """Steps in a simulator of its own. They bring logs and checkpoints due, but not the run's end."""
    phase: Phase | None = None
    ended_round: int | None = None
    """The number of a round that has just ended. A log and a checkpoint are then due at once."""
    can_evaluate: bool = True
    can_pause: bool = True
    """Whether the run may end here, or a population's round. A signal stops it anywhere."""
    can_be_best: bool = True
    """Whether an evaluation here may choose the best checkpoint."""
    is_done: bool = False
    """Whether it has nothing left to learn, though steps remain."""


class Trainer(Protocol):
    """Learns, one small piece of work at a time. It neither prints nor opens files."""

    @property
    def policy(self) -> Policy:
        """What is evaluated, and saved as the run's weights."""

    @property
    def status(self) -> Status: ...

    def train_step(self) -> StepResult:
        """Do the smallest piece of work after which `state_dict` is complete."""

    def state_dict(self) -> State:
        """All that the future depends on, the envs included and the settings left out."""

    def load_state_dict(self, state: State) -> None: ...


@contextlib.contextmanager
def initialising(seed: int, network: str) -> Iterator[None]:
    """Draw a network's first weights from the run's seed, whichever networks are made before it."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seeding.derive(seed, "weights", network))
        yield
