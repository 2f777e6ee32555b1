"""The base of every group of settings."""

import copy
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from okulo.core.errors import UsageError


@dataclass(frozen=True)
class Traits:
    live: bool
    """It may change between two units of work."""
    needs: tuple[str, Any] | None
    """It acts only if that setting is so. True stands for any value that is not off or empty."""
    borrows: bool
    """It names another run, from which a new run takes a part."""
    format_1: Any
    """Unless None, it has no flag: a new run has the default, and a run begun in format 1 has this."""


def setting(
    default: Any,
    help: str,
    *,
    live: bool = False,
    needs: tuple[str, Any] | None = None,
    borrows: bool = False,
    format_1: Any = None,
    **bounds: Any,
) -> Any:
    """Define a setting. `bounds` are pydantic's: `ge`, `gt`, `le`, `lt`, `max_length`."""
    field = Field(default, description=help, **bounds)
    field.metadata.append(Traits(live, needs, borrows, format_1))
    return field


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


class Settings(BaseModel):
    """A checked, immutable group of settings."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        validate_default=True,
        allow_inf_nan=False,
        defer_build=True,
        coerce_numbers_to_str=True,
    )

    @classmethod
    def of(cls, values: Mapping[str, Any], origins: Mapping[str, str] | None = None) -> Self:
        """This group's share of `values`. An error names where the bad value came from, given `origins`."""
        try:
            return cls(**{name: value for name, value in values.items() if name in cls.model_fields})
        except ValidationError as error:
            first = error.errors()[0]
            problem = first["msg"].removeprefix("Value error, ").replace("Input should", "must")
            if not first["loc"]:  # between settings
                raise UsageError(problem) from None
            name = str(first["loc"][0])
            where = (origins or {}).get(name, flag(name))
            raise UsageError(f"{where} {problem}; got {reprlib.repr(values[name])}.") from None

    @classmethod
    def traits(cls, name: str) -> Traits:
        return next(item for item in cls.model_fields[name].metadata if isinstance(item, Traits))

    @classmethod
    def with_default(cls, name: str, default: Any) -> Any:
        """The definition of `name`, for a subclass that differs only in the default."""
        field = cls.model_fields[name]
        changed = Field(default, description=field.description)
        changed.metadata += [copy.copy(item) for item in field.metadata if not hasattr(item, "func")]
        return changed

    def why_idle(self, name: str) -> str | None:
        """The end of "It has no effect ...", if the other settings leave this one without any."""
        needs = self.traits(name).needs if name in type(self).model_fields else None
        if needs is None:
            return None
        if needs[1] is True:
            return None if getattr(self, needs[0]) else f"without {flag(needs[0])}"
        return None if getattr(self, needs[0]) == needs[1] else f"without {flag(needs[0])} {needs[1]}"

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """A copy with new values for settings that may change during a run."""
        for name in changes:
            if name not in type(self).model_fields or not self.traits(name).live:
                raise UsageError(f"{name} is not a setting that can change during a run.")
        return self.of({**dict(self), **changes})
