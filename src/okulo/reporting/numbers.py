"""The numbers of each group, as plain data: its runs, its final score and its curves."""

import re
import statistics
from typing import Any

import numpy as np

from okulo.core.errors import OkuloError, warn
from okulo.core.settings.report import ReportSettings
from okulo.core.settings.run import ENDLESS_STEPS
from okulo.core.spec import HELD_OUT
from okulo.envs.atari import USUAL_FRAMES
from okulo.evaluation import saved
from okulo.reporting import estimates
from okulo.reporting.groups import Group
from okulo.reporting.metric import Metric
from okulo.reporting.published import standard_for
from okulo.reporting.records import TRAINING, Record
from okulo.reporting.suites import MARKS
from okulo.storage import folder

MOST_POINTS = 200
_LAST_SHARE = 0.1  # of a run without evaluations, whose training scores stand in for them


def of_group(group: Group, settings: ReportSettings, metric: Metric) -> dict[str, Any]:
    episodes = settings.episodes
    leader = max(group.records, key=lambda record: record.steps)
    names = metric.columns(leader)
    figure = names[0]
    standard = standard_for(leader.config) if figure in (leader.figure, TRAINING) else None
    lower_is_better = _is_lower_better(leader, figure, settings)
    worst = max if lower_is_better else min
    runs = [_of_run(record, figure, episodes) for record in group.records]
    seen = [x for record in group.records for x in record.curves.get(figure, {}).values()]
    seen += [run["score"] for run in runs if run["score"] is not None]
    for run in runs:
        if run["diverged"] and run["score"] is None and seen:
            run["score"] = worst(seen)
    # A seed that is halfway would drag the finished ones down. One that diverged is a result, and counts.
    scored = [run for run in runs if run["score"] is not None]
    has_finished = any(run["finished"] for run in scored)
    counted = [run for run in scored if run["finished"] or run["diverged"] or not has_finished]
    scores = [run["score"] for run in counted]
    curves = {name: _curve(group.records, name, lower_is_better) for name in names}
    return {
        "env": group.env,
        "label": group.label,
        "method": leader.config.method.name,
        "settings": group.settings,
        "terms": group.terms,
        "figure": f"fresh/{leader.criterion}" if episodes else figure,
        "criterion": leader.criterion,
        "lower_is_better": lower_is_better,
        "runs": runs,
        "scores": scores,
        "finished": bool(counted) and all(run["finished"] or run["diverged"] for run in counted),
        **{mark: any(run[mark] for run in counted) for mark in MARKS},
        "score": estimates.estimate(estimates.mean, [np.array(scores)]) if scores else None,
        "span": _span(group.records, figure),
        "standard": standard and standard._asdict() | {"bounds": list(standard.bounds)},
        "curves": {name: curve for name, curve in curves.items() if curve},
    }


def _is_lower_better(record: Record, figure: str, settings: ReportSettings) -> bool:
    if settings.best != "auto":
        return settings.best == "lowest"
    if figure == record.figure:
        return record.config.method.criterion_is_loss
    return "loss" in re.split("[/_]", figure)


def _span(records: list[Record], figure: str) -> list[float] | None:
    """The lowest and the highest value at any time."""
    seen = [x for record in records for x in record.curves.get(figure, {}).values()]
    for record in records:
        run = record.config.run
        # A run that skipped its first evaluations shows only in training where it began.
        if run.eval_share and figure == "eval/mean" and not (run.eval_env or run.eval_env_kwargs):
            first = min(record.curves.get(figure, ()), default=0)
            seen += [x for step, x in record.curves.get(TRAINING, {}).items() if step < first]
    return [min(seen), max(seen)] if seen else None


def _of_run(record: Record, figure: str, episodes: int) -> dict[str, Any]:
    config = record.config
    run = {"path": str(record.path), "seed": config.run.seed, "steps": record.steps, "score": None}
    run |= {
        "finished": record.is_finished,
        "diverged": record.has_diverged,
        "cut": False,
        "on_training_tasks": False,
    }
    return run | (_fresh_score(record, episodes) if episodes else _logged_score(record, figure))


