"""Types of setting that read values as people write them, whether from a flag, a file or Python."""

import ast
import contextlib
import enum
import itertools
import json
import math
import numbers
import os
import re
import reprlib
import types
import typing
import warnings
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

MAX_MAGNITUDE = 10**15  # far inside what 32-bit floats and 64-bit counters hold
MAX_NESTING = 8
SWITCH_WORDS = {"true": True, "on": True, "yes": True, "false": False, "off": False, "no": False}
QUOTED = r""""(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?"""
"""The pattern of a string. It takes one that is not closed too, so that no text is searched twice."""

_MAX_COUNT_LENGTH = 100
_COUNT = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,3})?)\s*([km]?)")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+")
_MULTIPLE = {"": 1, "k": 10**3, "m": 10**6}
_CONSTANTS = SWITCH_WORDS | {"none": None, "null": None}
_STRING_OR_GAP = re.compile(rf"(?<!\w)(?:{QUOTED})|(?<![\s,])(?P<gap>[\s,]++)(?=\w++=)")
_STRING_OR_WORD = re.compile(rf"""{QUOTED}|(?P<word>[^\s,:"'\[\](){{}}]+)""")


class Bare(str):
    """A file's value that has no quotes. As with a flag's, the setting's type decides what it means."""


def unquoted(text: str) -> Any:
    """A file's value that has no quotes: `true`, `false` or a number as okulo writes them, or else `Bare`."""
    value = _parse_word(text)
    return value if isinstance(value, int | float) and str(value).lower() == text.lower() else Bare(text)


def name_of(key: Any) -> str:
    """A setting's name from a file's key, such as `Num-Envs`."""
    return str(key).strip().lower().lstrip("-").replace("-", "_")


def parse_count(value: Any) -> int:
    """A whole number, also from `1e6`, `100k`, `2.5M`, `100_000` or `100,000`."""
    text = str(value).strip().lower().replace("_", "")
    if len(text) > _MAX_COUNT_LENGTH:
        raise ValueError(f"must be a whole number of at most {_MAX_COUNT_LENGTH} characters")
    if text.startswith(("0x", "0o", "0b")):  # TOML allows these
        text = str(_parse_word(text))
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


def _parse_checkpoint(value: Any) -> int | str:
    with contextlib.suppress(ValueError):
        if (word := str(value).strip().lower()) in ("best", "last"):
            return word
        if (step := parse_count(value)) >= 0:
            return step
    raise ValueError("must be best, last, or the step of a checkpoint")


def checkpoint_named_by(text: str) -> tuple[Path, int | str]:
    """`RUN` stands for its best checkpoint, and `RUN@STEP` or `RUN@last` for that one."""
    run, _, which = text.rpartition("@")
    with contextlib.suppress(ValueError):
        if run and not Path(text).expanduser().exists():
            return Path(run).expanduser(), _parse_checkpoint(which)
    return Path(text).expanduser(), "best"


def _parse_names(value: Any) -> Any:
    """Only commas separate them, since a name may have spaces."""
    if isinstance(value, str):
        return [] if value.lower() == "none" else [x.strip() for x in value.split(",") if x.strip()]
    return value


def _none_from_text(value: Any) -> Any:
    return None if isinstance(value, str) and value.strip().lower() in ("", "none") else value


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


def parse_keywords(value: Any) -> Any:
    """Plain data, from a dict, a JSON object, or words such as `size=8 slippery=false`."""
    try:
        if isinstance(value, str):
            text = value.strip(", \t\n")
            value = _parse_literal(text) if text.startswith("{") else _parse_pairs(text)
        return json.loads(json.dumps(_plain(value, MAX_NESTING)))
    except RecursionError:
        raise ValueError(f"may nest at most {MAX_NESTING} deep") from None
    except TypeError as error:
        raise ValueError(f"must be plain data ({error}); give other objects to an env factory") from None


def _parse_pairs(text: str) -> dict[str, Any]:
    starts = [0, *(match.end() for match in _STRING_OR_GAP.finditer(text) if match["gap"])]
    pairs = {}
    for start, end in itertools.pairwise([*starts, len(text)] if text else []):
        name, equals, written = text[start:end].partition("=")
        if not equals or not name.isidentifier():
            raise ValueError("must be `name=value` pairs or a JSON object")
        pairs[name] = Bare(written)
    return pairs


