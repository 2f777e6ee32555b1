"""What okulo is told about SAC."""

from okulo.core import Presets
from okulo.methods.common import workloads
from okulo.methods.common.specs import CONTINUOUS_PRESETS, agent_spec
from okulo.methods.sac.settings import SACSettings

SAC_SPEC = agent_spec(
    name="sac",
    about="soft actor-critic",
    settings=SACSettings,
    trainer="okulo.methods.sac.sac:SAC",
    policy="okulo.nn.continuous:SquashedPolicy",
    presets=Presets.beside(__file__, base=CONTINUOUS_PRESETS),
    actions=("continuous",),
    workload=workloads.of_replay,
)
METHODS = [SAC_SPEC]
