"""The numbers of each group, as plain data: its runs, its final score and its curves."""

import statistics
from typing import Any

import numpy as np

from okulo.errors import OkuloError, warn
from okulo.reporting import estimates
from okulo.reporting.groups import Group
from okulo.reporting.published import standard_for
from okulo.reporting.records import TRAINING, Record
from okulo.run import saved

MOST_POINTS = 200
_LAST_SHARE = 0.1  # of a run without evaluations, whose training scores stand in for them


def of_group(group: Group, episodes: int) -> dict[str, Any]:
    leader = max(group.records, key=lambda record: record.steps)
    figure, standard = leader.figure, standard_for(leader.config)
    runs: list[dict[str, Any]] = [
        {
            "path": str(record.path),
            "seed": record.config.run.seed,
            "steps": record.steps,
            "finished": record.is_finished,
            "score": _fresh_score(record, episodes) if episodes else _logged_score(record, figure),
        }
        for record in group.records
    ]
    # A seed that is halfway would drag the finished ones down.
    scored = [run for run in runs if run["score"] is not None]
    counted = [run for run in scored if run["finished"]] or scored
    scores = [run["score"] for run in counted]
    curves = {name: _curve(group.records, name) for name in dict.fromkeys((figure, TRAINING))}
    return {
        "env": group.env,
        "label": group.label,
        "method": leader.config.method.name,
        "settings": group.settings,
        "figure": f"fresh/{leader.criterion}" if episodes else figure,
        "criterion": leader.criterion,
        "runs": runs,
        "scores": scores,
        "finished": bool(counted) and counted[0]["finished"],
        "score": estimates.estimate(estimates.mean, [np.array(scores)]) if scores else None,
        "standard": standard and standard._asdict() | {"bounds": list(standard.bounds)},
        "curves": {name: curve for name, curve in curves.items() if curve},
    }


def _logged_score(record: Record, figure: str) -> float | None:
    """The last evaluation and not the best, which was picked as a maximum."""
    if not (curve := record.curves.get(figure)):
        return None
    limit = record.config.run.eval_max_steps
    if record.curves.get("eval/mean_length", {}).get(max(curve)) == limit:
        warn(f"Scores on {record.config.env} may be of episodes that were cut at {limit:,} steps.")
    since = max(curve) * (1 - _LAST_SHARE * (figure == TRAINING))
    return statistics.fmean(value for step, value in curve.items() if step >= since)


def _fresh_score(record: Record, episodes: int) -> float | None:
    if not any((record.agent / "checkpoints").glob("*-step-*")):
        return None
    try:
        result = saved.evaluate(record.agent, episodes, checkpoint="last")
    except OkuloError as error:
        warn(f"The report has no fresh score of {record.path}. {error}")
        return None
    return float(getattr(result, record.criterion))


def _curve(records: list[Record], figure: str) -> dict[str, Any] | None:
    """Over the steps that all seeds have reached. A long one is averaged down to `MOST_POINTS`."""
    seeds = {x.config.run.seed: sorted(x.curves[figure].items()) for x in records if figure in x.curves}
    if not seeds:
        return None
    points = [np.array(curve).T for curve in seeds.values()]
    end = min(steps[-1] for steps, _ in points)
    start = min(end, max(steps[0] for steps, _ in points))
    grid = np.unique(np.concatenate([steps for steps, _ in points]).clip(start, end))
    table = np.array([grid, *(np.interp(grid, *own) for own in points)])
    if len(grid) > MOST_POINTS:
        table = np.stack([piece.mean(1) for piece in np.array_split(table, MOST_POINTS, axis=1)], axis=1)
    each = {str(seed): row for seed, row in zip(seeds, table[1:].tolist(), strict=True)}
    return {
        "steps": table[0].tolist(),
        **estimates.estimate(estimates.mean_curve, [table[1:]]),
        "seeds": each,
    }
