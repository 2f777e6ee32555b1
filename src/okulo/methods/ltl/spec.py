"""What okulo is told about `ltl`, `grounder` and the command `okulo ltl`."""

from dataclasses import replace

from okulo.core import MethodSpec, Presets, Spaces, Workload
from okulo.core.spec import Command, EvalOptions
from okulo.methods.common import workloads
from okulo.methods.common.specs import NETWORK_PRESETS
from okulo.methods.drac.spec import AUGMENTATION
from okulo.methods.ltl import requests
from okulo.methods.ltl.settings import GrounderSettings, LTLSettings, TaskEvalSettings, TaskExportSettings
from okulo.methods.ltl.task_observation import with_task


def _workload(settings: LTLSettings, spaces: Spaces, num_envs: int) -> Workload:
    return workloads.of_rollouts(
        settings, with_task(spaces, settings.progression), num_envs, settings.batch_size
    )


_GROUNDER = MethodSpec(
    name="grounder",
    about="learn what symbols mean from reward",
    settings=GrounderSettings,
    trainer="okulo.methods.ltl.grounding.trainer:GrounderTrainer",
    policy="okulo.methods.ltl.grounding.trainer:GrounderPolicy",
    evaluator="okulo.methods.ltl.evaluator:GrounderEvaluator",
    presets=Presets.beside(__file__, "grounder.toml"),
    takes_workers=True,
    needs_propositions=True,
    has_policy=False,
    task_settings=("tasks",),
    holds_out_tasks=lambda settings: settings.has_tasks,
    prepare_job=requests.prepare_job,
    settle=requests.settle,
    eval_options=EvalOptions(TaskEvalSettings),
    pictures={"grounder": "okulo.methods.ltl.pictures:for_report"},
)
_LTL = replace(
    _GROUNDER,
    name="ltl",
    about="follow LTL instructions",
    settings=LTLSettings,
    trainer="okulo.methods.ltl.trainer:LTLTrainer",
    policy="okulo.methods.ltl.policy:LTLPolicy",
    evaluator="okulo.methods.ltl.evaluator:LTLEvaluator",
    criterion=lambda settings: "discounted_return" if settings.has_tasks else "mean",
    presets=Presets.beside(__file__, base=NETWORK_PRESETS),
    add_ons=(AUGMENTATION,),
    workload=_workload,
    takes_loss_terms=True,
    takes_init_from=True,
    encoder_setting="encoder",
    has_policy=True,
    samples_actions=lambda settings: True,
    export="okulo.methods.ltl.export:export_policy",
    export_settings=TaskExportSettings,
)

METHODS = [_LTL, _GROUNDER]
COMMANDS = [
    Command(
        "ltl",
        "show a formula's automaton, and follow it along a trace",
        "okulo.methods.ltl.command:run",
        {
            "formula": {"metavar": "FORMULA", "nargs": "+", "help": 'such as "F(gem & F door)"'},
            "--trace": {
                "metavar": "a,_,a+b",
                "nargs": "+",
                "help": "each step's propositions, or _ for none",
            },
            "--loop": {
                "metavar": "a,b",
                "nargs": "+",
                "help": "steps that follow the trace, again and again",
            },
            "--json": {"action": "store_true", "dest": "as_json", "help": "print one JSON object"},
        },
    )
]
