"""A search space: the settings that are tuned, and the values that each may take."""

import contextlib
import math
import re
import reprlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from okulo.core.errors import suggest
from okulo.core.settings.values import MAX_MAGNITUDE, SWITCH_WORDS, name_of, parse_count, parse_list

MAX_SETTINGS = 32
MAX_CHOICES = 100
_KEYS = ("low", "high", "log", "choices")


@dataclass(frozen=True)
class Range:
    """Of whole numbers, if its ends are ints."""

    low: float
    high: float
    log: bool = False

    def at(self, share: float) -> float:
        """The value that lies that share of the way from `low` to `high`."""
        low, high = self._ends
        place = low + share * (high - low)
        return self.nearest(math.exp(place) if self.log else place)

    def share(self, value: float) -> float:
        low, high = self._ends
        return ((math.log(value) if self.log else value) - low) / (high - low)

    def nearest(self, value: float) -> float:
        """With six digits, which are more than any effect can tell apart."""
        return min(max(round(value) if self.is_whole else float(f"{value:.6g}"), self.low), self.high)

    @property
    def is_whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)

    @property
    def _ends(self) -> tuple[float, float]:
        margin = 0.5 * self.is_whole  # or each end would be drawn half as often as the others
        low = self.low - margin
        high = self.high + margin
        return (math.log(low), math.log(high)) if self.log else (low, high)


@dataclass(frozen=True)
class Choices:
    choices: tuple[Any, ...]


Space = dict[str, Range | Choices]


def parse_space(tables: Any) -> Space:
    """From a table for each setting. Raises ValueError with the end of a sentence about the space."""
    if not isinstance(tables, Mapping) or len(tables) > MAX_SETTINGS:
        raise ValueError(f"must have a table for each setting, and at most {MAX_SETTINGS}")
    space: Space = {}
    for key, table in tables.items():
        if (name := name_of(key)) in space:
            raise ValueError(f"has {name} twice")
        try:
            space[name] = table if isinstance(table, Range | Choices) else _dimension(table)
        except ValueError as error:
            raise ValueError(f"has [{name}], which {error}") from None
    return space


def as_tables(space: Space) -> dict[str, dict[str, Any]]:
    return {name: asdict(dimension) for name, dimension in space.items()}


def _dimension(table: Any) -> Range | Choices:
    form = "must be a table with low and high, or with choices"
    if not isinstance(table, Mapping):
        raise ValueError(form)
    given = {name_of(key): value for key, value in table.items()}
    for key in sorted(given.keys() - _KEYS):
        raise ValueError(f"cannot have {key}. {suggest(key, _KEYS, f'It {form}.')}".rstrip("."))
    if len(given) < len(table):
        raise ValueError("sets something twice")
    if given.keys() == {"choices"}:
        if isinstance(given["choices"], str) and re.search(r"\d,\d", given["choices"]):
            raise ValueError("must list its choices in brackets, such as [16, 32]")
        choices = parse_list(given["choices"])
        if not isinstance(choices, list | tuple) or not 1 <= len(choices) <= MAX_CHOICES:
            raise ValueError(f"must list 1 to {MAX_CHOICES} choices")
        return Choices(tuple(choices))
    if given.keys() - {"log"} != {"low", "high"}:
        raise ValueError(form)
    low = _number(given["low"])
    high = _number(given["high"])
    if (log := SWITCH_WORDS.get(str(given.get("log", False)).strip().lower())) is None:
        raise ValueError("must have log = true or false")
    if low >= high:
        raise ValueError("must have low below high")
    if log and low <= 0:
        raise ValueError("must have low above 0, for log = true")
    return Range(low, high, log)


def _number(value: Any) -> float:
    with contextlib.suppress(ValueError):
        if not isinstance(value, float):
            return parse_count(value)
    with contextlib.suppress(ValueError):
        if abs(number := float(str(value))) <= MAX_MAGNITUDE:
            return number
    raise ValueError(f"must have numbers as low and high, not {reprlib.repr(value)}")
