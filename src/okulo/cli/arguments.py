"""The command line: each command and its arguments."""

import functools
import re
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from okulo.cli.flags import Parser
from okulo.cli.training_flags import add_accepting, add_sweep, add_train
from okulo.config import foreign_names
from okulo.config.run_config import owners_of
from okulo.core.errors import UsageError, suggest
from okulo.core.registry import built_in_methods, further_commands
from okulo.core.settings.base import flag
from okulo.core.settings.report import FigureSettings, ReportSettings
from okulo.core.settings.run import EnvSettings, EvalSettings, RunSettings
from okulo.core.settings.tuning import ClusterSettings
from okulo.core.settings.values import name_of
from okulo.core.spec import Command
from okulo.evaluation.request import all_options
from okulo.version import __version__

_COMMANDS = {
    "train": "train an agent; repeating the command resumes it",
    "tune": "train a population, whose worst members copy the best and try new settings",
    "sweep": "train every combination of methods, envs, seeds and values of a setting",
    "resume": "go on with a run, or extend it",
    "eval": "score runs on fresh episodes, and make videos of them",
    "report": "compare runs on one page: curves, scores and their intervals",
    "export": "write a run's policy as ONNX",
    "list": "show the methods, envs or presets",
}
_NUMBER = re.compile(r"-(\.?\d.*|inf|nan)", re.IGNORECASE)


def parse(argv: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """The command and its arguments."""
    if not argv or argv[0].startswith("-") or argv[0] == "help":
        _overview(argv)
    command = argv[0].lower()
    words = _tidy(argv[1:])
    if command not in (known := _descriptions()):
        hint = suggest(command, known, f"Choose from: {', '.join(known)}.")
        raise UsageError(f"Unknown command {argv[0]!r}. {hint}")
    parser = Parser(prog=f"okulo {command}", description=known[command].capitalize() + ".")
    adders = {"train": add_train, "tune": add_train, "sweep": add_sweep, "resume": _resume, "eval": _eval}
    adders |= {"report": _report, "export": _export, "list": _list}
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
        flags = [x for x in parser._option_string_actions if not x.startswith("--no-")]
        hint = suggest(name, flags, f"See `{parser.prog} --help`.")
        hint = (
            f"It belongs to {', '.join(owners)}."
            if owners and command in ("train", "tune", "sweep")
            else hint
        )
        hint = foreign_names.pointer(key, [name_of(x) for x in flags], flag) or hint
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
    parser = Parser(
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


def _resume(parser: Parser, words: Sequence[str]) -> None:
    parser.add_argument("run", metavar="RUN", help="the run's folder")
    parser.add_argument("--steps", metavar="N", help="a new total, to extend the run")
    parser.add_argument("--max-seconds", metavar="X", help="for a population: a new total, or 0 for no limit")
    parser.add_argument("--device", help="another device than the run's")
    parser.add_argument("--threads", metavar="N", help="another thread count than the run's")
    parser.add_argument("--compile", metavar="on|off", help="another choice than the run's")
    parser.add_argument("--hang-seconds", metavar="N", help="another patience with env processes and workers")
    parser.add_argument("--env", help="the run's own module:Id, to allow importing that module")
    parser.add_argument("--eval-env", metavar="ENV", help="the run's own, likewise")
    _add_method(parser)
    for group in (RunSettings, EnvSettings):
        for name in ("wrapper", "target_score", "keep_checkpoints", "logger", "log_info"):
            if name in group.model_fields:
                parser.add_setting(parser, group, name, {name: "the run's"})
    for method in built_in_methods().values():
        for name in method.settings.having("stops"):
            about = f"for {method.name}: {method.settings.model_fields[name].description}"
            parser.add_argument(flag(name), metavar="N", help=about)
    add_accepting(parser)
    parser.add_settings(ClusterSettings)


def _eval(parser: Parser, words: Sequence[str]) -> None:
    parser.add_argument("run", metavar="RUN", nargs="+", help="runs' folders")
    parser.add_argument("--env", help="another env with the same observations and actions")
    parser.add_argument("--device", help="where the policy runs (default: cpu)")
    parser.add_argument("--json", action="store_true", dest="as_json", help="print one JSON object")
    _add_method(parser)
    parser.add_argument("--video", metavar="FILE", help="record the first run into an .mp4 or .gif")
    parser.add_argument("--render", action="store_true", help="show the first run in a window")
    parser.add_settings(EvalSettings)
    for options in all_options():
        parser.add_settings(options.settings)


def _report(parser: Parser, words: Sequence[str]) -> None:
    parser.add_argument("run", metavar="RUN", nargs="+", help="runs' folders, or folders that hold runs")
    parser.add_argument("--out", metavar="FILE", help="an .html file (default, if alone: report.html)")
    parser.add_argument("--json", action="store_true", dest="as_json", help="print the numbers as JSON")
    parser.add_argument("--csv", metavar="FILE", help="write the numbers into a .csv file")
    parser.add_argument("--pdf", metavar="FOLDER", help="save each figure of the page there as a PDF")
    about = "draw one figure with a panel for each env, into a .pdf, .png or .svg file"
    parser.add_argument("--figure", metavar="FILE", help=about)
    parser.add_argument("--latex", metavar="FILE", help="write a table of the final scores into a .tex file")
    about = "new names for groups and envs, such as 'ppo lr=0.001=PPO'"
    parser.add_argument("--labels", metavar="OLD=NEW", nargs="+", action="extend", help=about)
    parser.add_settings(ReportSettings)
    parser.add_settings(FigureSettings)


def _export(parser: Parser, words: Sequence[str]) -> None:
    parser.add_argument("run", metavar="RUN", help="the run's folder")
    parser.add_argument("--out", metavar="FILE", required=True, help="an .onnx file")
    parser.add_argument("--checkpoint", metavar="best|last|STEP", help="which weights (default: best)")
    _add_method(parser)
    for group in dict.fromkeys(method.export_settings for method in built_in_methods().values()):
        parser.add_settings(group)


def _further(command: Command, parser: Parser, words: Sequence[str]) -> None:
    parser.usage = command.usage
    for name, keywords in command.arguments.items():
        parser.add_argument(name, **keywords)
    if command.settings:
        parser.add_settings(command.settings)


def _list(parser: Parser, words: Sequence[str]) -> None:
    parser.add_argument(
        "what", nargs="?", default="all", type=str.lower, choices=["methods", "envs", "presets", "all"]
    )


def _add_method(parser: Parser) -> None:
    parser.add_argument("--method", help="the run's own module:NAME, to allow importing that module")
