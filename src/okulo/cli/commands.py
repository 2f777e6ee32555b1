"""What each command does. Each returns the text of its result."""

import itertools
import json
import shlex
import statistics
import textwrap
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import okulo
from okulo.core.registry import built_in_methods, further_commands
from okulo.core.spec import resolve
from okulo.core.text import table

if TYPE_CHECKING:
    from okulo import Evaluation, Run

_BOUND = " (a bound: episodes were cut)"


def train(**arguments: Any) -> str:
    return _describe_run(okulo.train(**arguments), arguments.get("video"))


def tune(**arguments: Any) -> str:
    return _describe_run(okulo.tune(**arguments), arguments.get("video"))


def sweep(vary: Sequence[list[str]] = (), **arguments: Any) -> str:
    varied: dict[str, list[str]] = {}
    for first, *values in vary:
        name, _, joined = first.partition("=")
        varied.setdefault(name, []).extend([*joined.split(","), *values] if joined else values)
    runs = okulo.sweep(**arguments, vary=varied)
    rows = [(x.path.name, f"{x.steps:,}", "" if x.score is None else _score(x, "score")) for x in runs]
    compare = f"To compare them: okulo report {shlex.quote(arguments['out'])}"
    return f"{table([('run', 'steps', 'last score'), *rows])}\n{compare}"


def resume(**arguments: Any) -> str:
    return _describe_run(okulo.resume(**arguments), None)


def evaluate(as_json: bool = False, **arguments: Any) -> str:
    result = okulo.evaluate(**arguments)
    if as_json:
        return json.dumps(result.as_dict())
    lines = [
        _describe_evaluation(list(parts)) for _, parts in itertools.groupby(result.parts or [result], _play)
    ]
    variants = [part for part in result.parts if "variant" in (part.about or {})]
    if result.mixes_envs:
        lines += [
            "The runs play different envs, so their raw scores have no common mean.",
            *_measures(result),
        ]
    elif len(result.parts) - len(variants) > 1:
        levels = (result.parts[0].about or {}).get("levels")
        which = f", on {levels} levels" if levels else ", without the variants" * bool(variants)
        lines.append(f"All{which}: {_scores(result)}")
    if median := result.median_seed:
        figures = f"mean {median['mean']:.4g} ± {median['std']:.3g}{_BOUND * bool(result.cut)}"
        lines.append(f"Median seed {median['seed']}: {figures}")
    return "\n".join([*lines, *_video_line(arguments.get("video"))])


def report(run: list[str], as_json: bool = False, **arguments: Any) -> str:
    outputs = [name for name in ("out", "csv", "pdf", "figure", "latex") if name in arguments]
    if not (as_json or outputs):
        outputs = ["out"]
        arguments["out"] = "report.html"
    if outputs == ["figure"] and "episodes" in arguments and not as_json:
        raise okulo.UsageError("--episodes changes only final scores, and --figure shows none. Add --latex.")
    numbers = okulo.report(run, **arguments)
    if as_json:
        return json.dumps(numbers)
    files = ", ".join(arguments[name] for name in outputs)
    count = sum(len(group["runs"]) for group in numbers["groups"])
    caption = f"\nCaption: {numbers['caption']}" if "caption" in numbers else ""
    return f"Reported on {count} run{'s' * (count > 1)}: {files}{caption}"


def export(run: str, out: str, **arguments: Any) -> str:
    inputs, outputs = okulo.export(run, out, **arguments)
    return f"Wrote the policy, from {', '.join(inputs)} to {', '.join(outputs)}: {out}"


def list_(what: str) -> str:
    sections = {"methods": _methods, "envs": _envs, "presets": _presets}
    if what != "all":
        return sections[what]()
    return "\n\n".join(
        f"{name.capitalize()}\n{textwrap.indent(make(), '  ')}" for name, make in sections.items()
    )


_COMMANDS: dict[str, Callable[..., str]] = {
    "train": train,
    "tune": tune,
    "sweep": sweep,
    "resume": resume,
    "eval": evaluate,
    "report": report,
    "export": export,
    "list": list_,
}


def carry_out(command: str, arguments: dict[str, Any]) -> str:
    further = {x.name: x.run for x in further_commands()}
    return resolve(_COMMANDS.get(command) or further[command])(**arguments)


def _describe_run(run: "Run", video: str | None) -> str:
    from okulo.launch.distributed import is_follower

    if is_follower():
        return ""
    lines = [f"Trained {run.method} on {run.env} for {run.steps:,} steps: {run.path}"]
    if run.member is not None:
        settings = ", ".join(
            f"{name} {x:.3g}" if type(x) is float else f"{name} {x}" for name, x in run.tuned.items()
        )
        lines.append(f"Member {run.member} is the best by its training episodes. It ended with {settings}.")
        lines.append(
            f"To train again with its schedule, give okulo train --config {run.path / 'schedule.toml'}"
        )
    if run.score is not None and run.copies:
        rows = [
            (str(x.seed), _score(x, "score"), _score(x, "best_score"), f"{x.best_step:,}") for x in run.copies
        ]
        spreads = [
            _spread([getattr(copy, name) for copy in run.copies]) + _BOUND * (name in run.cut)
            for name in ("score", "best_score")
        ]
        lines.append(table([("seed", "last score", "best score", "at step"), *rows, ("mean", *spreads, "")]))
    elif run.score is not None:
        name = "score" if run.criterion == "mean" else run.criterion.replace("_", " ")
        last = _score(run, "score")
        best = _score(run, "best_score")
        lines.append(f"Last {name} {last}; best {best}, at step {run.best_step:,}.")
    return "\n".join([*lines, *_video_line(video)])


