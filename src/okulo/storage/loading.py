"""Put a run's method together: its trainer, and its policy or vision as they were saved."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from okulo.config.run_config import Config
from okulo.core.errors import UsageError
from okulo.core.evaluator import Evaluator
from okulo.core.policy import Policy
from okulo.core.trainer import CustomEncoder, Trainer
from okulo.methods.drac.loss import AugmentationLoss
from okulo.methods.drac.settings import AugmentationSettings
from okulo.storage import checkpoints, folder
from okulo.storage.checkpoints import Checkpoint

if TYPE_CHECKING:  # only runs that have keypoints pay for importing SciPy
    from okulo.methods.keypoints.model import Vision


def trainer_type(config: Config, checkpoint: Checkpoint | None) -> type[Trainer]:
    """The method's trainer, behind the run's vision if it has one. A checkpoint holds a copy of that."""
    if not config.vision:
        return config.method.trainer
    from okulo.methods.keypoints.add_on import sighted

    try:
        vision = (
            _vision_in(checkpoint, "last") if checkpoint else load_vision(Path(config.vision).expanduser())
        )
    except UsageError as error:
        raise UsageError(f"--vision: {error}") from None
    return sighted(config.method.trainer, vision[0])


def loss_term(config: Config) -> type[AugmentationLoss] | None:
    """It is there even without an augmentation, since a run that is tuned may come to have one."""
    return AugmentationLoss if isinstance(config.agent, AugmentationSettings) else None


def evaluator(config: Config, policy: Policy) -> Evaluator:
    if not config.vision:
        return config.method.trainer.evaluator(config.agent, policy)
    from okulo.methods.keypoints.evaluator import AgentEvaluator

    return AgentEvaluator(config.agent, policy)


def load_policy(
    config: Config, checkpoint: Checkpoint, which: str = "best", encoder: CustomEncoder | None = None
) -> tuple[Policy, dict[str, Any]]:
    """The policy, and the checkpoint and step that it is from."""
    with _reading(checkpoint, which) as (_, origin):
        policy = trainer_type(config, checkpoint).make_policy(config.agent, checkpoint.spaces(), encoder)
        policy.load_state_dict(checkpoint.weights(origin["checkpoint"]))
        policy.wrapper_statistics = checkpoint.statistics(origin["checkpoint"])
    return policy.eval(), origin


def load_vision(path: Path, which: str = "best") -> tuple["Vision", dict[str, Any]]:
    """The vision that a run trained or played with, and the checkpoint and step that it is from."""
    path, config = folder.single(path)
    if config.method.plays and not config.vision:
        raise UsageError(
            f"{path} is a run of {config.method.name}, which has no keypoints. Train permakey or transporter."
        )
    return _vision_in(checkpoints.required(path), which)


def _vision_in(checkpoint: Checkpoint, which: str) -> tuple["Vision", dict[str, Any]]:
    from okulo.methods.keypoints.kinds import described

    with _reading(checkpoint, which) as (about, origin):
        vision, weights = described(about["vision"]), checkpoint.weights(origin["checkpoint"])
        vision.load_state_dict({name: weights[f"vision.{name}"] for name in vision.state_dict()})
    return vision, origin


@contextlib.contextmanager
def _reading(checkpoint: Checkpoint, which: str) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Networks that are built here draw on no stream of the caller's, and a misfit is explained."""
    try:
        about = checkpoint.about_policy()
        which = "last" if about["best_step"] is None else which
        with torch.random.fork_rng(devices=[]):
            yield about, {"checkpoint": which, "step": about["step" if which == "last" else "best_step"]}
    except UsageError:
        raise
    except checkpoints.MISFITS as error:
        raise checkpoint.misfit(error) from error
