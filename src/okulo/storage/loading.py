"""Put a run's method together with its add-ons, and load its policy as it was saved."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from okulo.config.run_config import Config
from okulo.core.errors import UsageError
from okulo.core.evaluator import Evaluator
from okulo.core.policy import Policy
from okulo.core.spec import MethodSpec, resolve
from okulo.core.trainer import CustomEncoder
from okulo.storage import checkpoints
from okulo.storage.checkpoints import Checkpoint


def method_of(config: Config, checkpoint: Callable[[], Checkpoint | None] = lambda: None) -> MethodSpec:
    """The method behind its add-ons. They take pretrained parts from the run's checkpoint, if it has one."""
    method = config.method
    if method.problem:
        raise UsageError(method.problem)
    for add_on in config.add_ons:
        if add_on.wrap:
            method = resolve(add_on.wrap)(method, config.agent, checkpoint)
    return method


def evaluator(config: Config, policy: Policy) -> Evaluator:
    return resolve(method_of(config).evaluator)(config.agent, policy)


def load_policy(
    config: Config, checkpoint: Checkpoint, which: int | str = "best", encoder: CustomEncoder | None = None
) -> tuple[Policy, dict[str, Any]]:
    """The policy, and the checkpoint and step that it is from."""
    with reading(checkpoint, which) as (_, origin):
        make_policy = resolve(method_of(config, lambda: checkpoint).policy)
        policy = make_policy(config.agent, checkpoint.spaces(), encoder)
        policy.load_state_dict(checkpoint.weights(origin["checkpoint"]))
        policy.wrapper_statistics = checkpoint.statistics(origin["checkpoint"])
    return policy.eval(), origin


def weights_named(about: dict[str, Any], which: int | str) -> str:
    """Of a checkpoint that was chosen by its step, the weights of that step."""
    return "last" if about["best_step"] is None or isinstance(which, int) else which


@contextlib.contextmanager
def reading(checkpoint: Checkpoint, which: int | str) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Networks that are built here draw on no stream of the caller's, and a misfit is explained."""
    try:
        about = checkpoint.about_policy()
        which = weights_named(about, which)
        with torch.random.fork_rng(devices=[]):
            yield about, {"checkpoint": which, "step": about["step" if which == "last" else "best_step"]}
    except UsageError:
        raise
    except checkpoints.MISFITS as error:
        raise checkpoint.misfit(error) from error
