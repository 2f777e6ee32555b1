"""After each round: which members copy which, and with what settings they go on."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

from okulo.core import seeding
from okulo.core.settings.tuning import TuneSettings
from okulo.tuning.explorers import PB2, Point, Row, drawn, perturbed

MAX_ROWS = 1000


class Result(NamedTuple):
    score: float | None
    """Higher is better. None if the member has none yet."""
    spent: float = 1.0
    """Of its budget, in this round."""
    has_failed: bool = False
    has_ended: bool = False
    """A copy of such a member would never try its new settings, so it sits out."""


class Tuner:
    def __init__(self, settings: TuneSettings, seed: int, first_score: float | None = None) -> None:
        self._settings = settings
        self._rng = seeding.stream(seed, "tuner")
        self.points: list[Point] = [drawn(settings.space, self._rng) for _ in range(settings.population)]
        """Each member's settings for the next round."""
        self.rows: list[Row] = []
        self.round = 0
        """Rounds that it has been told of."""
        self._scores = [first_score] * settings.population

    def tell(self, results: Sequence[Result], rounds: int) -> dict[int, int]:
        """The donor of each member that is replaced. `rounds` is how many the run is likely to have.

        A member that has failed is always replaced, and at least one must not have. The worst of the others
        are replaced if all have a score.
        """
        for point, before, result in zip(self.points, self._scores, results, strict=True):
            if before is not None and result.has_failed:
                self.rows.append(Row(self.round, point, before))
            elif before is not None and result.score is not None and result.spent > 0:
                self.rows.append(Row(self.round, point, before, (result.score - before) / result.spent))
        self.rows = self.rows[-MAX_ROWS:]
        self.round = self.round + 1
        donors = self._donors(results)
        self._scores = [results[donors.get(member, member)].score for member in range(len(results))]
        # Matrices this small gain nothing from threads, which stall on a busy machine and round differently.
        with threadpool_limits(1, "blas"):
            self.points = self._explored(donors, rounds)
        return donors

    def state_dict(self) -> dict[str, Any]:
        """JSON values."""
        history = {"round": self.round, "rows": [list(row) for row in self.rows], "scores": self._scores}
        return {"points": self.points, "rng": self._rng.bit_generator.state, **history}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.points = list(state["points"])
        self._rng.bit_generator.state = state["rng"]
        self.round = state["round"]
        self._scores = list(state["scores"])
        self.rows = [Row(*row) for row in state["rows"]]

    def _donors(self, results: Sequence[Result]) -> dict[int, int]:
        everyone = ranking(results, self._rng.permutation(len(results)).tolist())
        order = [x for x in everyone if results[x].has_failed or not results[x].has_ended]
        alive = [member for member in order if not results[member].has_failed]
        count = max(1, math.floor(len(order) * self._settings.replaced_share))
        selects = self._settings.search != "random" and all(results[x].score is not None for x in alive)
        kept = min(len(alive), max(1, len(order) - count * selects))
        best = order[: min(count, kept)] or everyone[:1]
        return {member: best[self._rng.integers(len(best))] for member in order[kept:]}

    def _explored(self, donors: dict[int, int], rounds: int) -> list[Point]:
        settings = self._settings
        points = list(self.points)
        rng = self._rng
        starts = [
            Row(self.round, points[donors.get(member, member)], score or 0.0)
            for member, score in enumerate(self._scores)
        ]
        if settings.search.startswith("pb2") and donors:
            survivors = [start for member, start in enumerate(starts) if member not in donors]
            pick = PB2(settings, self.rows, survivors, rounds, rng).pick
        for member in donors:
            if settings.search == "random":
                points[member] = drawn(settings.space, rng)
            elif settings.search == "pbt":
                points[member] = perturbed(settings.space, starts[member].point, rng)
            else:
                points[member] = pick(starts[member])
        return points


def ranking(results: Sequence[Result], order: Sequence[int]) -> list[int]:
    """The best first, and ties in that order."""

    def worth(member: int) -> tuple[bool, float]:
        result = results[member]
        return not result.has_failed, -math.inf if result.score is None else result.score

    return sorted(order, key=worth, reverse=True)
