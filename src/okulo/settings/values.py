"""Types of setting that read values as people write them, whether from a flag, a file or Python."""

import ast
import contextlib
import json
import math
import numbers
import os
import re
import warnings
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

MAX_MAGNITUDE = 10**15  # far inside what 32-bit floats and 64-bit counters hold
MAX_NESTING = 8

_COUNT = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,3})?)\s*([km]?)")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+")
_MULTIPLE = {"": 1, "k": 10**3, "m": 10**6}
_CONSTANTS = {"true": True, "false": False, "none": None}


def name_of(key: Any) -> str:
    """A setting's name from a file's key, such as `Num-Envs`."""
    return str(key).strip().lower().lstrip("-").replace("-", "_")


def parse_count(value: Any) -> int:
    """A whole number, also from `1e6`, `100k`, `2.5M`, `100_000` or `100,000`."""
    text = str(value).strip().lower().replace("_", "")[:100]
    match = _COUNT.fullmatch(text.replace(",", "") if _THOUSANDS.fullmatch(text) else text)
    number = Decimal(match[1]) * _MULTIPLE[match[2]] if match else None
    if number is None or number != number.to_integral_value():
        raise ValueError("must be a whole number, such as 5000, 5e3 or 5k")
    if abs(number) > MAX_MAGNITUDE:
        raise ValueError(f"must be at most {MAX_MAGNITUDE:.0e}")
    return int(number)


def parse_budget(value: Any) -> int | str:
    """A count of steps, or a share of the run such as `10%`."""
    with contextlib.suppress(ValueError):
        if (text := str(value).strip()).endswith("%"):
            if 0 <= (share := float(text[:-1])) <= 100:
                return f"{share:g}%"
        elif (count := parse_count(value)) >= 0:
            return count
    raise ValueError("must be a number of steps, such as 50k, or a share of the run from 0% to 100%")


def _parse_round(value: Any) -> int | str:
    with contextlib.suppress(ValueError):
        if (word := str(value).strip().lower()) in ("", "last", "all"):
            return word
        if (number := parse_count(value)) >= 0:
            return number
    raise ValueError("must be a round's number, or last")


def steps_in(budget: int | str, total_steps: int) -> int:
    return budget if isinstance(budget, int) else math.ceil(float(budget[:-1]) * total_steps / 100)


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _not_huge(value: float) -> float:
    if MAX_MAGNITUDE < abs(value) < math.inf:
        raise ValueError(f"must be at most {MAX_MAGNITUDE:.0e}")
    return value


def parse_list(value: Any) -> Any:
    if isinstance(value, str):
        return [] if value.lower() == "none" else re.findall(r"[^\s,\[\]()]+", value)
    return [value] if isinstance(value, numbers.Number) else value


def _parse_keywords(value: Any) -> Any:
    """Plain data, from a dict, a JSON object, or words such as `size=8 slippery=false`."""
    try:
        if isinstance(value, str) and value.lstrip().startswith("{"):
            value = _parse_literal(value.strip())
        elif isinstance(value, str):
            value = dict(map(_parse_pair, filter(None, re.split(r"[\s,]+(?=\w+=)", value.strip(", \t\n")))))
        _check_plain(value, MAX_NESTING)
        return json.loads(json.dumps(value, allow_nan=False))
    except RecursionError:
        raise ValueError(f"may nest at most {MAX_NESTING} deep") from None
    except TypeError as error:
        raise ValueError(f"must be plain data ({error}); give other objects to an env factory") from None


def _parse_pair(pair: str) -> tuple[str, Any]:
    name, equals, text = pair.partition("=")
    if not equals or not name.isidentifier():
        raise ValueError("must be `name=value` pairs or a JSON object")
    return name, _parse_literal(text)


def _parse_literal(text: str) -> Any:
    """A value in JSON's or Python's spelling. Any other word is text."""
    with contextlib.suppress(ValueError):
        return json.loads(text)
    with contextlib.suppress(ValueError, SyntaxError, MemoryError), warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(text)
    if re.search(r"^[{\[(]|\s", text):
        raise ValueError(
            "must be `name=value` pairs or a JSON object; put text with spaces or brackets in quotes"
        )
    return _CONSTANTS.get(text.lower(), text)


def _check_plain(value: Any, room: int) -> None:
    if isinstance(value, dict | list | tuple):
        if room == 0:
            raise RecursionError
        if isinstance(value, dict) and not all(isinstance(key, str) for key in value):
            raise TypeError("keys must be text")
        for item in value.values() if isinstance(value, dict) else value:
            _check_plain(item, room - 1)


Count = Annotated[int, BeforeValidator(parse_count)]
Budget = Annotated[int | str, BeforeValidator(parse_budget)]
Round = Annotated[int | str, BeforeValidator(_parse_round)]
Number = Annotated[float, BeforeValidator(_not_a_switch), AfterValidator(_not_huge)]
Sizes = Annotated[tuple[Annotated[Count, Field(ge=1, le=16384)], ...], BeforeValidator(parse_list)]
Seeds = Annotated[tuple[Annotated[Count, Field(ge=0)], ...], BeforeValidator(parse_list)]
Numbers = Annotated[tuple[Annotated[Number, Field(ge=0)], ...], BeforeValidator(parse_list)]
Keywords = Annotated[dict[str, Any], BeforeValidator(_parse_keywords)]
AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
RunPath = Annotated[str, BeforeValidator(lambda x: os.fspath(x) if isinstance(x, os.PathLike) else x)]
Switch = Annotated[
    Literal["auto", "on", "off"],
    BeforeValidator(lambda x: {"true": "on", "false": "off"}.get(word := str(x).strip().lower(), word)),
]
