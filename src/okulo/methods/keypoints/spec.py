"""What okulo is told about `permakey`, `transporter`, the add-on `--vision` and `okulo keypoints`."""

from collections.abc import Mapping
from typing import Any

from okulo.config.job import Job
from okulo.core import AddOn, MethodSpec, Presets
from okulo.core.errors import UsageError
from okulo.core.settings.base import flag
from okulo.core.spec import Command, EvalOptions
from okulo.envs.footage import Footage
from okulo.methods.keypoints.settings import (
    KeypointAgentSettings,
    LabelSettings,
    PermaKeySettings,
    ShowSettings,
    TransporterSettings,
    VisionSettings,
)

_PRESETS = Presets.beside(__file__)
_LABELS = EvalOptions(LabelSettings, instead_of_play="okulo.methods.keypoints.labelled:evaluate")
_PICTURES = {"keypoints": "okulo.methods.keypoints.command:for_report"}


def _prepare_job(job: Job, flags: Mapping[str, Any]) -> Job:
    if "patience" in flags and not job.config.run.eval_every:
        raise UsageError("--patience has no effect with --eval-every 0.")
    if not isinstance(job.game, Footage):
        return job
    if recording := [name for name in ("frames", "policy") if name in flags]:
        raise UsageError(f"{flag(recording[0])} is for recording an env. Footage is used whole.")
    return job.with_values(frames=len(job.game.read(job.source.side).first), policy="")


def _spec(name: str, about: str, settings: type[VisionSettings]) -> MethodSpec:
    return MethodSpec(
        name=name,
        about=about,
        settings=settings,
        trainer="okulo.methods.keypoints.trainer:VisionTrainer",
        policy="okulo.methods.keypoints.trainer:KeypointPolicy",
        evaluator="okulo.methods.keypoints.evaluator:VisionEvaluator",
        criterion=lambda settings: "loss",
        criterion_is_loss=True,
        workload="okulo.methods.keypoints.trainer:workload",
        presets=Presets.beside(__file__, f"{name}.toml", base=_PRESETS),
        takes_workers=True,
        acts=False,
        has_policy=False,
        plans_by_steps=True,
        prepare_job=_prepare_job,
        eval_options=_LABELS,
        pictures=_PICTURES,
    )


VISION = AddOn(
    settings=KeypointAgentSettings,
    wrap="okulo.methods.keypoints.add_on:with_vision",
    switch="vision",
    label="on keypoints",
    presets=Presets.beside(__file__, "add_on.toml"),
    pictures=_PICTURES,
    eval_options=_LABELS,
)

METHODS = [
    _spec("permakey", "find keypoints where pixels surprise", PermaKeySettings),
    _spec("transporter", "find keypoints where things move", TransporterSettings),
]
AGENT_ADD_ONS = [VISION]
COMMANDS = [
    Command(
        "keypoints",
        "draw or list the keypoints that runs find",
        "okulo.methods.keypoints.command:keypoints",
        {
            "run": {
                "metavar": "RUN",
                "nargs": "+",
                "help": "runs to show side by side; then a picture, a video or a folder of them, or nothing "
                "for fresh play",
            },
            "--out": {"metavar": "FILE", "required": True, "help": "a .png, .gif, .mp4 or .csv file"},
            "--env": {"help": "another env to play in than the first run's"},
            "--device": {"help": "where the vision runs (default: cpu)"},
        },
        ShowSettings,
        usage="okulo keypoints RUN [RUN ...] [INPUT] --out FILE",
    )
]
