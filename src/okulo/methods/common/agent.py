"""The bookkeeping that every agent shares."""

import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, ParamSpec, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from okulo.core import seeding
from okulo.core.envs import Step
from okulo.core.policy import Policy
from okulo.core.settings.agents import AgentSettings
from okulo.core.settings.schedule import Schedule
from okulo.core.spaces import Spaces
from okulo.core.state import State
from okulo.core.trainer import Context, Trainer
from okulo.nn.compiled import Compiled
from okulo.nn.numpy_actor import NumpyActor
from okulo.nn.preprocess import Preprocess

S = TypeVar("S", bound=AgentSettings)
P = ParamSpec("P")
R = TypeVar("R")
Metrics = dict[str, Tensor]


@contextlib.contextmanager
def initialising(seed: int, network: str) -> Iterator[None]:
    """Draw a network's first weights from the run's seed."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seeding.derive(seed, "weights", network))
        yield


def weakly(method: Callable[P, R]) -> Callable[P, R]:
    """For its own object to keep. A cycle would hold envs and replay memory long after the run's end."""
    find: Any = weakref.WeakMethod(method)
    return lambda *arguments, **keywords: find()(*arguments, **keywords)


class AgentPolicy(Policy):
    def __init__(self, settings: AgentSettings, spaces: Spaces) -> None:
        super().__init__(spaces)
        self.preprocess = Preprocess(spaces, settings.normalize_observations)

    def numpy_actor(self, rows: int) -> NumpyActor | None:
        """If it is small enough: from so many observations to numbers that rank its discrete actions."""
        return None


class Agent(Trainer, Generic[S]):
    """Holds the settings, the envs, the random stream and the step count.

    An agent reads each setting when it uses it, so that a changed one takes effect. It lists in `saved`
    every further part that has a state.
    """

    policy: AgentPolicy

    def __init__(self, settings: S, context: Context) -> None:
        self.settings, self.context = settings, context
        self.envs, self.device, self.workers = context.envs, context.device, context.workers
        self.rng = seeding.stream(context.seed, "agent", context.workers.rank)
        self.steps = 0
        with self.initialising("policy"):
            policy = context.policy or self.make_policy(settings, self.envs.spaces, context.encoder)
        self.policy = cast(AgentPolicy, policy).to(self.device)
        self.saved: dict[str, Any] = {"envs": self.envs, "policy": self.policy}
        self._compiled: list[Compiled[..., Any]] = []

    def compiled(self, function: Callable[P, R]) -> Callable[P, R]:
        """A method, compiled if the run is to be. It keeps to `Compiled`'s rules, but may read settings."""
        if not self.context.compiles:
            return weakly(function)
        self._compiled.append(Compiled(weakly(function), self.device))
        return self._compiled[-1]

    def initialising(self, network: str) -> contextlib.AbstractContextManager[None]:
        return initialising(self.context.seed, network)

    def now(self, schedule: Schedule) -> float:
        return schedule(self.steps, self.context.total_steps)

    def play(self, actions: np.ndarray) -> Step:
        """Take standard actions [N, size] in the envs."""
        self.steps += self.envs.num_envs * self.workers.size
        return self.envs.step(self.envs.spaces.actions.to_env(actions))

    def state_dict(self) -> State:
        parts = {name: part.state_dict() for name, part in self.saved.items()}
        return {"steps": self.steps, "rng": self.rng.bit_generator.state, **parts}

    def load_state_dict(self, state: State) -> None:
        self.steps = state["steps"]
        self.rng.bit_generator.state = state["rng"]
        for name, part in self.saved.items():
            part.load_state_dict(state[name])

    def change(self, **settings: Any) -> None:
        self.settings = self.settings.changed(settings)
        for function in self._compiled:
            function.forget()


def average(updates: Sequence[Metrics]) -> dict[str, float]:
    """Each metric's mean over the updates that have it. Only here does a GPU have to catch up."""
    columns: dict[str, list[Tensor]] = {}
    for metrics in updates:
        for name, value in metrics.items():
            columns.setdefault(name, []).append(value.detach())
    return {
        name: float(column[0] if len(column) == 1 else torch.stack(column).mean())
        for name, column in columns.items()
    }
