"""A parser with a flag for each setting.

Values stay text here. The settings' own types read them, as they read a config file's or Python's.
"""

import argparse
import enum
import typing
from collections.abc import Collection, Mapping
from typing import Any, NoReturn

from pydantic_core import PydanticUndefined

from okulo.core.errors import UsageError
from okulo.core.settings.base import Settings, flag
from okulo.core.settings.tuning import TuneSettings

_REPEATABLE = ("log_info", "logger")


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # A flag that was not given leaves no trace, so that the layers beneath it apply.
        super().__init__(allow_abbrev=False, argument_default=argparse.SUPPRESS, **options)
        self.separators: dict[str, str] = {}

    def joined(self, name: str, value: Any) -> Any:
        """A setting's several words as the one text that its type reads."""
        if name == "wrapper":
            return [" ".join(words) for words in value]
        return self.separators[name].join(value) if name in self.separators else value

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")

    def add_settings(
        self,
        settings: type[Settings],
        defaults: Mapping[str, Any] = {},
        skipped: Collection[str] = (),
        hidden: Collection[str] = (),
    ) -> None:
        """A `hidden` one is accepted, and left out of the help."""
        group = self.add_argument_group(settings.__doc__ or "The method")
        for name in settings.model_fields:
            traits = settings.traits(name)
            if name not in skipped and traits.has_flag and traits.format_1 is None:
                self.add_setting(group, settings, name, defaults, name in hidden)

    def add_setting(
        self,
        group: Any,
        settings: type[Settings],
        name: str,
        defaults: Mapping[str, Any],
        is_hidden: bool = False,
    ) -> None:
        field = settings.model_fields[name]
        about = f"{field.description or ''} (default: {shown(defaults.get(name, field.default))})"
        about = argparse.SUPPRESS if is_hidden else about.strip().replace("%", "%%")
        is_automatic = set(typing.get_args(field.annotation)) == {"auto", "on", "off"}
        if field.annotation is bool or is_automatic:
            on, choices = ("on", "auto|on|off") if is_automatic else (True, "on|off")
            group.add_argument(flag(name), nargs="?", const=on, metavar=choices, help=about)
            group.add_argument(flag(f"no_{name}"), dest=name, action="store_false", help=argparse.SUPPRESS)
        elif settings is TuneSettings and name == "space":
            group.add_argument(flag(name), metavar="FILE", help=about)
        elif name == "wrapper":
            group.add_argument(flag(name), nargs="+", action="append", metavar=("CLASS", "ARG"), help=about)
        elif typing.get_origin(field.annotation) in (tuple, list, dict):
            has_pairs = isinstance(field.default, dict)
            self.separators[name] = " " if has_pairs else ","
            action = "extend" if has_pairs or name in _REPEATABLE else "store"  # pairs add up
            group.add_argument(flag(name), nargs="+", action=action, metavar="X", help=about)
        else:
            group.add_argument(flag(name), metavar="N" if field.annotation is int else "X", help=about)


def shown(default: Any) -> str:
    default = ",".join(map(str, default)) if isinstance(default, tuple | list) else default
    default = default.value if isinstance(default, enum.Enum) else default
    default = ("off", "on")[default] if isinstance(default, bool) else default
    return "none" if default in ({}, "", None, PydanticUndefined) else str(default)
