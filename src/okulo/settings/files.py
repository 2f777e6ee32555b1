"""Read a TOML file as people save it."""

import codecs
import json
import re
import tomllib
from pathlib import Path
from typing import Any

from okulo.errors import UsageError

MAX_BYTES = 2_000_000  # a run's config holds its task lists
_MAX_KEY_PARTS = 16  # the parser's time grows with the square of a dotted key's length

_OPENING_KEY = re.compile(r"""[\s\["']{0,80}([\w-]{1,80})["']?\s{0,80}[=.\]]""")
_BARE_VALUE = re.compile(r"""(\s*[\w-]+\s*=\s*)([^\s"'\[{#][^#]*)(#.*)?""")
_STRING_OR_CONSTANT = re.compile(r""""(?:[^"\\]|\\.)*"|'[^']*'|\b(true|false)\b(?=\s*([,}\]#]|$))""", re.I)
_FLAT_LIST = re.compile(r"(\s*[\w-]+\s*=\s*\[)([^\[\]{}#]{0,5000})\]\s*(#.*)?")
_ITEM = re.compile(r""""(?:[^"\\]|\\.)*"|'[^']*'|[^\s,]+""")
_LONG_KEY = re.compile(rf"""(^|[{{,\[])\s*(([\w-]+|"[^"]*"|'[^']*')\s*\.\s*){{{_MAX_KEY_PARTS}}}""")


def read_text(path: Path) -> str:
    """UTF-8 or UTF-16, with or without a byte order mark, and with any line ending."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise UsageError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes.")
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")  # what Windows editors call ANSI
    return re.sub(r"\r\n?", "\n", text)


def read_toml(path: Path) -> dict[str, Any]:
    return read_located(path)[0]


def read_located(path: Path) -> tuple[dict[str, Any], dict[str, str]]:
    """The values, and for each key at the top the file and line where it stands."""
    values, lines = _parsed(text := read_text(path), path), dict[str, int]()
    for number, line in enumerate(text.split("\n"), start=1):
        if match := _OPENING_KEY.match(line):
            lines.setdefault(match[1], number)
    return values, {key: f"{path} (line {lines[key]})" if key in lines else str(path) for key in values}


def _parsed(text: str, path: Path) -> dict[str, Any]:
    """TOML, where `True` and unquoted words such as `100k` or `relu` are accepted too."""
    for number, line in enumerate(text.split("\n"), start=1):
        if _LONG_KEY.search(line):
            raise UsageError(f"{path} nests too deeply (at line {number}).")
    try:
        try:
            return tomllib.loads(text)
        except tomllib.TOMLDecodeError:
            return tomllib.loads("\n".join(map(_mend, text.split("\n"))))
    except RecursionError:
        raise UsageError(f"{path} nests too deeply.") from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML: {error}. Write `name = value`, one a line.") from None


def _mend(line: str) -> str:
    line = line.replace("\N{NO-BREAK SPACE}", " ").translate(
        str.maketrans("\u201c\u201d\u2018\u2019", "\"\"''")
    )
    line = _STRING_OR_CONSTANT.sub(lambda match: match[0].lower() if match[1] else match[0], line)
    if match := _BARE_VALUE.fullmatch(line):
        try:
            tomllib.loads(line)
        except tomllib.TOMLDecodeError:
            return match[1] + json.dumps(match[2].strip(), ensure_ascii=False)
    if match := _FLAT_LIST.fullmatch(line):
        return match[1] + _ITEM.sub(lambda item: _mend(f"x={item[0]}")[2:], match[2]) + "]"
    return line
