"""A schedule of settings: the `[[changes]]` of a config file, such as the one that `okulo tune` writes."""

from collections.abc import Mapping
from typing import Any

from okulo.config.config_file import SettingsFile
from okulo.config.run_config import Config
from okulo.config.searches import check_live
from okulo.core.errors import UsageError
from okulo.core.spaces import Spaces
from okulo.core.spec import MethodSpec


def check_method(method: MethodSpec, file: SettingsFile) -> None:
    if file.values.get("changes") and (other := file.header.get("method", method.name)) != method.name:
        raise UsageError(
            f"The schedule of {file.origins['changes']} was made for {other}, not for {method.name}. "
            f"Train {other} with it, or tune {method.name}."
        )


def settled(config: Config, spaces: Spaces, flags: Mapping[str, Any], where: str) -> list[dict[str, Any]]:
    """In the run's own spelling. A flag overrides a file, so its setting keeps that value throughout."""
    fixed = () if "changes" in flags else flags
    agent = config.agent
    changes = []
    for change in config.run.changes:
        step = change["step"]
        values = {name: x for name, x in change.items() if name != "step" and name not in fixed}
        try:
            for name in values:
                check_live(config, name)
            agent = config.method.settled(agent.of(dict(agent) | values, {x: x for x in values}), spaces)
        except UsageError as error:
            raise UsageError(f"At step {step:,} of {where}: {error}") from None
        if values:
            changes.append({"step": step, **agent.model_dump(mode="json", include=set(values))})
    if changes and (last := changes[-1]["step"]) >= config.run.steps:
        raise UsageError(
            f"The schedule of {where} is longer than the run: it has a change at step {last:,}, and "
            f"--steps is {config.run.steps:,}. Raise --steps, or delete the later changes."
        )
    return changes
