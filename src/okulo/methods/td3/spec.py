"""What okulo is told about TD3."""

from okulo.core import Presets
from okulo.methods.common import workloads
from okulo.methods.common.specs import CONTINUOUS_PRESETS, agent_spec
from okulo.methods.td3.settings import TD3Settings

TD3_SPEC = agent_spec(
    name="td3",
    about="twin delayed DDPG",
    settings=TD3Settings,
    trainer="okulo.methods.td3.td3:TD3",
    policy="okulo.nn.continuous:DeterministicPolicy",
    presets=Presets.beside(__file__, base=CONTINUOUS_PRESETS),
    actions=("continuous",),
    workload=workloads.of_replay,
)
METHODS = [TD3_SPEC]
