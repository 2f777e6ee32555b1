"""A grounder's confusion matrix, for a report."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

import numpy as np
from matplotlib.figure import Figure

from okulo.config.run_config import Config
from okulo.core import machine
from okulo.core.picture import Picture
from okulo.evaluation import saved
from okulo.methods.ltl.formula import NOTHING
from okulo.methods.ltl.grounding.scores import confusion_of
from okulo.methods.ltl.policy import InstructedPolicy
from okulo.methods.ltl.settings import TaskSettings
from okulo.methods.ltl.spelling import spelled

_MOST_SETS = 12


def for_report(path: Path, config: Config) -> Iterator[Picture]:
    settings = cast(TaskSettings, config.agent)
    if not settings.has_grounder:
        return
    policy = cast(InstructedPolicy, saved.stored_policy(path, "last"))
    assert policy.grounder
    seed = saved.fresh_seed(0)
    source = saved.fit(policy, saved.job_for(config, None, {}, ())).source
    with machine.torch_for_run(threads=1):
        counts = confusion_of(
            policy.grounder, settings, lambda count: source.for_evaluation(count, seed), seed
        )
    names = policy.spaces.propositions
    sets = dict.fromkeys(x for pair, _ in counts.most_common() for x in pair if x.bit_count() > 1)
    symbols = [*(1 << index for index in range(len(names))), *sorted([*sets][:_MOST_SETS]), NOTHING]
    table = np.array([[counts[shown, read] for read in symbols] for shown in symbols])
    figure = confusion(table, [spelled(symbol, names) or "none" for symbol in symbols])
    yield Picture("confusion", "Its grounder on frames of fresh maps, by the true labels.", figure)


def confusion(counts: np.ndarray, names: Sequence[str]) -> Figure:
    """Shaded by the share of each row."""
    side = 2.2 + 0.3 * len(names)
    figure = Figure((side + 0.4, side), layout="constrained")
    axes = figure.subplots()
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column + 0.5, row + 0.5, str(count or ""), ha="center", va="center", color=colour, size=7)
    ticks = np.arange(len(names)) + 0.5
    labels = list(names)
    axes.set_xticks(ticks, labels, rotation=45, ha="right", parse_math=False)
    axes.set_yticks(ticks, labels, parse_math=False)
    axes.set(xlabel="what the grounder reads", ylabel="what the frame shows", ylim=(len(names), 0))
    return figure
