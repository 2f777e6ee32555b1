"""What okulo is told about `simple` and the command `okulo dream`."""

from collections.abc import Mapping
from typing import Any

from okulo.config.job import Job
from okulo.core import MethodSpec, Presets, Spaces
from okulo.core.errors import UsageError, warn
from okulo.core.settings.base import flag
from okulo.core.spec import Command, EvalOptions
from okulo.methods.common.specs import NETWORK_PRESETS, fitting
from okulo.methods.simple.settings import DreamEvalSettings, DreamSettings, SimpleSettings


def _prepare_job(job: Job, flags: Mapping[str, Any]) -> Job:
    own = dict(job.config.agent)
    for name in ("updates_per_step", "dreams_per_step"):
        if name in flags and (listed := len(own[name])) > own["rounds"]:
            warn(f"{flag(name)} lists {listed} rounds, and only its first {own['rounds']} are used.")
    if own["eval_noops"] and not job.config.atari:
        raise UsageError("--eval-noops is for Atari games.")
    return job


def _settle(settings: Any, spaces: Spaces) -> Any:
    if settings.learner != "ppo" and spaces.actions.kind == "continuous":
        raise UsageError(f"--learner {settings.learner} needs discrete actions. Use --learner ppo.")
    return fitting(settings, spaces)


METHODS = [
    MethodSpec(
        name="simple",
        about="learn a model of the env, and learn to act inside it",
        settings=SimpleSettings,
        trainer="okulo.methods.simple.learners:make_trainer",
        policy="okulo.methods.simple.policy:SimplePolicy",
        evaluator="okulo.methods.simple.evaluator:SimpleEvaluator",
        workload="okulo.methods.simple.workload:workload",
        presets=Presets.beside(__file__, base=NETWORK_PRESETS),
        actions=("discrete", "continuous"),
        settle=_settle,
        takes_workers=True,
        encoder_setting="encoder",
        plans_by_steps=True,
        prepare_job=_prepare_job,
        samples_actions=lambda settings: settings.learner == "ppo",
        eval_options=EvalOptions(DreamEvalSettings, ("planner",), "okulo.methods.simple.eval_variants:cases"),
        export="okulo.methods.simple.export:TokenizedExportPolicy",
        pictures={"dreams": "okulo.methods.simple.pictures:for_report"},
    )
]
COMMANDS = [
    Command(
        "dream",
        "record what a world model predicts, beside what happened",
        "okulo.methods.simple.command:dream",
        {
            "run": {"metavar": "RUN", "help": "a run of simple"},
            "--video": {"metavar": "FILE", "required": True, "help": "an .mp4 or .gif file"},
            "--env": {"help": "another env than the run's, for --fresh-steps"},
            "--device": {"help": "where the model runs (default: cpu)"},
        },
        DreamSettings,
    )
]
