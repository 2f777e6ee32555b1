"""The bookkeeping that every agent shares."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar, cast

import numpy as np

from okulo.core import Context, Spaces, State, Status, Step, StepResult, initialising
from okulo.core.settings.agents import AgentSettings
from okulo.core.settings.schedule import Schedule
from okulo.core.trainer import CustomEncoder
from okulo.nn.captured import Captured
from okulo.nn.compiled import Compiled
from okulo.nn.policy import AgentPolicy

S = TypeVar("S", bound=AgentSettings)
P = ParamSpec("P")
R = TypeVar("R")


def weakly(method: Callable[P, R]) -> Callable[P, R]:
    """For its own object to keep. A cycle would hold envs and replay buffers long after the run's end."""
    bound: Any = method
    function = bound.__func__
    owner = weakref.ref(bound.__self__)
    return lambda *arguments, **keywords: function(owner(), *arguments, **keywords)


class Agent(ABC, Generic[S]):
    """A Trainer that holds the settings, the envs, the random stream and the step count.

    It lists in `saved` every further part that has a state.

    Another method can drive an agent: it gives it envs and a policy in the context, and then calls
    `train_step`, `set_progress` and `sync_target`.
    """

    policy: AgentPolicy
    policy_class: Callable[[Any, Spaces, CustomEncoder | None], AgentPolicy]

    def __init__(self, settings: S, context: Context) -> None:
        self.settings = settings
        self.context = context
        self.envs = context.envs
        self.device = context.device
        self.workers = context.workers
        self.rng = context.rng("agent")
        self.steps = 0
        self.total_steps = context.total_steps
        with initialising(context.seed, "policy"):
            policy = context.policy or self.policy_class(settings, self.envs.spaces, context.encoder)
        self.policy = cast(AgentPolicy, policy).to(self.device)
        self.saved: dict[str, Any] = {"envs": self.envs, "policy": self.policy}
        self.carried: dict[str, Callable[[State], object]] = {}
        """For each saved part that a fine-tuned run takes over: what loads it."""

    @property
    def status(self) -> Status:
        return Status(self.steps)

    @abstractmethod
    def train_step(self) -> StepResult: ...

    def set_progress(self, steps: int, total_steps: int) -> None:
        """Where its schedules stand, and where they end."""
        self.steps = steps
        self.total_steps = total_steps

    def sync_target(self) -> None:
        """Catch up with a policy that something else has trained."""

    def start_from(self, state: State) -> None:
        for name, load in self.carried.items():
            if name in state:
                load(state[name])
        self.sync_target()

    def now(self, schedule: Schedule) -> float:
        return schedule(self.steps, self.total_steps)

    def step_envs(self, actions: np.ndarray) -> Step:
        """Take standard actions [N, size] in the envs."""
        self.steps += self.envs.num_envs * self.workers.size
        return self.envs.step(self.envs.spaces.actions.to_env(actions))

    def compiled(self, method: Callable[P, R]) -> Callable[P, R]:
        """One of its own methods, compiled or captured if the run is to be. `nn.tracing` has the rules."""
        if self.context.compiles:
            return Compiled(weakly(method), self.device)
        return Captured(weakly(method)) if self.context.captures else weakly(method)

    def state_dict(self) -> State:
        parts = {name: part.state_dict() for name, part in self.saved.items()}
        return {"steps": self.steps, "rng": self.rng.bit_generator.state, **parts}

    def load_state_dict(self, state: State) -> None:
        self.steps = state["steps"]
        self.rng.bit_generator.state = state["rng"]
        for name, part in self.saved.items():
            part.load_state_dict(state[name])
