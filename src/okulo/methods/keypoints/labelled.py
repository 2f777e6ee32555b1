"""`okulo eval --labels`: score runs' keypoints on frames whose objects are known."""

from collections.abc import Sequence
from pathlib import Path

from okulo.config.run_config import Config
from okulo.core import devices, machine
from okulo.core.errors import UsageError
from okulo.core.settings.base import flag
from okulo.core.settings.run import EvalSettings
from okulo.evaluation.request import EvalRequest
from okulo.evaluation.scoring import Evaluation, pool
from okulo.methods.keypoints.loading import load_vision
from okulo.methods.keypoints.scoring import read_labels, score
from okulo.methods.keypoints.settings import LabelSettings

_OF_PLAY = ("episodes", "temperature", "noop_max", "agent", "eval_max_steps", "env_kwargs")


def evaluate(runs: Sequence[tuple[Path, Config]], request: EvalRequest) -> Evaluation:
    """Each frame with objects counts as an episode, and scores its recall."""
    settings = request.settings
    file = Path(LabelSettings.of(request.options).labels).expanduser()
    given = [name for name in _OF_PLAY if getattr(settings, name) != getattr(EvalSettings(), name)]
    if idle := given + [name for name, value in request.arguments.items() if value]:
        raise UsageError(
            f"{flag(idle[0])} has no effect with --labels, which scores the frames in that file."
        )
    labels = read_labels(file)
    parts = []
    for path, config in runs:
        vision, origin = load_vision(path, settings.checkpoint)
        vision = vision.to(devices.find_device(request.device))
        bars = settings.bars or config.envs.bars
        for seed in settings.seeds:
            with machine.torch_for_run(threads=1):
                recalls, measures = score(vision, labels, bars, seed)
            about = {"run": str(path), "labels": str(file), **origin, "bars": bars, "seed": seed}
            parts.append(
                Evaluation(tuple(recalls.tolist()), (1,) * len(recalls), about=about, measures=measures)
            )
    return pool(parts)
