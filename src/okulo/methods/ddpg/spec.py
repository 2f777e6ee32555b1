"""What okulo is told about DDPG."""

from okulo.core import Presets
from okulo.methods.common import workloads
from okulo.methods.common.specs import CONTINUOUS_PRESETS, agent_spec
from okulo.methods.ddpg.settings import DDPGSettings

DDPG_SPEC = agent_spec(
    name="ddpg",
    about="deep deterministic policy gradient",
    settings=DDPGSettings,
    trainer="okulo.methods.ddpg.ddpg:DDPG",
    policy="okulo.nn.continuous:DeterministicPolicy",
    presets=Presets.beside(__file__, base=CONTINUOUS_PRESETS),
    actions=("continuous",),
    workload=workloads.of_replay,
)
METHODS = [DDPG_SPEC]
