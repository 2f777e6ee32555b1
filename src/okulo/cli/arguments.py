"""The command line, with a flag for every setting.

Values stay text here. The settings' own types read them, as they read a config file's or Python's.
"""

import argparse
import contextlib
import enum
import functools
import re
import sys
import typing
from collections.abc import Collection, Sequence
from typing import Any, NoReturn

from pydantic_core import PydanticUndefined

from okulo.config.planning import defaults_for, plan
from okulo.config.run_config import groups_of, owners_of
from okulo.core.errors import UsageError, suggest
from okulo.core.registry import built_in_methods, find_method, further_commands
from okulo.core.settings.base import Settings, flag
from okulo.core.settings.report import ReportSettings
from okulo.core.settings.run import EvalSettings
from okulo.core.settings.tuning import ClusterSettings, TuneSettings
from okulo.core.spec import Command, MethodSpec
from okulo.evaluation.request import all_options
from okulo.version import __version__

_COMMANDS = {
    "train": "train an agent; repeating the command resumes it",
    "tune": "train a population, whose worst members copy the best and try new settings",
    "resume": "go on with a run, or extend it",
    "eval": "score runs on fresh episodes, and make videos of them",
    "report": "compare runs on one page: curves, scores and their intervals",
    "export": "write a run's policy as ONNX",
    "list": "show the methods, envs or presets",
}
_NUMBER = re.compile(r"-(\.?\d.*|inf|nan)", re.IGNORECASE)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # A flag that was not given leaves no trace, so that the layers beneath it apply.
        super().__init__(allow_abbrev=False, argument_default=argparse.SUPPRESS, **options)
        self.separators: dict[str, str] = {}

    def joined(self, name: str, value: Any) -> Any:
        """A setting's several words as the one text that its type reads."""
        return self.separators[name].join(value) if name in self.separators else value

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def parse(argv: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """The command and its arguments."""
    if not argv or argv[0].startswith("-") or argv[0] == "help":
        _overview(argv)
    command = argv[0].lower()
    words = _tidy(argv[1:])
    if command not in (known := _descriptions()):
        hint = suggest(command, known, f"Choose from: {', '.join(known)}.")
        raise UsageError(f"Unknown command {argv[0]!r}. {hint}")
    parser = _Parser(prog=f"okulo {command}", description=known[command].capitalize() + ".")
    adders = {"train": _train, "tune": _train, "resume": _resume, "eval": _eval, "report": _report}
    adders |= {"export": _export, "list": _list}
    adders |= {x.name: functools.partial(_further, x) for x in further_commands()}
    adders[command](parser, words)
    namespace, unknown = parser.parse_known_args(words)
    arguments = {name: parser.joined(name, value) for name, value in vars(namespace).items()}
    if unknown and not unknown[0].startswith("--"):
        parser.error(f"unexpected argument {unknown[0]!r}")
    if unknown:
        name = unknown[0].partition("=")[0]
        key = name[2:].replace("-", "_")
        owners = owners_of(key)
        flags = re.findall(r"--[\w-]+", parser.format_help())
        hint = suggest(name, flags, f"See `{parser.prog} --help`.")
        hint = f"It belongs to {', '.join(owners)}." if owners and command in ("train", "tune") else hint
        raise UsageError(f"`{parser.prog}` has no setting {name}. {hint}")
    return command, arguments


def _descriptions() -> dict[str, str]:
    return _COMMANDS | {command.name: command.about for command in further_commands()}


def _tidy(words: Sequence[str]) -> list[str]:
    """Accept `--num_envs` for `--num-envs`, and let a flag take a value such as `-1e-3`."""
    tidy: list[str] = []
    for word in words:
        if word.startswith("--"):
            name, equals, value = word.partition("=")
            word = name.replace("_", "-").lower() + equals + value
        if _NUMBER.fullmatch(word) and tidy and re.fullmatch(r"--[\w-]+", tidy[-1]):
            word = f"{tidy.pop()}={word}"
        tidy.append(word)
    return tidy


def _overview(argv: Sequence[str]) -> NoReturn:
    parser = _Parser(
        prog="okulo",
        description="Reinforcement learning from pixels.",
        epilog="Try: okulo train ppo okulo/Catch-v0 --video catch.mp4",
    )
    parser.add_argument("--version", action="version", version=f"okulo {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, about in _descriptions().items():
        commands.add_parser(name, help=about)
    parser.parse_args([word for word in argv[:1] if word != "help"])
    parser.print_help()
    sys.exit(0)


def _train(parser: _Parser, words: Sequence[str]) -> None:
    method = built_in_methods().get(next((x.lower() for x in words if x.lower() in built_in_methods()), ""))
    if words and not words[0].startswith("-"):
        with contextlib.redirect_stdout(sys.stderr):  # whatever the user's module prints
            method = find_method(words[0])
    command = parser.prog
    name = (method.source or method.name) if method else ""
    parser.prog = f"{command} {name}".strip()
    parser.usage = f"{command} {name or 'METHOD'} ENV [--SETTING VALUE ...]".replace("%", "%%")
    parser.epilog = (
        f"`{command} METHOD ENV --help` shows every setting with the default that is tuned for that env. "
        "Counts may be written 1e6 or 100k, and schedules linear:START:END[:SPAN], "
        "or exponential, stepped or inverse:START:RATE:SPAN[:FLOOR]."
    )
    parser.add_argument("method", metavar="METHOD", help=f"{', '.join(built_in_methods())}; or module:NAME")
    footage = "" if method and method.acts else "; for a method that only watches, also a video or a folder"
    parser.add_argument("env", metavar="ENV", help=f"a Gymnasium id, or module:Id for your own{footage}")
    tunes = command.endswith("tune")
    about = f"the run's folder (default: runs/METHOD-ENV{'-SEARCH' * tunes}[-NAME]-sSEED)"
    parser.add_argument("--out", metavar="RUN", help=about)
    parser.add_argument("--preset", metavar="NAME", help="a group of settings from `okulo list presets`")
    parser.add_argument(
        "--config", metavar="FILE", help="a TOML file of settings, such as a run's config.toml"
    )
    _add_watching(parser, "the trained agent")
    _add_accepting(parser)
    defaults = _tuned_defaults(method, words) if method and {"-h", "--help"} & {*words} else {}
    added: set[str] = set()  # a method may share a setting with Atari, or a name with tuning
    if tunes:
        space = ", ".join(method.presets.space) if method else "the method's own"
        _add_settings(parser, TuneSettings, {"space": space})
        added |= TuneSettings.model_fields.keys()
    for group in groups_of(method):
        _add_settings(parser, group, defaults, added)
        added |= group.model_fields.keys()
    _add_settings(parser, ClusterSettings, {})


def _tuned_defaults(method: MethodSpec, words: Sequence[str]) -> dict[str, Any]:
    if not any(word.startswith("-") for word in words[:2]):
        with contextlib.suppress(UsageError):  # help is for those whose command is not right yet
            return plan(method, words[1], {}).config.values()
    return defaults_for(method, ())


def _resume(parser: _Parser, words: Sequence[str]) -> None:
    parser.add_argument("run", metavar="RUN", help="the run's folder")
    parser.add_argument("--steps", metavar="N", help="a new total, to extend the run")
    parser.add_argument("--device", help="another device than the run's")
    parser.add_argument("--threads", metavar="N", help="another thread count than the run's")
    parser.add_argument("--compile", metavar="on|off", help="another choice than the run's")
    parser.add_argument("--hang-seconds", metavar="N", help="another patience with env processes and workers")
    parser.add_argument("--env", help="the run's own module:Id, to allow importing that module")
    _add_method(parser)
    for method in built_in_methods().values():
        for name in method.settings.having("stops"):
            about = f"for {method.name}: {method.settings.model_fields[name].description}"
            parser.add_argument(flag(name), metavar="N", help=about)
    _add_accepting(parser)
    _add_settings(parser, ClusterSettings, {})


def _eval(parser: _Parser, words: Sequence[str]) -> None:
    parser.add_argument("run", metavar="RUN", nargs="+", help="runs' folders")
    parser.add_argument("--env", help="another env with the same observations and actions")
    parser.add_argument("--device", help="where the policy runs (default: cpu)")
    parser.add_argument("--json", action="store_true", dest="as_json", help="print one JSON object")
    _add_method(parser)
    _add_watching(parser, "the first run")
    _add_settings(parser, EvalSettings, {})
    for options in all_options():
        _add_settings(parser, options.settings, {})


def _report(parser: _Parser, words: Sequence[str]) -> None:
    parser.add_argument("run", metavar="RUN", nargs="+", help="runs' folders, or folders that hold runs")
    parser.add_argument("--out", metavar="FILE", help="an .html file (default, if alone: report.html)")
    parser.add_argument("--json", action="store_true", dest="as_json", help="print the numbers as JSON")
    parser.add_argument("--csv", metavar="FILE", help="write the numbers into a .csv file")
    parser.add_argument("--pdf", metavar="FOLDER", help="save each figure there as a PDF")
    _add_settings(parser, ReportSettings, {})


def _export(parser: _Parser, words: Sequence[str]) -> None:
    parser.add_argument("run", metavar="RUN", help="the run's folder")
    parser.add_argument("--out", metavar="FILE", required=True, help="an .onnx file")
    parser.add_argument("--checkpoint", metavar="best|last", help="which weights (default: best)")
    _add_method(parser)
    for group in dict.fromkeys(method.export_settings for method in built_in_methods().values()):
        _add_settings(parser, group, {})


def _further(command: Command, parser: _Parser, words: Sequence[str]) -> None:
    parser.usage = command.usage
    for name, keywords in command.arguments.items():
        parser.add_argument(name, **keywords)
    if command.settings:
        _add_settings(parser, command.settings, {})


def _list(parser: _Parser, words: Sequence[str]) -> None:
    parser.add_argument(
        "what", nargs="?", default="all", type=str.lower, choices=["methods", "envs", "presets", "all"]
    )


def _add_method(parser: _Parser) -> None:
    parser.add_argument("--method", help="the run's own module:NAME, to allow importing that module")


def _add_accepting(parser: _Parser) -> None:
    about = "go on although the env, the footage or pretrained weights have changed; the run records it"
    parser.add_argument("--accept-changes", action="store_true", help=about)


def _add_watching(parser: _Parser, whom: str) -> None:
    parser.add_argument("--video", metavar="FILE", help=f"record {whom} into an .mp4 or .gif")
    parser.add_argument("--render", action="store_true", help=f"show {whom} in a window")


def _add_settings(
    parser: _Parser, settings: type[Settings], defaults: dict[str, Any], skipped: Collection[str] = ()
) -> None:
    if not settings.model_fields:
        return
    group = parser.add_argument_group(settings.__doc__ or "The method")
    for name, field in settings.model_fields.items():
        if name in skipped or settings.traits(name).format_1 is not None:
            continue
        default = defaults.get(name, field.default)
        default = ",".join(map(str, default)) if isinstance(default, tuple | list) else default
        default = default.value if isinstance(default, enum.Enum) else default
        default = ("off", "on")[default] if isinstance(default, bool) else default
        default = "none" if default in ({}, "", None, PydanticUndefined) else default
        about = f"{field.description or ''} (default: {default})".strip().replace("%", "%%")
        if field.annotation is bool:
            group.add_argument(flag(name), nargs="?", const=True, metavar="on|off", help=about)
            group.add_argument(flag(f"no_{name}"), dest=name, action="store_false", help=argparse.SUPPRESS)
        elif set(typing.get_args(field.annotation)) == {"auto", "on", "off"}:
            group.add_argument(flag(name), nargs="?", const="on", metavar="auto|on|off", help=about)
            group.add_argument(flag(f"no_{name}"), dest=name, action="store_false", help=argparse.SUPPRESS)
        elif settings is TuneSettings and name == "space":
            group.add_argument(flag(name), metavar="FILE", help=about)
        elif typing.get_origin(field.annotation) in (tuple, list, dict):
            has_pairs = isinstance(field.default, dict)
            parser.separators[name] = " " if has_pairs else ","
            action = "extend" if has_pairs else "store"  # pairs add up
            group.add_argument(flag(name), nargs="+", action=action, metavar="X", help=about)
        else:
            group.add_argument(flag(name), metavar="N" if field.annotation is int else "X", help=about)
