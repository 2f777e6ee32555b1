"""Notice returns that lie beyond a distribution's atoms."""

from collections.abc import Sequence

from torch import Tensor

from okulo.core.errors import warn
from okulo.core.state import State
from okulo.core.workers import Workers
from okulo.methods.dqn.values import Categorical

_UPDATES_A_CHECK = 100
_TOLERATED_SHARE = 0.002  # low, since a large reward may come only once in an episode
_ALARMING_SHARE = 0.05
_GROWTH = 1.25


class ValueRange:
    """If it `widens`, it moves the atoms apart until the targets fit. Otherwise it warns.

    Every value then grows by the same factor, so the best actions stay the same while the network adjusts.
    """

    def __init__(self, models: Sequence[Categorical], widens: bool, workers: Workers) -> None:
        self._models = models
        self._widens = widens
        self._workers = workers
        self._updates = 0
        self._beyond = 0.0
        self._has_warned = False

    @property
    def limit(self) -> float:
        return float(self._models[0].atoms[-1])

    def share_beyond(self, targets: Tensor) -> Tensor:
        return (targets.abs() > self._models[0].atoms[-1]).float().mean()

    def watch(self, share_beyond: Tensor | float, updates: int) -> None:
        self._beyond += float(share_beyond) * updates
        self._updates += updates
        if self._updates < _UPDATES_A_CHECK:
            return
        share = max(self._workers.gather(self._beyond / self._updates))
        self._updates, self._beyond = 0, 0.0
        if self._widens and share > _TOLERATED_SHARE:
            for model in self._models:
                model.atoms.mul_(_GROWTH)
        elif share > _ALARMING_SHARE and not self._has_warned:
            self._has_warned = True
            warn(
                f"Returns lie beyond --value-limit {self.limit:g}, and the agent cannot tell them apart. "
                "Raise it, or give 0, which widens it as needed."
            )

    def state_dict(self) -> State:
        return {"updates": self._updates, "beyond": self._beyond}

    def load_state_dict(self, state: State) -> None:
        self._updates, self._beyond = state["updates"], state["beyond"]
