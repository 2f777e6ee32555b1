"""Runs whose results are kept in `benchmarks/results/`, one small file each, so that none is repeated."""

import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import machine
import matplotlib.pyplot as plt
import numpy as np

import okulo

RESULTS = Path(__file__).with_name("results")
Result = dict[str, Any]
_POINTS = 40


def read(name: str) -> Result | None:
    file = RESULTS / f"{name}.json"
    return json.loads(file.read_text()) if file.exists() else None


def write(name: str, result: Result) -> Result:
    (file := RESULTS / f"{name}.json").parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(result) + "\n")
    return result


def measure(
    name: str,
    out: Path,
    method: str,
    env: str,
    episodes: int,
    also: Callable[[okulo.Run], Result] | None = None,
    **settings: Any,
) -> Result:
    """Train on one thread, score the checkpoints on new episodes, and keep the training curve.

    `also` takes further figures from the run, before its replay is deleted.
    """
    if known := read(name):
        return known
    (path := out / name).parent.mkdir(parents=True, exist_ok=True)
    run, cost = machine.trained(method, env, path, progress=False, **settings)
    shown = {name: x.name if isinstance(x, Path) else x for name, x in settings.items()}
    result = {"method": method, "env": env, "settings": shown, "machine": machine.describe()}
    result |= {
        "minutes": round(cost["minutes"], 1),
        "gigabytes": round(cost["gigabytes"], 2),
        "episodes": episodes,
    }
    for checkpoint in ("last",) if settings.get("eval_every") == 0 else ("best", "last"):
        scored = okulo.evaluate(run, episodes, checkpoint=checkpoint)
        result[checkpoint] = {"mean": scored.mean, "std": scored.std, **scored.measures}
    rows = [json.loads(line) for line in (path / "metrics.jsonl").read_text().splitlines()]
    points = np.array([(row["step"], row["train/score"]) for row in rows if "train/score" in row])
    pieces = np.array_split(points, min(_POINTS, len(points)))
    result["curve"] = [[round(x[:, 0].mean()), float(f"{x[:, 1].mean():.4g}")] for x in pieces]
    write(name, result := result | (also(run) if also else {}))
    shutil.rmtree(path / "checkpoints" / "chunks", ignore_errors=True)
    return result


def draw(panels: Mapping[str, Sequence[Result]], file: Path, columns: int = 4) -> None:
    """A panel for each title, with a line for each seed."""
    rows = -(-len(panels) // columns)
    figure, grid = plt.subplots(
        rows, columns, figsize=(2.7 * columns, 2.1 * rows), layout="constrained", squeeze=False
    )
    for axes, (title, results) in zip(grid.flat, panels.items(), strict=False):
        for result in results:
            axes.plot(*np.transpose(result["curve"]), linewidth=1)
        axes.set_title(title, fontsize=9)
        axes.xaxis.set_major_formatter(lambda x, _: f"{x / 1e6:g}M" if x >= 1e6 else f"{x / 1e3:g}k")
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
    for axes in grid.flat[len(panels) :]:
        axes.remove()
    figure.supxlabel("Steps", fontsize=9)
    figure.supylabel("Score in training", fontsize=9)
    figure.savefig(file, dpi=90)
