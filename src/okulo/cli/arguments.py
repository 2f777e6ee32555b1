"""The command line, with a flag for every setting.

Values stay text here. The settings' own types read them, as they read a config file's or Python's.
"""

import argparse
import contextlib
import re
import sys
import typing
from collections.abc import Collection, Sequence
from typing import Any, NoReturn

from okulo.config import presets
from okulo.config.job import plan
from okulo.config.run_config import groups_of, owners_of
from okulo.core.errors import UsageError, suggest
from okulo.core.registry import METHODS, MethodSpec, find_method
from okulo.core.settings.base import Settings, flag
from okulo.core.settings.run import EvalSettings, ReportSettings, ShowSettings
from okulo.core.settings.tuning import ClusterSettings
from okulo.methods.simple.settings import DreamEvalSettings, DreamSettings
from okulo.version import __version__

_COMMANDS = {
    "train": "train an agent; repeating the command resumes it",
    "tune": "train a population, whose worst members copy the best and try new settings",
    "resume": "go on with a run, or extend it",
    "eval": "score runs on fresh episodes, and film them",
    "report": "compare runs on one page: curves, scores and their intervals",
    "export": "write a run's policy as ONNX",
    "ltl": "show a formula's automaton, and follow it along a trace",
    "keypoints": "draw or list the keypoints that runs find",
    "dream": "film what a world model foretells, beside what happened",
    "list": "show the methods, envs or presets",
}
_NUMBER = re.compile(r"-(\.?\d.*|inf|nan)", re.IGNORECASE)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # A flag that was not given leaves no trace, so that the layers beneath it apply.
        super().__init__(allow_abbrev=False, argument_default=argparse.SUPPRESS, **options)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def parse(argv: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """The command and its arguments."""
    if not argv or argv[0].startswith("-") or argv[0] == "help":
        _overview(argv)
    command, words = argv[0].lower(), _tidy(argv[1:])
    if command not in _COMMANDS:
        hint = suggest(command, _COMMANDS, f"Choose from: {', '.join(_COMMANDS)}.")
        raise UsageError(f"Unknown command {argv[0]!r}. {hint}")
    parser = _Parser(prog=f"okulo {command}", description=_COMMANDS[command].capitalize() + ".")
    adders = {"train": _train, "resume": _resume, "eval": _eval, "ltl": _ltl, "keypoints": _keypoints}
    adders |= {"tune": _train, "report": _report, "export": _export, "dream": _dream, "list": _list}
    adders[command](parser, words)
    namespace, unknown = parser.parse_known_args(words)
    arguments = {name: _joined(name, value) for name, value in vars(namespace).items()}
    if unknown and not unknown[0].startswith("--"):
        parser.error(f"unexpected argument {unknown[0]!r}")
    if unknown:
        name = unknown[0].partition("=")[0]
        key = name[2:].replace("-", "_")
        owners = owners_of(key)
        known = re.findall(r"--[\w-]+", parser.format_help())
        hint = suggest(name, known, f"See `{parser.prog} --help`.")
        hint = f"It belongs to {', '.join(owners)}." if owners and command in ("train", "tune") else hint
        raise UsageError(f"`{parser.prog}` has no setting {name}. {hint}")
    return command, arguments


def _joined(name: str, value: Any) -> Any:
    """A setting's several words as the one text that its type reads."""
    if not isinstance(value, list) or name == "run":
        return value
    return (" " if name in ("env_kwargs", "formula") else ",").join(value)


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
    for name, about in _COMMANDS.items():
        commands.add_parser(name, help=about)
    parser.parse_args([word for word in argv[:1] if word != "help"])
    parser.print_help()
    sys.exit(0)


def _train(parser: _Parser, words: Sequence[str]) -> None:
    method: MethodSpec | None = next(
        (METHODS[word.lower()] for word in words if word.lower() in METHODS), None
    )
    if words and not words[0].startswith("-"):
        method = find_method(words[0])
    command = parser.prog
    parser.prog += f" {method.name}" if method else ""
    parser.usage = f"{command} {method.name if method else 'METHOD'} ENV [--SETTING VALUE ...]"
    parser.epilog = (
        f"`{command} METHOD ENV --help` shows every setting with the default that is tuned for that env. "
        "Counts may be written 1e6 or 100k, and schedules linear:START:END[:SPAN], "
        "or exponential, stepped or inverse:START:RATE:SPAN[:FLOOR]."
    )
    parser.add_argument("method", metavar="METHOD", help=", ".join(METHODS))
    footage = "" if method and method.plays else "; for keypoints also a video, or a folder of pictures"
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
    defaults["space"] = ", ".join(presets.space(method.name)) if method else "the method's own"
    added: set[str] = set()  # a method may share a setting with Atari
    for group in groups_of(method, tunes):
        _add_settings(parser, group, defaults, added)
        added |= group.model_fields.keys()
    _add_settings(parser, ClusterSettings, {})


def _tuned_defaults(method: MethodSpec, words: Sequence[str]) -> dict[str, Any]:
    if words[0].lower() == method.name and not words[1].startswith("-"):
        with contextlib.suppress(UsageError):  # help is for those whose command is not right yet
            return plan(method.name, words[1], {}).config.values()
    return presets.tuned(method.name, ())


def _resume(parser: _Parser, words: Sequence[str]) -> None:
    parser.add_argument("run", metavar="RUN", help="the run's folder")
    parser.add_argument("--steps", metavar="N", help="a new total, to extend the run")
    parser.add_argument("--device", help="another device than the run's")
    parser.add_argument("--threads", metavar="N", help="another thread count than the run's")
    parser.add_argument("--compile", metavar="on|off", help="another choice than the run's")
    parser.add_argument("--hang-seconds", metavar="N", help="another patience with env processes and workers")
    parser.add_argument("--env", help="the run's own module:Id, to allow importing that module")
    parser.add_argument("--stop-after", metavar="N", help="for simple, another round to stop after; 0: none")
    _add_accepting(parser)
    _add_settings(parser, ClusterSettings, {})


def _eval(parser: _Parser, words: Sequence[str]) -> None:
    parser.add_argument("run", metavar="RUN", nargs="+", help="runs' folders")
    parser.add_argument("--env", help="another env with the same observations and actions")
    parser.add_argument("--device", help="where the policy runs (default: cpu)")
    parser.add_argument("--json", action="store_true", dest="as_json", help="print one JSON object")
    parser.add_argument("--labels", metavar="FILE", help="score keypoints on an .npz of frames and centres")
    _add_watching(parser, "the first run")
    _add_settings(parser, EvalSettings, {})
    _add_settings(parser, DreamEvalSettings, {})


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
    parser.add_argument("--task", metavar="FORMULA", help="for a run of ltl, the instruction to build in")


def _ltl(parser: _Parser, words: Sequence[str]) -> None:
    parser.add_argument("formula", metavar="FORMULA", nargs="+", help='such as "F(gem & F door)"')
    parser.add_argument("--trace", nargs="+", metavar="a,_,b", help="each step's proposition, or _ for none")
    parser.add_argument("--json", action="store_true", dest="as_json", help="print one JSON object")


def _keypoints(parser: _Parser, words: Sequence[str]) -> None:
    parser.usage = "okulo keypoints RUN [RUN ...] [INPUT] --out FILE"
    about = (
        "runs to show side by side; then a picture, a video or a folder of them, or nothing for fresh play"
    )
    parser.add_argument("run", metavar="RUN", nargs="+", help=about)
    parser.add_argument("--out", metavar="FILE", required=True, help="a .png, .gif, .mp4 or .csv file")
    parser.add_argument("--env", help="another env to play in than the first run's")
    parser.add_argument("--device", help="where the vision runs (default: cpu)")
    _add_settings(parser, ShowSettings, {})


def _dream(parser: _Parser, words: Sequence[str]) -> None:
    parser.add_argument("run", metavar="RUN", help="a run of simple")
    parser.add_argument("--video", metavar="FILE", required=True, help="an .mp4 or .gif file")
    parser.add_argument("--env", help="another env than the run's, for --fresh-steps")
    parser.add_argument("--device", help="where the model runs (default: cpu)")
    _add_settings(parser, DreamSettings, {})


def _list(parser: _Parser, words: Sequence[str]) -> None:
    parser.add_argument(
        "what", nargs="?", default="all", type=str.lower, choices=["methods", "envs", "presets", "all"]
    )


def _add_accepting(parser: _Parser) -> None:
    about = "go on although the env, the footage or borrowed weights have changed; the run records it"
    parser.add_argument("--accept-changes", action="store_true", help=about)


def _add_watching(parser: _Parser, whom: str) -> None:
    parser.add_argument("--video", metavar="FILE", help=f"film {whom} into an .mp4 or .gif")
    parser.add_argument("--render", action="store_true", help=f"show {whom} in a window")


def _add_settings(
    parser: _Parser, settings: type[Settings], defaults: dict[str, Any], skipped: Collection[str] = ()
) -> None:
    group = parser.add_argument_group(settings.__doc__)
    for name, field in settings.model_fields.items():
        if name in skipped or settings.traits(name).format_1 is not None:
            continue
        default = defaults.get(name, field.default)
        default = ",".join(map(str, default)) if isinstance(default, tuple | list) else default
        default = ("off", "on")[default] if isinstance(default, bool) else default
        about = f"{field.description} (default: {'none' if default in ({}, '') else default})".replace(
            "%", "%%"
        )
        if field.annotation is bool:
            group.add_argument(flag(name), nargs="?", const=True, metavar="on|off", help=about)
            group.add_argument(flag(f"no_{name}"), dest=name, action="store_false", help=argparse.SUPPRESS)
        elif set(typing.get_args(field.annotation)) == {"auto", "on", "off"}:
            group.add_argument(flag(name), nargs="?", const="on", metavar="auto|on|off", help=about)
            group.add_argument(flag(f"no_{name}"), dest=name, action="store_false", help=argparse.SUPPRESS)
        elif name == "space":
            group.add_argument(flag(name), metavar="FILE", help=about)
        elif typing.get_origin(field.annotation) in (tuple, dict):
            action = "store" if isinstance(field.default, tuple) else "extend"  # pairs add up
            group.add_argument(flag(name), nargs="+", action=action, metavar="X", help=about)
        else:
            group.add_argument(flag(name), metavar="N" if field.annotation is int else "X", help=about)
