"""`Policy.act` as a pure function of a batch: raw observations and a state in, actions and a state out."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from okulo.core.export import PROPOSITION, ExportPolicy
from okulo.core.spaces import Normalizer, Spaces
from okulo.nn.resize import Shrink

STATE = "state"
ACTION = "action"
NEXT_STATE = "next_state"


class Actor(nn.Module):
    """The state is floats, all 0 at an episode's start: the policy's RNN state, and for a stack of frames
    also whether the episode has begun, and each part's older frames.
    """

    def __init__(
        self,
        policy: ExportPolicy,
        spaces: Spaces,
        screen: tuple[int, ...] | None,
        normalizer: Normalizer | None,
    ) -> None:
        super().__init__()
        self.normalizer = normalizer and nn.Buffer(torch.from_numpy(np.stack(normalizer)).float())
        self.policy = policy
        self._parts = spaces.parts
        self._actions = spaces.actions
        self.examples = {name: np.zeros((2, *x.shape), x.dtype) for name, x in spaces.parts.items()}
        """Two rows of each input."""
        self.shrink = None
        for name, part in spaces.parts.items():
            if screen and part.from_screen:
                self.shrink = Shrink(screen, part)
                self.examples[name] = np.zeros((2, *screen), np.uint8)
        older = [(x.stack - 1) * math.prod(x.shape) for x in spaces.parts.values() if x.stack > 1]
        self._sizes = [policy.rnn_state_size, *([1, *older] if older else [])]
        if policy.proposition is not None:
            self.examples[self._free("proposition")] = np.stack([policy.proposition] * 2)
        if sum(self._sizes):
            self.examples[self._free(STATE)] = np.zeros((2, sum(self._sizes)), np.float32)
        self._is_stateful = bool(sum(self._sizes))
        actions = ["/".join(map(str, (ACTION, *x.path))) for x in spaces.actions.parts] or [ACTION]
        self.outputs = [self._free(name) for name in actions + [NEXT_STATE] * self._is_stateful]
        self._widths = [part.width for part in spaces.actions.parts]
        self._dtypes = [getattr(torch, part.dtype) for part in spaces.actions.parts]
        self.ranges = nn.Buffer(torch.from_numpy(np.stack(spaces.actions.ranges)))
        self._dtype = getattr(torch, spaces.actions.dtype)

    def _free(self, name: str) -> str:
        """The env's own names come first."""
        return self._free(f"{name}_") if name in self._parts else name

    def forward(self, *given: Tensor) -> tuple[Tensor, ...]:
        is_stateful = self._is_stateful
        state = given[-1] if is_stateful else torch.zeros(given[0].shape[0], 0)
        rnn_state, *rest = state.split(self._sizes, dim=1) if is_stateful else [state]
        inputs = {PROPOSITION: given[len(self._parts)]} if self.policy.proposition is not None else {}
        kept = [torch.ones_like(x) for x in rest[:1]]
        for (name, part), frame in zip(self._parts.items(), given, strict=False):
            frame = self.shrink(frame) if self.shrink is not None and part.from_screen else frame
            if self.normalizer is not None and part.kind != "mask":
                mean, deviation, low, high = self.normalizer.unbind()
                frame = ((frame - mean) / deviation).clamp(low, high)
            if part.stack > 1:
                newest = frame.float().reshape(-1, math.prod(part.shape))
                older = torch.where(rest[0] > 0, rest[len(kept)], newest.repeat(1, part.stack - 1))
                stack = torch.cat([older, newest], dim=1)
                kept.append(stack[:, newest.shape[1] :])
                frame = stack.reshape(-1, *part.stacked_shape)
            inputs[name] = frame.long() if part.kind == "categories" else frame.float()
        standard, rnn_state = self.policy(inputs, rnn_state)
        state = (
            torch.cat([rnn_state, *kept] if self.policy.rnn_state_size else kept, dim=1)
            if is_stateful
            else state
        )
        return (*self._split(self._to_env(standard)), state)[: len(self.outputs)]

    def _split(self, actions: Tensor) -> list[Tensor]:
        """One array for each part of a Dict or Tuple action."""
        if not self._widths:
            return [actions]
        arrays = []
        for part, dtype, columns in zip(
            self._actions.parts, self._dtypes, actions.split(self._widths, 1), strict=True
        ):
            if part.counts:
                options = zip(columns.split(part.counts, 1), part.starts, strict=True)
                columns = torch.stack([x.argmax(1) + start for x, start in options], dim=1)
            arrays.append(columns.to(dtype).reshape(-1, *part.shape))
        return arrays

    def _to_env(self, standard: Tensor) -> Tensor:
        low, high, centre, radius = self.ranges.unbind()
        if self._actions.kind == "continuous":
            actions = torch.minimum(torch.maximum(centre + radius * standard, low), high)
        else:
            actions = standard + low.long()
        return actions.to(self._dtype).reshape(-1, *self._actions.shape)
