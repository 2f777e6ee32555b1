"""What okulo is told about REINFORCE."""

from okulo.core import Presets
from okulo.methods.common import workloads
from okulo.methods.common.specs import AGENT_PRESETS, agent_spec
from okulo.methods.reinforce.settings import ReinforceSettings

REINFORCE_SPEC = agent_spec(
    name="reinforce",
    about="Monte Carlo policy gradient",
    settings=ReinforceSettings,
    trainer="okulo.methods.reinforce.reinforce:Reinforce",
    policy="okulo.nn.actor_critic:StochasticPolicy",
    presets=Presets.beside(__file__, base=AGENT_PRESETS),
    workload=lambda settings, spaces, num_envs: workloads.of_networks(settings, batch_size=1),
    samples_actions=lambda settings: True,
)
METHODS = [REINFORCE_SPEC]
