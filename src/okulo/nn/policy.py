"""The base of the agents' policies."""

from typing import Any

import torch

from okulo.core.policy import Policy
from okulo.core.settings.agents import AgentSettings
from okulo.core.spaces import Spaces
from okulo.nn.numpy_actor import NumpyActor
from okulo.nn.preprocess import Preprocess


class AgentPolicy(Policy):
    def __init__(self, settings: AgentSettings, spaces: Spaces) -> None:
        super().__init__(spaces)
        self.preprocess = Preprocess(spaces, settings.normalize_observations)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Format 1 saved `value_head` as `value`. It, or a run that is fine-tuned, may lack a scale."""
        for key in [x for x in state_dict if x.startswith(f"{prefix}value.")]:
            state_dict[key.replace(f"{prefix}value.", f"{prefix}value_head.", 1)] = state_dict.pop(key)
        if self._buffers.get("reward_scale") is None:
            state_dict.pop(f"{prefix}reward_scale", None)
        else:
            state_dict.setdefault(f"{prefix}reward_scale", torch.zeros(()))
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def numpy_actor(self, rows: int) -> NumpyActor | None:
        """If it is small enough: from so many observations to numbers that rank its discrete actions."""
        return None
