"""Load the vision of a saved run."""

from pathlib import Path
from typing import Any

from okulo.core.errors import UsageError
from okulo.methods.keypoints.kinds import described
from okulo.methods.keypoints.model import Vision
from okulo.methods.keypoints.settings import KeypointAgentSettings, VisionSettings
from okulo.storage import checkpoints, folder
from okulo.storage.checkpoints import Checkpoint
from okulo.storage.loading import reading


def load_vision(path: Path, which: int | str = "best") -> tuple[Vision, dict[str, Any]]:
    """The vision that a run trained or played with, and the checkpoint and step that it is from."""
    path, config = folder.single(path)
    if not (
        isinstance(config.agent, VisionSettings)
        or any(x.settings is KeypointAgentSettings for x in config.add_ons)
    ):
        raise UsageError(
            f"{path} is a run of {config.method.name}, which has no keypoints. Train permakey or transporter."
        )
    return vision_in(checkpoints.required(path, which), which)


def vision_in(checkpoint: Checkpoint, which: int | str) -> tuple[Vision, dict[str, Any]]:
    with reading(checkpoint, which) as (about, origin):
        vision = described(about["vision"])
        weights = checkpoint.weights(origin["checkpoint"])
        vision.load_state_dict(
            {name.removeprefix("vision."): x for name, x in weights.items() if name.startswith("vision.")}
        )
    return vision, origin
