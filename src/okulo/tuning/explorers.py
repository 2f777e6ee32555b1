"""New settings for a member that has copied another: by PBT (Jaderberg et al., 2017), or by PB2."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from okulo.core.settings.space import Choices, Range, Space
from okulo.core.settings.tuning import TuneSettings
from okulo.tuning.exp3 import Exp3
from okulo.tuning.gp import GP, Points

Point = dict[str, Any]
"""A value for each setting of the space."""
_CANDIDATES = 16
_CAUTIOUS_BETA = 0.1  # times the published one


class Row(NamedTuple):
    """One member's round."""

    time: int
    point: Point
    score: float
    """Before the round."""
    gain: float | None = None
    """For each unit of the budget. None if the member failed, which counts as the worst gain."""


def drawn(space: Space, rng: np.random.Generator) -> Point:
    return {
        name: x.at(rng.random()) if isinstance(x, Range) else x.choices[rng.integers(len(x.choices))]
        for name, x in space.items()
    }


def perturbed(space: Space, point: Point, rng: np.random.Generator) -> Point:
    """Each number times 0.8 or 1.2, and each choice drawn again half of the time."""
    result = drawn(space, rng)
    for name, dimension in space.items():
        value = point[name]
        is_heads = rng.random() < 0.5
        if isinstance(dimension, Range):
            change = math.copysign(
                max(abs(value) / 5, dimension.is_whole), value
            )  # a count moves by 1 or more
            result[name] = dimension.nearest(value + change if is_heads else value - change)
        elif is_heads:
            result[name] = value
    return result


def relative(gains: np.ndarray, rows: Sequence[Row], knows_scores: bool) -> np.ndarray:
    """Each gain less its round's mean, and less what the member's lead before the round explains.

    Most of a gain comes from the stage of training, which a round's members share. And a lead is partly luck,
    which is lost again. A copy starts from the luckiest score, so all new settings would look bad.
    """
    _, rounds, counts = np.unique([row.time for row in rows], return_inverse=True, return_counts=True)
    scores = np.array([row.score for row in rows])
    gains, leads = (x - (np.bincount(rounds, x) / counts)[rounds] for x in (gains, scores))
    slope = min(0, gains @ leads / (leads @ leads or 1)) if knows_scores else 0
    return gains - slope * leads


class PB2:
    """One round's picks (Parker-Holder et al., 2020 and 2021): first the choices, then the numbers."""

    def __init__(
        self,
        settings: TuneSettings,
        rows: Sequence[Row],
        survivors: Sequence[Row],
        rounds: int,
        rng: np.random.Generator,
    ) -> None:
        self._settings = settings
        self._rows = rows
        self._pending = list(survivors)
        self._rng = rng
        self._ranges = {name: x for name, x in settings.space.items() if isinstance(x, Range)}
        self._choices = {name: x.choices for name, x in settings.space.items() if isinstance(x, Choices)}
        worst = min((row.gain for row in rows if row.gain is not None), default=0.0)
        self._gains = np.array([worst if row.gain is None else row.gain for row in rows])
        if settings.robust and rows:
            self._gains = relative(self._gains, rows, settings.model_score)
        scores = [row.score for row in (*rows, *survivors)]
        self._lowest = min(scores, default=0)
        self._span = np.ptp(scores or 0) or 1
        has_bandits = settings.search != "pb2" or settings.categories == "bandit"
        self._arms = {name: self._bandit(name, rounds).draw(rng) for name in self._choices if has_bandits}
        self._models: dict[tuple[int, ...], GP | None] = {}

    def pick(self, donor: Row) -> Point:
        """`donor` has the next round's time, and the settings and score of the member that is copied."""
        space = self._settings.space
        rng = self._rng
        point = drawn(space, rng) | {
            x: y for x, y in perturbed(space, donor.point, rng).items() if x in self._choices
        }
        point |= {name: self._choices[name][arms.pop()] for name, arms in self._arms.items()}
        row = donor._replace(point=point)
        if self._ranges and (model := self._model(self._group(row))):
            shares = self._shares(model, row).tolist()
            point |= {
                name: x.at(share) for (name, x), share in zip(self._ranges.items(), shares, strict=True)
            }
            model.expect(self._encoded([row]))
        return point

    def _shares(self, model: GP, row: Row) -> np.ndarray:
        """Where the upper confidence bound is high, as a share of each range."""
        beta = 0.2 + max(0.0, math.log(0.4 * len(self._members(self._rows, self._group(row)))))
        query = self._encoded([row])
        if not self._settings.robust:
            return model.best(query, len(self._ranges), beta, self._rng)
        # Under noise the bound is highest in the corners of the space, where training is at its worst.
        candidates = self._rng.random((_CANDIDATES, len(self._ranges)))
        bounds = [model.bound(query._replace(numbers=x[None]), _CAUTIOUS_BETA * beta)[0] for x in candidates]
        return candidates[np.argmax(bounds)]

    def _bandit(self, name: str, rounds: int) -> Exp3:
        """It learns the history anew, since every round changes the scale of the rewards."""
        choices = self._choices[name]
        bandit = Exp3(len(self._choices[name]), self._settings.population, rounds)
        if not self._rows:
            return bandit
        is_relative = self._settings.robust
        rewards = (self._gains - (0 if is_relative else self._gains.min())) / (np.ptp(self._gains) or 1)
        for _, results in itertools.groupby(zip(self._rows, rewards, strict=True), lambda pair: pair[0].time):
            played = [(choices.index(row.point[name]), reward) for row, reward in results]
            if is_relative:  # once for each arm, or one would win by the number of survivors that keep it
                played = [(arm, np.mean([x for own, x in played if own == arm])) for arm in dict(played)]
            bandit.learn(played)
        return bandit

    def _model(self, group: tuple[int, ...]) -> GP | None:
        if group not in self._models:
            self._models[group] = None
            if own := self._members(self._rows, group):
                gains = self._gains[own]
                targets = ((gains - gains.mean()) / (gains.std() or 1)).clip(-2, 2)
                points = self._encoded([self._rows[x] for x in own])
                self._models[group] = model = GP(points, targets, is_smooth=self._settings.robust)
                if pending := self._members(self._pending, group):
                    model.expect(self._encoded([self._pending[x] for x in pending]))
        return self._models[group]

    def _group(self, row: Row) -> tuple[int, ...]:
        """PB2-Mult has a model for each combination of choices, and the others one for all."""
        return self._categories(row) if self._settings.search == "pb2-mult" else ()

    def _members(self, rows: Sequence[Row], group: tuple[int, ...]) -> list[int]:
        return [index for index, row in enumerate(rows) if self._group(row) == group]

    def _categories(self, row: Row) -> tuple[int, ...]:
        return tuple(choices.index(row.point[name]) for name, choices in self._choices.items())

    def _encoded(self, rows: Sequence[Row]) -> Points:
        has_score = self._settings.model_score and not self._settings.robust
        numbers = [
            [x.share(row.point[name]) for name, x in self._ranges.items()]
            + [(row.score - self._lowest) / self._span] * has_score
            for row in rows
        ]
        categories = [self._categories(row) * (self._settings.search == "pb2-mix") for row in rows]
        return Points(np.array([row.time for row in rows], float), np.array(numbers), np.array(categories))
