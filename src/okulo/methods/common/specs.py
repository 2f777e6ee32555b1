"""What the specs of the standard agents have in common."""

from typing import Any

from okulo.core import MethodSpec, Presets, Settings, Spaces
from okulo.core.errors import UsageError
from okulo.core.settings.base import flag

NETWORK_PRESETS = Presets.beside(__file__)
AGENT_PRESETS = Presets.beside(__file__, "agents.toml", base=NETWORK_PRESETS)
CONTINUOUS_PRESETS = Presets.beside(__file__, "continuous.toml", base=AGENT_PRESETS)


def agent_spec(**fields: Any) -> MethodSpec:
    return MethodSpec(
        takes_workers=True,
        takes_agent_add_ons=True,
        takes_init_from=True,
        encoder_setting="encoder",
        settle=fitting,
        **{"takes_action_masks": True, **fields},
    )


def fitting(settings: Any, spaces: Spaces) -> Settings:
    """Refuse what does not fit the env."""
    if getattr(settings, "initial_std", 1) != 1 and spaces.actions.kind != "continuous":
        raise UsageError("--initial-std has no effect: this env's actions are discrete.")
    for name in ("shared_encoder", "random_shift", "random_brightness"):
        if getattr(settings, name, False) and not spaces.has_images:
            raise UsageError(f"{flag(name)} needs images, and this env observes none.")
    if getattr(settings, "her", False):
        if not spaces.has_goals:
            raise UsageError(
                "--her needs an env with goals: a Dict observation whose achieved_goal and desired_goal have "
                f"one shape. This env has {', '.join(spaces.parts)}."
            )
        if settings.n_step > 1:
            raise UsageError("--her needs --n-step 1: the later actions were taken for another goal.")
    return settings
