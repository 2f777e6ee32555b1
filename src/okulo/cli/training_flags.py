"""The flags of `train`, `tune` and `sweep`, which depend on the method and the env."""

import contextlib
import itertools
import sys
from collections.abc import Sequence
from typing import Any

from okulo.cli.flags import Parser
from okulo.config.defaults import defaults_for
from okulo.config.planning import plan
from okulo.config.run_config import SUITES, groups_of
from okulo.core.errors import UsageError
from okulo.core.registry import built_in_methods, find_method
from okulo.core.settings.base import flag
from okulo.core.settings.run import SweepSettings
from okulo.core.settings.tuning import ClusterSettings, TuneSettings
from okulo.core.spec import MethodSpec

_MAIN = (
    "steps",
    "seed",
    "num_envs",
    "lr",
    "gamma",
    "hidden_sizes",
    "env_kwargs",
    "wrapper",
    "copies",
    "device",
)
_NEED_IMAGES = ("bars", "bfloat16", "shared_encoder", "random_shift")
_VALUES = (
    "Counts may be written 1e6 or 100k, and schedules linear:START:END[:SPAN], "
    "or exponential, stepped or inverse:START:RATE:SPAN[:FLOOR]."
)


def add_train(parser: Parser, words: Sequence[str]) -> None:
    method = built_in_methods().get(next((x.lower() for x in words if x.lower() in built_in_methods()), ""))
    method = _found(words[0]) if words and not words[0].startswith("-") else method
    command = parser.prog
    name = (method.source or method.name) if method else ""
    parser.prog = f"{command} {name}".strip()
    parser.usage = f"{command} {name or 'METHOD'} ENV [--SETTING VALUE ...]".replace("%", "%%")
    parser.epilog = (
        f"`{command} METHOD ENV --help` shows the settings that apply to that env, with its defaults. "
        + _VALUES
    )
    parser.add_argument("method", metavar="METHOD", help=f"{', '.join(built_in_methods())}; or module:NAME")
    footage = "" if method and method.acts else "; for a method that only watches, also a video or a folder"
    parser.add_argument("env", metavar="ENV", help=f"a Gymnasium id, or module:Id for your own{footage}")
    defaults, hidden = _for_help(method, words) if method and {"-h", "--help"} & {*words} else ({}, set())

    tunes = command.endswith("tune")
    main = parser.add_argument_group("The flags that matter most")
    about = f"the run's folder (default: runs/METHOD-ENV{'-SEARCH' * tunes}[-NAME]-sSEED)"
    main.add_argument("--out", metavar="RUN", help=about)
    owners = {name: group for group in groups_of(method) for name in group.model_fields}
    for name in (x for x in _MAIN if x in owners):
        parser.add_setting(main, owners[name], name, defaults)
    main.add_argument("--video", metavar="FILE", help="record the trained agent into an .mp4 or .gif")

    others = _add_sources(parser)
    others.add_argument("--render", action="store_true", help="show the agent in a window while it trains")
    added = set(_MAIN)  # and a method may share a setting with Atari, or a name with tuning
    if tunes:
        space = ", ".join(method.presets.space) if method else "the method's own"
        parser.add_settings(TuneSettings, {"space": space})
        added |= TuneSettings.model_fields.keys()
    for group in groups_of(method):
        parser.add_settings(group, defaults, added, hidden)
        added |= group.model_fields.keys()
    parser.add_settings(ClusterSettings)


def add_sweep(parser: Parser, words: Sequence[str]) -> None:
    parser.usage = (
        "okulo sweep METHOD... --envs ENV... --seeds S... --out DIR [--vary SETTING VALUE...] [...]"
    )
    parser.epilog = f"It also takes the flags of `okulo train`, each for the methods that have it. {_VALUES}"
    parser.add_argument("methods", metavar="METHOD", nargs="+", help="one or several")
    parser.add_argument("--envs", metavar="ENV", nargs="+", action="extend", required=True, help="their ids")
    parser.add_argument("--out", metavar="DIR", required=True, help="the folder for all runs")
    about = "values to try, as in --vary lr 1e-3 3e-4; repeat it to cross several settings"
    parser.add_argument("--vary", metavar=("SETTING", "VALUE"), nargs="+", action="append", help=about)
    parser.add_settings(SweepSettings)
    _add_sources(parser)
    methods = [_found(word) for word in itertools.takewhile(lambda x: not x.startswith("-"), words)]
    added: set[str] = set()
    for group in (x for method in (None, *methods) for x in groups_of(method)):
        parser.add_settings(group, skipped=added, hidden=group.model_fields)
        added |= group.model_fields.keys()
    parser.add_settings(ClusterSettings)


def add_accepting(parser: Any) -> None:
    about = "go on although the env, the footage or pretrained weights have changed; the run records it"
    parser.add_argument("--accept-changes", action="store_true", help=about)


def _add_sources(parser: Parser) -> Any:
    group = parser.add_argument_group("Other ways to start")
    group.add_argument("--preset", metavar="NAME", help="a group of settings from `okulo list presets`")
    group.add_argument(
        "--config", metavar="FILE", help="a TOML file of settings, such as a run's config.toml"
    )
    add_accepting(group)
    return group


def _found(name: str) -> MethodSpec:
    with contextlib.redirect_stdout(sys.stderr):  # whatever the user's module prints
        return find_method(name)


def _for_help(method: MethodSpec, words: Sequence[str]) -> tuple[dict[str, Any], set[str]]:
    """The defaults, and the settings that do not apply to the env."""
    if any(word.startswith("-") for word in words[:2]):
        return defaults_for(method, ()), set()
    try:
        job = plan(method, words[1], {name: True for name in ("from_pixels", "her") if flag(name) in words})
    except UsageError:  # help is for those whose command is not right yet
        return defaults_for(method, ()), set()
    values = job.config.values()
    hidden = {name for group in SUITES.values() for name in group.model_fields if name not in values}
    if not job.source.spaces().has_images:
        of_add_ons = [x.settings for x in method.add_ons if x.wrap and x not in job.config.add_ons]
        hidden |= {*_NEED_IMAGES, *(name for group in of_add_ons for name in group.model_fields)}
    return values, hidden
