"""What a run of `simple` asks of the machine."""

from okulo.core import Spaces, Workload, find_method
from okulo.core.spec import resolve
from okulo.methods.simple.settings import SimpleSettings
from okulo.methods.simple.tokenizer import FrameTokenizer


def workload(settings: SimpleSettings, spaces: Spaces, num_envs: int) -> Workload:
    """That of its two agents."""
    seen = FrameTokenizer(settings, spaces).spaces
    one = resolve(find_method(settings.learner).workload)(settings.for_learner(), seen, settings.dream_envs)
    return Workload(
        2 * one.memory_bytes, one.memory_flags.replace("--num-envs", "--dream-envs"), one.batch_products
    )
