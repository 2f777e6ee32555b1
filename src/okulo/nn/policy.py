"""The base of the agents' policies."""

from okulo.core.policy import Policy
from okulo.core.settings.agents import AgentSettings
from okulo.core.spaces import Spaces
from okulo.nn.numpy_actor import NumpyActor
from okulo.nn.preprocess import Preprocess


class AgentPolicy(Policy):
    def __init__(self, settings: AgentSettings, spaces: Spaces) -> None:
        super().__init__(spaces)
        self.preprocess = Preprocess(spaces, settings.normalize_observations)

    def numpy_actor(self, rows: int) -> NumpyActor | None:
        """If it is small enough: from so many observations to numbers that rank its discrete actions."""
        return None
