"""What okulo is told about PPO."""

from okulo.core import Presets, Spaces, Workload
from okulo.methods.common import workloads
from okulo.methods.common.specs import AGENT_PRESETS, agent_spec
from okulo.methods.ppo.settings import PPOSettings


def _workload(settings: PPOSettings, spaces: Spaces, num_envs: int) -> Workload:
    workload = workloads.of_rollouts(settings, spaces, num_envs, settings.batch_size)
    return workload._replace(updates_per_step=settings.epochs / settings.batch_size)


PPO_SPEC = agent_spec(
    name="ppo",
    about="proximal policy optimisation",
    settings=PPOSettings,
    trainer="okulo.methods.ppo.ppo:PPO",
    policy="okulo.nn.actor_critic:ActorCritic",
    presets=Presets.beside(__file__, base=AGENT_PRESETS),
    workload=_workload,
    samples_actions=lambda settings: True,
    takes_loss_terms=True,
)
METHODS = [PPO_SPEC]
