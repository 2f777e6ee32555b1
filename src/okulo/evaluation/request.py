"""What `okulo eval` is asked for, with the options that only some methods have."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from okulo.config.run_config import Config
from okulo.core.errors import UsageError, suggest
from okulo.core.registry import built_in_methods
from okulo.core.settings.base import flag
from okulo.core.settings.run import EvalSettings
from okulo.core.spec import EvalOptions, MethodSpec

_AGENTS = ("policy", "random")


class EvalRequest(NamedTuple):
    settings: EvalSettings
    options: Mapping[str, Any]
    """Those of the methods' own that were given."""
    device: str
    arguments: Mapping[str, object]
    """The env, wrappers, video and window, for a method that has no use for them to refuse."""


def options_of(method: MethodSpec) -> list[EvalOptions]:
    found = [method.eval_options, *(add_on.eval_options for add_on in method.add_ons)]
    return [options for options in found if options]


def all_options() -> list[EvalOptions]:
    return list(dict.fromkeys(x for method in built_in_methods().values() for x in options_of(method)))


def check_names(request: EvalRequest) -> None:
    known = [name for options in all_options() for name in options.settings.model_fields]
    for name in request.options.keys() - set(known):
        hint = suggest(name, [*EvalSettings.model_fields, *known], "See `okulo eval --help`.")
        raise UsageError(f"An evaluation has no setting {name}. {hint}")
    agents = [*_AGENTS, *(agent for options in all_options() for agent in options.agents)]
    if request.settings.agent not in agents:
        raise UsageError(f"--agent must be one of {', '.join(agents)}; got {request.settings.agent!r}.")


def check_fits(request: EvalRequest, path: Path, config: Config) -> None:
    """Refuse an option or an agent that is another method's."""
    own = _offered(
        [x.eval_options for x in config.method.with_active_add_ons(config.agent) if x.eval_options]
    )
    asked = [flag(name) for name in request.options]
    asked += [f"--agent {agent}" for agent in {request.settings.agent} - set(_AGENTS)]
    for what in (x for x in asked if x not in own):
        methods = built_in_methods().values()
        owners = [x.name for x in methods if x.eval_options and what in _offered([x.eval_options])]
        add_ons = [
            y for x in methods for y in x.add_ons if y.eval_options and what in _offered([y.eval_options])
        ]
        owners += dict.fromkeys(f"agents with {flag(add_on.switch)}" for add_on in add_ons)
        raise UsageError(
            f"{what} is for runs of {' and '.join(owners)}, and {path} is a run of {config.method.name}."
        )


def _offered(groups: list[EvalOptions]) -> list[str]:
    flags = [flag(name) for options in groups for name in options.settings.model_fields]
    return flags + [f"--agent {agent}" for options in groups for agent in options.agents]
