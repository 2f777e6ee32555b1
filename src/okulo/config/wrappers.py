"""From the wrappers that a run names to their code."""

import functools
import operator
from collections.abc import Sequence

from okulo.config import trust
from okulo.core.errors import UsageError, suggest
from okulo.core.settings.wrappers import WrapperName
from okulo.core.usercode import import_users_module
from okulo.envs.layers import EnvWrapper, GymEnv


class NamedWrapper(functools.partial[GymEnv]):
    """One that the run's config names, and so can make again."""


def with_named(names: Sequence[str], others: Sequence[EnvWrapper]) -> tuple[EnvWrapper, ...]:
    """The named ones, and around them those from Python. The user must have given or trusted the names."""
    return *map(_imported, names), *(x for x in others if not isinstance(x, NamedWrapper))


def _imported(text: str) -> NamedWrapper:
    module_name, name, arguments = WrapperName.parse(text)
    module = import_users_module(module_name, f"the wrapper {module_name}:{name}")
    try:
        wrapper = operator.attrgetter(name)(module)
    except AttributeError:
        hint = suggest(name, dir(module), "Write your own as module:Class.")
        raise UsageError(f"The module {module_name} has no wrapper {name!r}. {hint}") from None
    if not callable(wrapper):
        raise UsageError(f"{module_name}:{name} is no wrapper: it must be a class or a function of an env.")
    trust.remember_wrapper(text)
    return NamedWrapper(wrapper, **arguments)
