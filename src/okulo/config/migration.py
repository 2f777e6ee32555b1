"""Read the settings of runs that an earlier release saved."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from okulo.core.settings.base import Settings
from okulo.core.settings.tuning import TuneSettings

_OLD_EVAL_MAX_STEPS = 30_000
_OLD_READY = "5%"
_SUITE_MARKS = {"sticky_actions": "atari", "difficulty": "procgen", "num_levels": "levels"}
_OF_VISION = ("vision", "keypoint_std", "mask_threshold", "keypoint_channels", "graph_rounds", "batch_norm")
# Defaults that format 2 changed: the setting, its old value and its new.
_CHANGED_DEFAULTS: list[tuple[str, Any, Any]] = [
    ("noop_max", 8, 32),
    ("eval_temperatures", [0.0], [1.0]),
    ("eval_temperatures", [0.5], [0.0]),
    ("encoder", "atari-small", "padded-small"),
    ("encoder", "atari-small", "compact"),
    ("encoder", "atari-small", "resnet-small"),
    ("screen_size", 84, 64),
    ("lr", "linear:0.0005:0.0:100%", "linear:0.001:0.0:100%"),
    ("task_encoder", "rgcn", "reach-avoid"),
    ("break_loops", False, True),
    ("entropy_coef", 0.03, 0.25),
    ("judge_frames", False, True),
    ("model_optimizer", "adam", "muon"),
    ("model_reach", 0, 2),
    ("augmentation", "crop", "overlay"),
    ("aug_coef", 0.1, 0.2),
    ("aug_share", 1.0, 0.25),
    ("aug_symmetric", False, True),
]


def inherited(groups: Iterable[type[Settings]]) -> dict[str, Any]:
    """The settings that only a run's first format decides, with their values for format 1."""
    traits = ((name, group.traits(name)) for group in groups for name in group.model_fields)
    return {name: own.format_1 for name, own in traits if own.format_1 is not None}


def from_format_1(
    header: Mapping[str, Any], values: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The header and the settings, as format 2 has them."""
    header = dict(header)
    values = dict(values)
    # Its default limit cut even the episodes of an env that has its own.
    if values.get("eval_max_steps") == _OLD_EVAL_MAX_STEPS:
        values["eval_max_steps"] = 0
    # It told the suite and a population by their settings, and listed those of an add-on that was off.
    header["suite"] = next((suite for name, suite in _SUITE_MARKS.items() if name in values), "")
    if "space" in values:
        header["tuning"] = {name: values.pop(name) for name in TuneSettings.model_fields if name in values}
        header["tuning"]["robust"] = False
    if values.get("vision") == "":
        values = {name: x for name, x in values.items() if name not in _OF_VISION}
    return header, values


def kept_defaults(
    saved: Mapping[str, Any], wanted: Mapping[str, Any], earlier: Mapping[str, Any]
) -> dict[str, Any]:
    """What a run of format 1 keeps, so that repeating its command still finds the same settings.

    `earlier` is what the command gives without the `kinds` and `choices` of presets, which format 1 lacked.
    """
    changes = [(name, x, wanted.get(name)) for name, x in earlier.items()] + _CHANGED_DEFAULTS
    return {
        name: old
        for name, old, new in changes
        if old != new and (saved.get(name), wanted.get(name)) == (old, new)
    }


def kept_tuning(saved: TuneSettings, wanted: TuneSettings, given: Collection[str]) -> TuneSettings:
    """A population of format 1 keeps its model of the gains, its rounds, and its default space's ranges."""
    keeps_space = "space" not in given and saved.space.keys() == wanted.space.keys()
    space = saved.space if keeps_space else wanted.space
    ready = saved.ready if "ready" not in given and saved.ready == _OLD_READY else wanted.ready
    return wanted.model_copy(update={"robust": saved.robust, "space": space, "ready": ready})
