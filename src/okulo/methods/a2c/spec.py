"""What okulo is told about A2C."""

from okulo.core import Presets, Spaces, Workload
from okulo.methods.a2c.settings import A2CSettings
from okulo.methods.common import workloads
from okulo.methods.common.specs import AGENT_PRESETS, agent_spec


def _workload(settings: A2CSettings, spaces: Spaces, num_envs: int) -> Workload:
    workload = workloads.of_rollouts(settings, spaces, num_envs)
    return workload._replace(updates_per_step=1 / (num_envs * settings.rollout_steps))


A2C_SPEC = agent_spec(
    name="a2c",
    about="advantage actor-critic",
    settings=A2CSettings,
    trainer="okulo.methods.a2c.a2c:A2C",
    policy="okulo.nn.actor_critic:ActorCritic",
    presets=Presets.beside(__file__, base=AGENT_PRESETS),
    workload=_workload,
    samples_actions=lambda settings: True,
)
METHODS = [A2C_SPEC]
