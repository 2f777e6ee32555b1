"""What a run of `simple` asks of the machine."""

import math

from okulo.core import Spaces, Workload, find_method
from okulo.core.spec import resolve
from okulo.methods.simple.settings import SimpleSettings
from okulo.methods.simple.tokenizer import FrameTokenizer

_BYTES_BESIDE_A_FRAME = 32


def workload(settings: SimpleSettings, spaces: Spaces, num_envs: int) -> Workload:
    """That of its two agents, or of its one agent and the replayed dreams; and the real steps."""
    tokenizer = FrameTokenizer(settings, spaces)
    of_learner = resolve(find_method("ppo" if settings.learner == "ppo" else "dqn").workload)
    one = of_learner(settings.for_learner(), tokenizer.spaces, settings.dream_envs)
    sizes = {"buffer_size": settings.dream_buffer_size, "batch_size": settings.dream_batch_size}
    own = settings.for_learner(**sizes) if settings.learner == "mbpo" else settings.for_learner()
    other = of_learner(own, tokenizer.spaces, settings.dream_envs)
    flags = f"--steps or {one.memory_flags.replace('--num-envs', '--dream-envs')}"
    # The steps are held twice while a round's are joined to the others.
    per_step = 2 * (math.prod(tokenizer.shape) + _BYTES_BESIDE_A_FRAME)
    return Workload(one.memory_bytes + other.memory_bytes, flags, one.batch_products, bytes_per_step=per_step)
