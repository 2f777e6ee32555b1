"""What the specs of the standard agents have in common."""

from typing import Any

from okulo.core import MethodSpec, Presets

NETWORK_PRESETS = Presets.beside(__file__)


def agent_spec(**fields: Any) -> MethodSpec:
    return MethodSpec(takes_workers=True, takes_agent_add_ons=True, encoder_setting="encoder", **fields)
