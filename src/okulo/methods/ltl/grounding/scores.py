"""How well a grounder reads, by the true labels. Nothing here reaches training."""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np

from okulo.core import seeding
from okulo.core.envs import Envs
from okulo.core.spaces import Observations
from okulo.methods.ltl.grounding.grounder import Grounder
from okulo.methods.ltl.grounding.walks import RandomWalks
from okulo.methods.ltl.settings import TaskSettings

_ENVS = 8
_STEPS_FOR_A_MAP = 49


def confusion_of(
    grounder: Grounder, settings: TaskSettings, make_envs: Callable[[int], Envs], seed: int
) -> np.ndarray:
    """Counts of frames by what they show and what is read: the propositions, and last none of them."""
    count = max(n for n in range(1, _ENVS + 1) if settings.grounder_eval_maps % n == 0)
    with contextlib.closing(make_envs(count)) as envs:
        confusion = np.zeros((len(envs.spaces.propositions) + 1,) * 2, np.int64)
        for observations, symbols in _labelled(envs, settings, seed):
            np.add.at(confusion, (symbols, grounder.read(observations)), 1)
    return confusion


def scores_of(confusion: np.ndarray, propositions: tuple[str, ...]) -> dict[str, float]:
    """Accuracy, and the recall of each class that was met. Judge by the lowest: most frames show nothing."""
    names = (*propositions, "_")
    hits = confusion.diagonal().tolist()
    totals = confusion.sum(1).tolist()
    recalls = {f"grounder_recall/{name}": hits[i] / totals[i] for i, name in enumerate(names) if totals[i]}
    return {"grounder_accuracy": sum(hits) / sum(totals), "lowest_recall": min(recalls.values()), **recalls}


def _labelled(envs: Envs, settings: TaskSettings, seed: int) -> Iterator[tuple[Observations, np.ndarray]]:
    """Every place of each fresh map; or, from an env that cannot show them, a random walk on it."""
    walker = RandomWalks(envs.spaces.actions, envs.num_envs, seeding.stream(seed, "walks"))
    for _ in range(settings.grounder_eval_maps // envs.num_envs):
        if tour := envs.tour():
            yield tour
        else:
            for _ in range(_STEPS_FOR_A_MAP):
                step = envs.step(walker.act(settings.walk_hold))
                assert step.symbols is not None
                yield step.next_observation, step.symbols
        envs.restart(np.ones(envs.num_envs, bool))