def _score(run: "Run", name: str) -> str:
    return f"{getattr(run, name):.4g}{_BOUND * (name in run.cut)}"


def _spread(values: list[float]) -> str:
    return f"{statistics.fmean(values):.4g} ± {statistics.stdev(values):.3g}"


def _play(result: "Evaluation") -> object:
    """What the evaluations on a run's two sets of levels have in common, and no others."""
    about = result.about or {}
    return (
        {name: x for name, x in about.items() if name not in ("levels", "variant")}
        if "levels" in about
        else id(result)
    )


def _describe_evaluation(results: Sequence["Evaluation"]) -> str:
    about = results[0].about or {}
    place = about.get("labels") or about["env"]
    protocol = f"; {about['protocol']}" if "protocol" in about else ""
    protocol += f"; temperature {about['temperature']:g}" if about.get("temperature") else ""
    protocol += f"; agent: {about['agent']}" if "agent" in about else ""
    protocol += f"; tasks: {about['tasks']}" if "tasks" in about else ""
    if about.get("held_out") is False and "training tasks" not in protocol:
        protocol += " (may be training tasks)"
    return (
        f"{about['run']}: {_side_by_side(results) if 'levels' in about else _scores(results[0])}\n"
        f"  {about['checkpoint']} checkpoint (step {about['step']:,}) on {place}, "
        f"seed {about['seed']}{protocol}"
    )


def _side_by_side(results: Sequence["Evaluation"]) -> str:
    rows = [("levels", *((x.about or {})["levels"] for x in results))]
    for name in ("mean", "std", "median", *results[0].measures):
        rows.append((name.replace("_", " "), *(f"{getattr(x, name):.4g}" for x in results)))
    if any(x.cut for x in results):
        rows.append(("cut, so a bound", *(str(x.cut) for x in results)))
    return f"{results[0].episodes} episodes of each\n{textwrap.indent(table(rows), '  ')}"


def _scores(result: "Evaluation") -> str:
    spread = f"mean {result.mean:.4g} ± {result.std:.3g}, median {result.median:.4g}"
    unit = "frames" if "labels" in ((result.parts or [result])[0].about or {}) else "episodes"
    bound = f"; a bound, since {result.cut} were cut" * bool(result.cut)
    return "\n".join([f"{spread}, over {result.episodes} {unit}{bound}", *_measures(result)])


def _measures(result: "Evaluation") -> list[str]:
    groups: dict[str, list[str]] = {}
    for name, value in result.measures.items():
        group, _, own = name.replace("_", " ").rpartition("/")
        groups.setdefault(group, []).append(f"{name.rpartition('/')[2] if group else own} {value:.3g}")
    return [f"  {group}{': ' * bool(group)}{', '.join(figures)}" for group, figures in groups.items()]


def _video_line(video: str | None) -> list[str]:
    return [f"Video: {video}"] if video else []


def _methods() -> str:
    return table(
        [(x.name, x.about, f"{', '.join(x.actions[:3])} actions") for x in built_in_methods().values()]
    )


def _envs() -> str:
    from okulo.envs.atari import is_atari
    from okulo.envs.registry import all_envs
    from okulo.envs.suites import SUITES, is_installed

    groups: dict[str, list[str]] = {"Built in": [], "Gymnasium (some need its extras)": [], "Atari": []}
    groups["Procgen (needs EnvPool)"] = []
    built_in, others, atari, procgen = groups.values()
    for spec in all_envs().values():
        if spec.namespace == "okulo":
            built_in.append(spec.id)
        elif spec.namespace == "procgen":
            procgen.append(spec.id)
        elif spec.namespace == "ALE":
            atari.append(spec.id)
        elif isinstance(spec.entry_point, str) and not is_atari(spec):  # the rest are retired
            others.append(spec.id)
    wrap = textwrap.TextWrapper(100, "  ", "  ", break_on_hyphens=False)
    listed = [f"{title}:\n{wrap.fill(' '.join(ids))}" for title, ids in groups.items()]
    listed += [
        f"{x.name}: {x.example} and so on" + f" (pip install {x.requirements})" * (not is_installed(x))
        for x in SUITES
    ]
    return "\n".join(
        [*listed, "Atari without sticky actions: PongNoFrameskip-v4 and so on.", "Your own: module:Id"]
    )


def _presets() -> str:
    return table(
        [
            (x.name, name, own.get("about", ""))
            for x in built_in_methods().values()
            for name, own in x.presets.presets.items()
        ]
    )
