"""Read a text or TOML file as people save it."""

import json
import os
import re
import tomllib
from pathlib import Path
from typing import Any

import webencodings

from okulo.core.errors import UsageError
from okulo.core.settings.values import QUOTED, unquoted

MAX_BYTES = 2_000_000  # a run's config holds its task lists
_MAX_KEY_PARTS = 16  # the parser's time grows with the square of a dotted key's length

_OPENING_KEY = re.compile(r"""[\s\["']{0,80}([\w-]{1,80})["']?\s{0,80}[=.\]]""")
# A string that is not closed matches too, so that no text is searched twice.
_TOKEN = re.compile(
    r'''"""(?:\\.?|[^\\])*?(?:"{3,5}|\Z)|'{3}.*?(?:'{3,5}|\Z)|'[^'\n]*'?|'''
    rf"{QUOTED}|#[^\n]*|[^\S\n]+|[\u201c\u2018](?P<curly>[^\u201c\u201d\u2018\u2019\n]*)[\u201d\u2019]|.",
    re.DOTALL,
)
_BARE = {  # by the bracket that the value stands in
    "": re.compile(r"""[^\s"'\u201c\u2018#\[{][^#\n]*"""),
    **{x: re.compile(rf"""[^\s"'\u201c\u2018#\[{{(,\{y}][^#\n,\{y}]*""") for x, y in ("[]", "{}", "()")},
}


def read_text(path: Path) -> str:
    """UTF-8, or UTF-16 with a byte order mark, and with any line ending."""
    try:
        with Path(os.path.expanduser(path)).open("rb") as file:  # noqa: PTH111 (it leaves an unknown user alone)
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise UsageError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes.")
    try:
        text, _ = webencodings.decode(data, "utf-8", errors="strict")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path} (line {line}) is not UTF-8 text. Save it as UTF-8.") from None
    if "\0" in text:
        raise UsageError(f"{path} has zero bytes in it, so it is not UTF-8 text. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_located(path: Path) -> tuple[dict[str, Any], dict[str, str]]:
    """The values of a TOML file, and for each key at the top the file and line where it stands."""
    text = read_text(path)
    lines = dict[str, int]()
    try:
        toml, words = _without_bare_values(text)
        values = tomllib.loads(toml, parse_float=lambda _: unquoted(words.pop()))
    except RecursionError:
        raise UsageError(f"{path} nests too deeply.") from None
    except ValueError as error:
        problem = re.sub(r", column \d+\)$", ")", str(error))  # the stand-ins have moved the columns
        raise UsageError(f"{path} is not valid TOML: {problem}. Write `name = value`, one a line.") from None
    for number, line in enumerate(text.split("\n"), start=1):
        if match := _OPENING_KEY.match(line):
            lines.setdefault(match[1], number)
    return values, {key: f"{path} (line {lines[key]})" if key in lines else str(path) for key in values}


def _without_bare_values(text: str) -> tuple[str, list[str]]:
    """Strict TOML in which 0.0 stands in for each value without quotes, and those values, last first."""
    toml = list[str]()
    words = list[str]()
    brackets = [""]
    place = 0
    dots = 0
    is_value = False
    while match := (is_value and _BARE[brackets[-1]].match(text, place)) or _TOKEN.match(text, place):
        token = match[0]
        place = match.end()
        inside = brackets[-1]
        if match.re is not _TOKEN:
            words.append(token.strip())
            token = "0.0"
            is_value = False
        elif token == "=" or (token, inside) == (":", "{"):  # the latter is JSON's
            token = "="
            is_value = True
            dots = 0
        elif token in ("[", "(", "{") and is_value:
            brackets.append(token)
            is_value = token != "{"
            token = token.replace("(", "[")
        elif inside + token in ("[]", "()", "{}"):
            brackets.pop()
            token = token.replace(")", "]")
            is_value = False
        elif token in (",", "\n"):
            is_value = inside in ("[", "(") and (is_value or token == ",")
            dots = 0
        elif token == "." and (dots := dots + 1) == _MAX_KEY_PARTS:
            raise RecursionError
        elif token.isspace():
            token = " "
        elif token[0] != "#":
            is_value = False
            token = token if match["curly"] is None else json.dumps(match["curly"], ensure_ascii=False)
        toml.append(token)
    return "".join(toml), words[::-1]
