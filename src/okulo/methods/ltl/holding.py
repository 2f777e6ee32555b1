"""An agent that decides only every few steps, while its task is still followed on every one."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from okulo.core.envs import Envs, Step
from okulo.core.state import State
from okulo.envs.wrappers import Wrapper


class HeldActions(Wrapper):
    """One step of these is `hold` steps of `inner` with the same actions, and pays their discounted sum.

    If an episode ends sooner, the next one spends the rest of them, and its rewards there are dropped.
    """

    def __init__(self, inner: Envs, hold: int, gamma: float) -> None:
        super().__init__(inner)
        self._hold = hold
        self._gamma = gamma

    def step(self, actions: np.ndarray) -> Step:
        total = self.inner.step(actions)
        for time in range(1, self._hold):
            step = self.inner.step(actions)
            is_over = total.terminated | total.truncated
            seen = step.next_observation
            if is_over.any():
                seen = {name: x.copy() for name, x in seen.items()}
                for name, array in total.next_observation.items():
                    seen[name][is_over] = array[is_over]
            total = Step(
                seen,
                total.reward + np.float32(self._gamma**time) * step.reward * ~is_over,
                total.terminated | (step.terminated & ~is_over),
                total.truncated | (step.truncated & ~is_over),
                total.episodes + step.episodes,
            )
        self.observation = self.inner.observation
        self.first = total.terminated | total.truncated
        return total

    def state_dict(self) -> State:
        return {"inner": self.inner.state_dict(), "first": self.first}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state["inner"])
        self.first = self.first | state["first"]


def holding(
    decide: Callable[[Tensor], tuple[Tensor, Tensor]], state: Tensor, hold: int, size: int
) -> tuple[Tensor, Tensor]:
    """Actions, and the next `state`: the steps left, the `size` numbers held, and that of `decide`."""
    actions, inner = decide(state[:, 1 + size :])
    left = state[:, :1]
    fresh = [torch.full_like(left, hold - 1), actions.float(), *([inner] if inner.shape[1] else [])]
    state = torch.where(left > 0, torch.cat([left - 1, state[:, 1:]], dim=1), torch.cat(fresh, dim=1))
    return state[:, 1 : 1 + size].to(actions.dtype), state
