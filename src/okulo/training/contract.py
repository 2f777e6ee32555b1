"""Hold a user's trainer and loss terms to their interfaces, so that a slip is named and costs no work."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from okulo.core.batch import RolloutBatch
from okulo.core.envs import Episode
from okulo.core.errors import OkuloError, UsageError, warn
from okulo.core.loss_term import LossTerm
from okulo.core.metrics import Metrics
from okulo.core.policy import Policy, to_inputs
from okulo.core.settings.base import Settings
from okulo.core.spec import MethodSpec, resolve
from okulo.core.state import State
from okulo.core.trainer import Context, Status, StepResult, Trainer
from okulo.storage import serial

_IDLE_CALLS = 10_000
_OF_EPISODES = ("score", "length", "episodes")
_OF_PPO = (
    *("policy_loss", "value_loss", "entropy", "ratios", "gradient_norm", "approx_kl", "clip_fraction"),
    *("value", "explained_variance", "lr", "clip_range", *_OF_EPISODES),
)


def is_foreign(code: Any) -> bool:
    """Whether a class or function is not okulo's own."""
    return not getattr(code, "__module__", "").startswith("okulo.")


def checked_trainer(trainer: Trainer, method: MethodSpec, settings: Settings, context: Context) -> Trainer:
    return _CheckedTrainer(trainer, method, settings, context) if is_foreign(type(trainer)) else trainer


def checked_loss_term(make: Callable[[Any, Context], LossTerm]) -> Callable[[Any, Context], LossTerm]:
    return functools.partial(_CheckedLossTerm, make) if is_foreign(make) else make


class _CheckedTrainer:
    """It also turns NumPy's and torch's numbers into Python's."""

    def __init__(self, inner: Trainer, method: MethodSpec, settings: Settings, context: Context) -> None:
        self._inner = inner
        self._name = _name_of(inner)
        self._idle_calls = 0
        for member in ("train_step", "state_dict", "load_state_dict"):
            if not callable(getattr(inner, member, None)):
                raise UsageError(f"{self._name} needs a method {member}.")
        if not isinstance(getattr(inner, "policy", None), Policy):
            raise UsageError(f"{self._name} needs an attribute `policy` that is an okulo.core.Policy.")
        if "status" not in dir(inner) or not isinstance(inner.status, Status):
            raise UsageError(f"{self._name} needs a property `status` that gives an okulo.core.Status.")
        with torch.random.fork_rng(devices=[]):
            self._check_policy(
                resolve(method.policy)(settings, context.envs.spaces, context.encoder), context
            )
        if not context.resuming:
            self.state_dict()

    @property
    def policy(self) -> Policy:
        return self._inner.policy

    @property
    def status(self) -> Status:
        status = self._inner.status
        return status._replace(steps=int(status.steps), simulated_steps=int(status.simulated_steps))

    def train_step(self) -> StepResult:
        before = self.status
        result = self._inner.train_step()
        where = f"{self._name}.train_step"
        if not isinstance(result, StepResult):
            raise OkuloError(f"{where} must return an okulo.core.StepResult; got {type(result).__name__}.")
        if not all(isinstance(episode, Episode) for episode in result.episodes):
            raise OkuloError(f"The episodes of {where} must be those that `envs.step` gave.")
        self._idle_calls = self._idle_calls + 1 if self.status == before else 0
        if self._idle_calls == _IDLE_CALLS:
            warn(f"{self._name}.status is the same after {_IDLE_CALLS:,} calls of train_step. Count steps.")
        metrics = _floats(result.metrics, where, _OF_EPISODES)
        return result._replace(metrics=metrics, gauges=_floats(result.gauges, where, _OF_EPISODES))

    def state_dict(self) -> State:
        return _savable(self._inner.state_dict(), self._name)

    def load_state_dict(self, state: State) -> None:
        self._inner.load_state_dict(state)

    def _check_policy(self, blank: Policy, context: Context) -> None:
        ours, theirs = (
            {name: np.shape(x) for name, x in p.state_dict().items()} for p in (blank, self.policy)
        )
        if ours != theirs:
            raise UsageError(
                f"The policy of {self._name} has other weights than the one that its spec makes, so a run "
                "of it could not be loaded."
            )
        envs = context.envs
        inputs = to_inputs(envs.observation, torch.device("cpu"))
        with torch.no_grad():
            rnn_state = torch.zeros(envs.num_envs, blank.rnn_state_size)
            decision = blank.eval().decide(inputs, rnn_state, 0.0, np.random.default_rng(0))
        shape = (envs.num_envs, envs.spaces.actions.size)
        if not (isinstance(decision, tuple) and len(decision) == 2 and np.shape(decision[0]) == shape):
            raise UsageError(
                f"{_name_of(blank)}.decide must return the actions, here of shape {shape}, and the RNN state."
            )


class _CheckedLossTerm(LossTerm):
    def __init__(self, make: Callable[[Any, Context], LossTerm], settings: Any, context: Context) -> None:
        self._inner = make(settings, context)
        self._name = _name_of(self._inner)
        if not isinstance(self._inner, LossTerm):
            raise UsageError(f"{self._name} must be a subclass of okulo.core.LossTerm.")

    def loss(
        self, policy: Any, batch: RolloutBatch, dist_params: Tensor, values: Tensor
    ) -> tuple[Tensor | float, Metrics]:
        result = self._inner.loss(policy, batch, dist_params, values)
        where = f"{self._name}.loss"
        if not (isinstance(result, tuple) and len(result) == 2 and np.shape(result[0]) == ()):
            raise OkuloError(f"{where} must return one number, such as a mean, and a dict of metrics.")
        metrics = _floats(result[1], where, _OF_PPO)
        return result[0], {name: torch.tensor(value) for name, value in metrics.items()}

    def start_rollout(self, steps: RolloutBatch) -> dict[str, float]:
        return _floats(self._inner.start_rollout(steps), f"{self._name}.start_rollout", _OF_PPO)

    def prepare(self, batch: RolloutBatch) -> RolloutBatch:
        return self._inner.prepare(batch)

    def state_dict(self) -> State:
        return _savable(self._inner.state_dict(), self._name)

    def load_state_dict(self, state: State) -> None:
        self._inner.load_state_dict(state)


def _floats(metrics: Mapping[str, Any], where: str, taken: tuple[str, ...]) -> dict[str, float]:
    if not isinstance(metrics, Mapping):
        raise OkuloError(f"The metrics of {where} must be a dict; got {type(metrics).__name__}.")
    floats = {}
    for name, value in metrics.items():
        if name in taken:
            raise OkuloError(f"{where} gives the metric {name}, which okulo logs itself. Rename it.")
        try:
            floats[name] = float(value.detach() if isinstance(value, Tensor) else value)
        except (TypeError, ValueError, RuntimeError):
            raise OkuloError(f"The metric {name} of {where} must be one number.") from None
    return floats


def _savable(state: State, owner: str) -> State:
    try:
        serial.pack(state, {}, lambda path, chunk: path)
    except TypeError as error:
        raise OkuloError(
            f"Cannot save what {owner}.state_dict gives: {error}. Use dicts, lists, numbers, text, arrays "
            "and tensors. Any earlier checkpoint is whole."
        ) from None
    return state


def _name_of(thing: object) -> str:
    return f"{type(thing).__module__}.{type(thing).__qualname__}"
