"""What okulo is told about PPO."""

from collections.abc import Mapping
from typing import Any

from okulo.config.job import Job
from okulo.core import Presets, Spaces, Workload
from okulo.core.errors import UsageError
from okulo.methods.common import workloads
from okulo.methods.common.specs import AGENT_PRESETS, agent_spec
from okulo.methods.ppo.settings import PPOSettings


def _workload(settings: PPOSettings, spaces: Spaces, num_envs: int) -> Workload:
    workload = workloads.of_rollouts(settings, spaces, num_envs, settings.batch_size)
    if settings.async_rollouts:
        obstacle = "--async-rollouts learns on several threads"
        workload = workload._replace(memory_bytes=2 * workload.memory_bytes, compile_obstacle=obstacle)
    return workload._replace(updates_per_step=settings.epochs / settings.batch_size)


def _prepare_job(job: Job, flags: Mapping[str, Any]) -> Job:
    if dict(job.config.agent)["async_rollouts"] and (job.encoder is not None or job.config.method.source):
        raise UsageError(
            "--async-rollouts would run your encoder or method on several threads at once. Leave it out."
        )
    return job


PPO_SPEC = agent_spec(
    name="ppo",
    about="proximal policy optimisation",
    settings=PPOSettings,
    trainer="okulo.methods.ppo.asynchronous:make_trainer",
    policy="okulo.nn.actor_critic:ActorCritic",
    presets=Presets.beside(__file__, base=AGENT_PRESETS),
    workload=_workload,
    prepare_job=_prepare_job,
    samples_actions=lambda settings: True,
    takes_loss_terms=True,
)
METHODS = [PPO_SPEC]
