"""What okulo is told about DQN."""

from okulo.core import Presets
from okulo.methods.common import workloads
from okulo.methods.common.specs import AGENT_PRESETS, agent_spec
from okulo.methods.dqn.settings import DQNSettings

DQN_SPEC = agent_spec(
    name="dqn",
    about="deep Q-learning",
    settings=DQNSettings,
    trainer="okulo.methods.dqn.dqn:DQN",
    policy="okulo.methods.dqn.dqn:QPolicy",
    presets=Presets.beside(__file__, base=AGENT_PRESETS),
    actions=("discrete",),
    workload=workloads.of_replay,
)
METHODS = [DQN_SPEC]
