"""The base of every group of settings."""

import copy
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from okulo.core.errors import UsageError
from okulo.core.settings.values import parse_as


@dataclass(frozen=True)
class Traits:
    live: bool = False
    """It may change in the middle of a run, so `okulo tune` can search it."""
    needs: tuple[str, Any] | None = None
    """It acts only if that setting is so. True stands for any value that is not off or empty."""
    pretrained: bool = False
    """It names another run, from which a new run takes a part."""
    stops: bool = False
    """Unless 0, it ends the run early. The run can go on with another value."""
    of_network: bool = False
    """It shapes the network, so a run that starts from another's weights takes that run's value."""
    of_env: bool = False
    """It is also the setting of that name for the env's frames."""
    has_flag: bool = True
    """If not, it is given only in a config file or from Python."""
    format_1: Any = None
    """Unless None, it has no flag: a new run has the default, and a run begun in format 1 has this."""


def setting(default: Any, help: str, **options: Any) -> Any:
    """Define a setting. `options` are `Traits`, such as `live`, and pydantic's bounds, such as `ge`."""
    traits = {x.name: options.pop(x.name) for x in fields(Traits) if x.name in options}
    field = Field(default, description=help, **options)
    field.metadata.append(Traits(**traits))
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
            return cls(**{name: cls._read(name, x) for name, x in values.items() if name in cls.model_fields})
        except ValidationError as error:
            first = error.errors()[0]
            problem = first["msg"].removeprefix("Value error, ").replace("Input should", "must")
            if not first["loc"]:  # between settings
                raise UsageError(problem) from None
            name = str(first["loc"][0])
            where = (origins or {}).get(name, flag(name))
            if first["type"] == "missing":
                raise UsageError(f"{where} has no default, so it must be given.") from None
            raise UsageError(
                f"{where} {problem}; got {reprlib.repr(values.get(name, first['input']))}."
            ) from None

    @classmethod
    def _read(cls, name: str, value: Any) -> Any:
        field = cls.model_fields[name]
        has_parser = any(hasattr(item, "func") for item in field.metadata)
        return parse_as(field.annotation, value) if isinstance(value, str) and not has_parser else value

    @classmethod
    def is_on(cls, name: str, value: Any) -> bool:
        """Whether that value of the setting is neither off nor empty. `of` reports a bad one."""
        field = cls.model_fields[name]
        annotation: Any = Annotated[field.annotation, *field.metadata, None]
        try:
            parsed = TypeAdapter(annotation).validate_python(cls._read(name, value))
        except ValidationError:
            return True
        return parsed is not False and parsed not in (None, "", ())

    @classmethod
    def traits(cls, name: str) -> Traits:
        return next((x for x in cls.model_fields[name].metadata if isinstance(x, Traits)), Traits())

    @classmethod
    def having(cls, trait: str) -> list[str]:
        """The names of the settings with that trait."""
        return [name for name in cls.model_fields if getattr(cls.traits(name), trait)]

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
