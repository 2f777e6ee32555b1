"""Read which actions an env allows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from okulo.core.actions import Actions
from okulo.core.errors import UsageError
from okulo.core.spaces import MASK, Part, Spaces
from okulo.envs.layers import GymEnv


def with_mask(spaces: Spaces) -> Spaces:
    """The mask becomes the last part of the observation, so that rollouts and replay buffers carry it."""
    if spaces.actions.kind == "continuous":
        raise UsageError("--action-mask needs discrete actions, and this env's are continuous.")
    parts = {name: part for name, part in spaces.parts.items() if part.path[:1] != (MASK,)}
    if not parts:
        raise UsageError(f"With --action-mask, the env must observe something besides its {MASK}.")
    return replace(spaces, parts=parts | {MASK: Part("mask", (sum(spaces.actions.counts),), "bool", (MASK,))})


def mask_of(
    env: GymEnv, observation: Any, info: Mapping[str, Any], actions: Actions, is_last: bool
) -> np.ndarray:
    """An episode's last observation gets no action, so there the env may allow none, or give no mask."""
    if MASK in info:
        given = info[MASK]
    elif isinstance(observation, Mapping) and MASK in observation:
        given = observation[MASK]
    elif env.has_wrapper_attr("action_masks"):
        given = env.get_wrapper_attr("action_masks")()
    elif is_last:
        given = np.ones(sum(actions.counts))
    else:
        raise UsageError(
            f'--action-mask found no mask. Give it as info["{MASK}"] from both reset and step, as the key '
            f'"{MASK}" of the observation, or from a method action_masks() of the env'
        )
    return actions.checked_mask(given, may_be_empty=is_last)
