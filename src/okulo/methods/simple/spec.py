"""What okulo is told about `simple` and the command `okulo dream`."""

from okulo.core import MethodSpec, Presets
from okulo.core.spec import Command, EvalOptions
from okulo.methods.common.specs import NETWORK_PRESETS
from okulo.methods.simple.settings import DreamEvalSettings, DreamSettings, SimpleSettings

METHODS = [
    MethodSpec(
        name="simple",
        about="learn a model of the env, and learn to act inside it",
        settings=SimpleSettings,
        trainer="okulo.methods.simple.trainer:SimpleTrainer",
        policy="okulo.methods.simple.policy:SimplePolicy",
        evaluator="okulo.methods.simple.evaluator:SimpleEvaluator",
        workload="okulo.methods.simple.workload:workload",
        presets=Presets.beside(__file__, base=NETWORK_PRESETS),
        actions=("discrete",),
        takes_workers=True,
        encoder_setting="encoder",
        plans_by_steps=True,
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
