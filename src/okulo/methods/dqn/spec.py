"""What okulo is told about DQN."""

from okulo.core import Presets, Spaces, Workload
from okulo.methods.common import workloads
from okulo.methods.common.specs import AGENT_PRESETS, agent_spec
from okulo.methods.dqn.settings import DQNSettings


def _workload(settings: DQNSettings, spaces: Spaces, num_envs: int) -> Workload:
    return workloads.of_replay(settings, spaces, num_envs, 2 + settings.spr_steps * bool(settings.spr_weight))


DQN_SPEC = agent_spec(
    name="dqn",
    about="deep Q-learning",
    settings=DQNSettings,
    trainer="okulo.methods.dqn.dqn:DQN",
    policy="okulo.methods.dqn.policy:QPolicy",
    presets=Presets.beside(__file__, base=AGENT_PRESETS),
    actions=("discrete",),
    workload=_workload,
)
METHODS = [DQN_SPEC]
