"""A Gymnasium wrapper, as a flag or a file names it."""

import json
import re
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator

from okulo.core.settings.values import parse_keywords

GYMNASIUMS = "gymnasium.wrappers"
_FORM = re.compile(r"(?:([\w.]+):)?([\w.]+)\s*(?:\((.*)\)|[:,]?(.*))", re.DOTALL)


class WrapperName(NamedTuple):
    module: str
    name: str
    arguments: dict[str, Any]

    @classmethod
    def parse(cls, text: str) -> "WrapperName":
        """`module:Class`, then any arguments, with or without brackets. A bare `Class` is Gymnasium's."""
        if not (match := _FORM.fullmatch(text.strip())):
            raise ValueError("must be module:Class, followed by any arguments as name=value")
        module, _, name = f"{match[1] or ''}.{match[2]}".rpartition(".")
        module = module.strip(".")
        return cls(module or GYMNASIUMS, name, parse_keywords(match[3] or match[4] or ""))

    def __str__(self) -> str:
        return f"{self.module}:{self.name} {json.dumps(self.arguments) if self.arguments else ''}".strip()


def _parse(value: Any) -> Any:
    texts = [value] if isinstance(value, str) else value
    if not isinstance(texts, list | tuple) or not all(isinstance(x, str) for x in texts):
        raise ValueError("must be text such as module:Class. From Python, give classes as `wrappers`")
    return [str(WrapperName.parse(x)) for x in texts if x.strip().lower() not in ("", "none")]


WrapperNames = Annotated[tuple[str, ...], BeforeValidator(_parse)]
