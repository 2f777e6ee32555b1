"""The interfaces of okulo. The names in `__all__` are public, for writing a method of your own.

Each is imported when it is first used, so that a method's spec needs no torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from okulo.core.batch import RolloutBatch
    from okulo.core.envs import Envs, Episode, Step
    from okulo.core.loss_term import LossTerm
    from okulo.core.policy import Inputs, Policy, to_inputs
    from okulo.core.presets import Presets
    from okulo.core.registry import find_method
    from okulo.core.settings.agents import ActorCriticSettings
    from okulo.core.settings.base import Settings, setting
    from okulo.core.settings.schedule import PositiveSchedule, ProbabilitySchedule
    from okulo.core.settings.values import Count, Number
    from okulo.core.spaces import Spaces
    from okulo.core.spec import AddOn, MethodSpec, Workload
    from okulo.core.state import State
    from okulo.core.trainer import Context, Status, StepResult, Trainer, initialising

__all__ = [
    "ActorCriticSettings",
    "AddOn",
    "Context",
    "Count",
    "Envs",
    "Episode",
    "Inputs",
    "LossTerm",
    "MethodSpec",
    "Number",
    "Policy",
    "PositiveSchedule",
    "Presets",
    "ProbabilitySchedule",
    "RolloutBatch",
    "Settings",
    "Spaces",
    "State",
    "Status",
    "Step",
    "StepResult",
    "Trainer",
    "Workload",
    "find_method",
    "initialising",
    "setting",
    "to_inputs",
]

_HOMES = {
    "batch": ("RolloutBatch",),
    "envs": ("Envs", "Episode", "Step"),
    "loss_term": ("LossTerm",),
    "policy": ("Inputs", "Policy", "to_inputs"),
    "presets": ("Presets",),
    "registry": ("find_method",),
    "settings.agents": ("ActorCriticSettings",),
    "settings.base": ("Settings", "setting"),
    "settings.schedule": ("PositiveSchedule", "ProbabilitySchedule"),
    "settings.values": ("Count", "Number"),
    "spaces": ("Spaces",),
    "spec": ("AddOn", "MethodSpec", "Workload"),
    "state": ("State",),
    "trainer": ("Context", "Status", "StepResult", "Trainer", "initialising"),
}

if not TYPE_CHECKING:  # so that a type checker still reports a misspelt name

    def __getattr__(name: str) -> Any:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"okulo.core.{module}"), name)
        raise AttributeError(f"module 'okulo.core' has no attribute {name!r}")