def _logged_score(record: Record, figure: str) -> dict[str, Any]:
    """The last evaluation and not the best, which was picked as a maximum."""
    if not (curve := record.curves.get(figure)):
        return {}
    since = max(curve) * (1 - _LAST_SHARE * (not figure.startswith("eval/")))
    return {
        "score": statistics.fmean(value for step, value in curve.items() if step >= since),
        "cut": max(curve) in _cut_steps(record, figure),
        "on_training_tasks": record.config.method.holds_out_tasks(record.config.agent)
        and f"/{HELD_OUT}/" not in figure,
    }


def _cut_steps(record: Record, figure: str) -> set[int]:
    """The steps whose evaluations cut an episode."""
    heading = figure.rpartition("/")[0]
    config = record.config
    steps = set(record.curves.get(f"{heading}/cut", ()))
    if config.run.first_format == 1:  # it kept no count, so the mean and the number of episodes must tell
        limit = config.run.eval_max_steps or ENDLESS_STEPS
        lengths = record.curves.get(f"{heading}/mean_length", {})
        is_short = config.atari and limit * config.atari.frame_skip > USUAL_FRAMES
        steps |= {
            x for x, mean in lengths.items() if mean * config.run.eval_episodes >= limit and not is_short
        }
    return steps


def _fresh_score(record: Record, episodes: int) -> dict[str, Any]:
    if folder.saved_step(record.agent) is None:
        return {}
    try:
        result = saved.evaluate(record.agent, episodes, checkpoint="last")
    except OkuloError as error:
        warn(f"The report has no fresh score of {record.path}. {error}")
        return {}
    on_training_tasks = (result.about or {}).get("held_out") is False
    score = float(getattr(result, record.criterion))
    return {"score": score, "cut": result.cut > 0, "on_training_tasks": on_training_tasks}


def _curve(records: list[Record], figure: str, lower_is_better: bool) -> dict[str, Any] | None:
    """From where all seeds have a value, and as far as the unfinished have come. A long one is averaged down.

    Each seed is a straight line between its own points, so seeds need not be measured at the same steps.
    One that has ended stays at its last value. One that diverged without any stays at the worst of its group.
    """
    seeds = {x.config.run.seed: sorted(x.curves[figure].items()) for x in records if figure in x.curves}
    if not seeds:
        return None
    seen = [value for curve in seeds.values() for _, value in curve]
    worst = max(seen) if lower_is_better else min(seen)
    seeds |= {x.config.run.seed: [(0, worst)] for x in records if x.has_diverged and figure not in x.curves}
    start = max(curve[0][0] for curve in seeds.values())
    going = [x for x in records if figure in x.curves and not (x.is_finished or x.has_diverged)]
    ends = {x.config.run.seed: max(x.curves[figure]) for x in going}
    # To keep a seed that has not reached the others' first values would move those back in time.
    seeds = {seed: curve for seed, curve in seeds.items() if ends.get(seed, start) >= start}
    points = [np.array(curve).T for curve in seeds.values()]
    end = min((x for x in ends.values() if x >= start), default=max(steps[-1] for steps, _ in points))
    grid = np.unique(np.concatenate([steps for steps, _ in points]).clip(start, end))
    table = np.array([grid, *(np.interp(grid, *own) for own in points)])
    if len(grid) > MOST_POINTS:
        table = np.stack([piece.mean(1) for piece in np.array_split(table, MOST_POINTS, axis=1)], axis=1)
    each = {str(seed): row for seed, row in zip(seeds, table[1:].tolist(), strict=True)}
    return {
        "steps": table[0].tolist(),
        **estimates.estimate(estimates.mean_curve, [table[1:]]),
        "seeds": each,
        "measured": [len(curve) for curve in seeds.values()],
        "held": any(
            x.steps < min(end, x.config.run.steps) for x in records if x.is_finished or x.has_diverged
        ),
        "cut": any(_cut_steps(record, figure) for record in records),
    }
