"""What okulo is told about DRQN."""

from okulo.core import Presets, Spaces, Workload
from okulo.methods.common import workloads
from okulo.methods.common.specs import AGENT_PRESETS, agent_spec
from okulo.methods.drqn.settings import DRQNSettings


def _workload(settings: DRQNSettings, spaces: Spaces, num_envs: int) -> Workload:
    """Its windows differ in length from batch to batch, so its update cannot be compiled."""
    stacks = settings.sequence_steps + settings.n_step
    return workloads.of_replay(settings, spaces, num_envs, stacks)._replace(updates_per_step=None)


DRQN_SPEC = agent_spec(
    name="drqn",
    about="recurrent deep Q-learning",
    settings=DRQNSettings,
    trainer="okulo.methods.drqn.drqn:DRQN",
    policy="okulo.methods.drqn.drqn:RecurrentQPolicy",
    presets=Presets.beside(__file__, base=AGENT_PRESETS),
    actions=("discrete",),
    workload=_workload,
    takes_action_masks=False,
)
METHODS = [DRQN_SPEC]
