"""Figures of an episode, taken from the `info` of its steps."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from okulo.core.errors import UsageError, suggest, warn

_SUCCESS = "is_success"


class InfoReader:
    """An episode's figure is the last value that its steps gave for the key."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._names = {_SUCCESS: "success_rate"} | {key: f"info/{key}" for key in keys}
        self._awaited = list(keys)
        self._present = dict[str, None]()
        self.figures: dict[str, float] = {}

    def read(self, info: Mapping[str, Any]) -> None:
        for key, name in self._names.items():
            if key in info and info[key] is not None:
                self._keep(key, name, info[key])
        if self._awaited:
            self._present |= dict.fromkeys(map(str, info))

    def take(self) -> dict[str, float]:
        """At an episode's end. After the first, it warns of each key that has not come."""
        for key in (x for x in self._awaited if x not in self._present):
            hint = suggest(key, self._present, f"It has: {', '.join(self._present) or 'nothing'}.")
            warn(f"--log-info {key}: a whole episode has passed, and its info never had that key. {hint}")
        self._awaited = []
        figures, self.figures = self.figures, {}
        return figures

    def _keep(self, key: str, name: str, value: Any) -> None:
        if type(value) not in (float, int, bool):
            array = np.asarray(value, None if isinstance(value, np.generic | np.ndarray) else object)
            value = array.item() if array.size == 1 else value
        if isinstance(value, float | int):
            if math.isfinite(value):
                self.figures[name] = float(value)
        elif name.startswith("info/"):
            raise UsageError(
                f"--log-info {key} needs one number, and info[{key!r}] is {type(value).__name__}"
            )