def _plain(value: Any, room: int) -> Any:
    if isinstance(value, Bare):
        value = _parse_literal(value.strip().rstrip(", \t\n"))
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"must have finite numbers, not {value}")
    if not isinstance(value, dict | list | tuple):
        return value
    if room == 0:
        raise RecursionError
    if not isinstance(value, dict):
        return [_plain(item, room - 1) for item in value]
    if not all(isinstance(key, str) for key in value):
        raise TypeError("keys must be text")
    return {key: _plain(item, room - 1) for key, item in value.items()}


def _parse_literal(text: str) -> Any:
    """A value in JSON's or Python's spelling, in which words need no quotes."""
    with contextlib.suppress(ValueError):
        return json.loads(text)
    if _THOUSANDS.fullmatch(text) and ",0" in text:
        raise ValueError(f"has {reprlib.repr(text)}; write a number without commas, and a list in brackets")
    items = [_parse_word(word.strip()) for word in text.split(",")]
    if not any(isinstance(item, str) for item in items):
        return items if len(items) > 1 else items[0]
    if not re.search(r"""^["'\u201c\u2018{\[(]|\s""", text):
        return text
    if text.startswith(('"', "'", "{", "[", "(")):
        python = _STRING_OR_WORD.sub(lambda x: f"({_parse_word(x[0])!r})" if x["word"] else x[0], text)
        with (
            contextlib.suppress(ValueError, SyntaxError, MemoryError),
            warnings.catch_warnings(action="ignore"),
        ):
            return ast.literal_eval(python)
    raise ValueError(
        f"has {reprlib.repr(text)}, which is no value; put text with spaces or brackets in straight quotes"
    )


def _parse_word(word: str) -> Any:
    """A constant, a number, or else the word itself."""
    with contextlib.suppress(ValueError):  # digits with a leading zero, such as 007, are a name
        return int(word, 0)
    with contextlib.suppress(ValueError):
        return word if word.lstrip("+-").replace("_", "").isdigit() else float(word)
    return _CONSTANTS.get(word.lower(), word)


def _parse_switch(value: Any) -> str:
    word = str(value).strip().lower()
    return ("off", "on")[SWITCH_WORDS[word]] if word in SWITCH_WORDS else word


def _parse_path(value: Any) -> Any:
    """A folder may be called 2024, which a file gives as a number."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return str(value) if type(value) in (int, float) else value


def parse_as(annotation: Any, text: str) -> Any:
    """A flag's text, for a setting with a plain type such as `list[int]`. Pydantic checks the result."""
    origin = typing.get_origin(annotation) or annotation
    arguments = typing.get_args(annotation)
    word = text.strip().lower()
    if origin in (typing.Union, types.UnionType) and len(arguments) == 2 and type(None) in arguments:
        return None if word == "none" else parse_as(next(x for x in arguments if x is not type(None)), text)
    if origin is Literal:
        return next((x for x in arguments if str(x).lower() == word), text)
    if isinstance(origin, enum.EnumType):
        members: list[enum.Enum] = list(origin)
        return next((x for x in members if word in (str(x.value).lower(), x.name.lower())), text)
    parse = {list: parse_list, tuple: parse_list, dict: parse_keywords, int: parse_count}.get(origin)
    with contextlib.suppress(ValueError):
        return parse(text) if parse else text
    return text


Count = Annotated[int, BeforeValidator(parse_count)]
Budget = Annotated[int | str, BeforeValidator(parse_budget)]
Round = Annotated[int | str, BeforeValidator(_parse_round)]
Number = Annotated[float, BeforeValidator(_not_a_switch), AfterValidator(_not_huge)]
Sizes = Annotated[tuple[Annotated[Count, Field(ge=1, le=16384)], ...], BeforeValidator(parse_list)]
Seeds = Annotated[tuple[Annotated[Count, Field(ge=0)], ...], BeforeValidator(parse_list)]
Numbers = Annotated[tuple[Annotated[Number, Field(ge=0)], ...], BeforeValidator(parse_list)]
Names = Annotated[tuple[str, ...], BeforeValidator(_parse_names)]
NumberOrNone = Annotated[Number | None, BeforeValidator(_none_from_text)]
CheckpointName = Annotated[int | str, BeforeValidator(_parse_checkpoint)]
Keywords = Annotated[dict[str, Any], BeforeValidator(parse_keywords)]
AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
RunPath = Annotated[str, BeforeValidator(_parse_path)]
Switch = Annotated[Literal["auto", "on", "off"], BeforeValidator(_parse_switch)]
BestOrLast = Annotated[Literal["best", "last"], AnyCase]
