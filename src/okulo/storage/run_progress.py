"""How far a saved run has come."""

from pathlib import Path
from typing import NamedTuple

from okulo.storage import checkpoints


class RunProgress(NamedTuple):
    steps: int = 0
    seconds: float = 0.0
    """Of training, without evaluations and checkpoints."""
    score: float | None = None
    """The mean of the training episodes that its budget keeps."""
    is_over: bool = False


def progress_of(run: Path) -> RunProgress | None:
    """At its newest checkpoint."""
    checkpoint = checkpoints.newest(run, policy_only=True)
    about = checkpoint and checkpoint.about_policy()
    return RunProgress(about["step"], *about["standing"]) if about else None
