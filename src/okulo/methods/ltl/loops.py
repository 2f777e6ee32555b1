"""Keep a policy that takes its best action from walking in a loop."""

import torch
from torch import Tensor

WINDOW = 64
"""Steps that are remembered."""
_TOLERANCE = 2e-5


def without_loops(logits: Tensor, cycles: Tensor, recent: Tensor) -> tuple[Tensor, Tensor]:
    """An action [N, 1] for logits [N, actions], and the next value of `recent` [N, WINDOW].

    A state is known again by its logits, within one cycle of the task. The visits to it are shared among the
    actions in proportion to their probabilities, by Sainte-Laguë's rule. So the first visit gets the best
    action, and an action that the policy would hardly ever sample is never taken.
    """
    weights = torch.arange(2, logits.shape[1] + 2, device=logits.device).sqrt()
    mark = (logits * weights).sum(1, keepdim=True) + cycles + 1  # 0 stands for no step
    visits = ((recent - mark).abs() < _TOLERANCE).sum(1, keepdim=True)
    divisors = 2 * torch.arange(WINDOW + 1, device=logits.device) + 1
    turns = (logits[:, :, None] - divisors.log()).flatten(1).topk(WINDOW + 1).indices
    return turns.gather(1, visits) // (WINDOW + 1), torch.cat([mark, recent[:, :-1]], dim=1)
