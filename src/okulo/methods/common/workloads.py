"""What the agents ask of the machine."""

import itertools
import math
from typing import Any

from okulo.core.settings.agents import OffPolicySettings, RolloutSettings
from okulo.core.spaces import Spaces
from okulo.core.spec import Workload


def of_networks(settings: Any, batch_size: int) -> Workload:
    weights = sum(map(math.prod, itertools.pairwise(settings.hidden_sizes)))
    # On a CPU a ResNet learns in chunks, whose number a compiled graph would fix.
    return Workload(batch_products=weights * batch_size, compiles_on_cpu="resnet" not in settings.encoder)


def of_rollouts(settings: RolloutSettings, spaces: Spaces, num_envs: int, batch_size: int = 1) -> Workload:
    step = sum(part.frame_bytes * part.stack for part in spaces.parts.values()) + 64
    return of_networks(settings, batch_size)._replace(
        memory_bytes=settings.rollout_steps * num_envs * step, memory_flags="--rollout-steps or --num-envs"
    )


def of_replay(settings: OffPolicySettings, spaces: Spaces, num_envs: int, stacks: int = 2) -> Workload:
    """A batch holds so many `stacks` of frames for each of its members, once as stored and once as floats."""
    parts = spaces.parts.values()
    buffer = settings.buffer_size * (sum(x.frame_bytes for x in parts) + 8 * spaces.actions.size + 32)
    batch = (
        settings.batch_size * stacks * sum(x.stack * (x.frame_bytes + 4 * math.prod(x.shape)) for x in parts)
    )
    return of_networks(settings, settings.batch_size)._replace(
        memory_bytes=buffer + batch,
        memory_flags="--buffer-size" if buffer > batch else "--batch-size",
        updates_per_step=settings.replay_ratio or settings.gradient_steps / settings.train_every,
    )
