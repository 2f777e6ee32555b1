"""Check a user's trainer before it trains, so that a slip in it costs no work."""

import contextlib
from collections.abc import Iterator

import torch

from okulo.core.errors import OkuloError, UsageError
from okulo.core.policy import Policy
from okulo.core.settings.base import Settings
from okulo.core.spec import MethodSpec, resolve
from okulo.core.trainer import Context, Status, Trainer
from okulo.storage import serial

_METHODS = ("train_step", "state_dict", "load_state_dict")


def check(trainer: Trainer, method: MethodSpec, settings: Settings, context: Context) -> None:
    name = _name_of(trainer)
    for member in _METHODS:
        if not callable(getattr(trainer, member, None)):
            raise UsageError(f"{name} needs a method {member}.")
    if not isinstance(getattr(trainer, "policy", None), Policy):
        raise UsageError(f"{name} needs an attribute `policy` that is an okulo.core.Policy.")
    if not (hasattr(type(trainer), "status") or "status" in vars(trainer)) or not isinstance(
        trainer.status, Status
    ):
        raise UsageError(f"{name} needs a property `status` that gives an okulo.core.Status.")
    with torch.random.fork_rng(devices=[]):
        blank = resolve(method.policy)(settings, context.envs.spaces, context.encoder)
    if blank.state_dict().keys() != trainer.policy.state_dict().keys():
        raise UsageError(
            f"The policy of {name} has other weights than the one that the spec of {method.name} makes, so a "
            "run of it could not be loaded."
        )
    if not context.resuming:
        state = trainer.state_dict()
        with saving(trainer):
            serial.pack({"trainer": state}, {}, lambda path, chunk: path)


@contextlib.contextmanager
def saving(trainer: Trainer) -> Iterator[None]:
    try:
        yield
    except TypeError as error:
        raise OkuloError(
            f"Cannot save what {_name_of(trainer)}.state_dict gives: {error}. Use dicts, lists, numbers, "
            "text, arrays and tensors. Any earlier checkpoint is whole."
        ) from None


def _name_of(trainer: Trainer) -> str:
    return f"{type(trainer).__module__}.{type(trainer).__qualname__}"
