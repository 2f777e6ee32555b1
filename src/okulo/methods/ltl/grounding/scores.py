"""How well a grounder reads, by the true labels. Nothing here reaches training."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from okulo.core import seeding
from okulo.core.envs import Envs
from okulo.core.spaces import Observations
from okulo.methods.ltl.formula import NOTHING
from okulo.methods.ltl.grounding.grounder import Grounder
from okulo.methods.ltl.grounding.walks import RandomWalks
from okulo.methods.ltl.settings import TaskSettings
from okulo.methods.ltl.spelling import Alphabet

_ENVS = 8
_STEPS_FOR_A_MAP = 49
Confusion = Counter[tuple[int, int]]
"""Counts of frames by the symbol that they show, and the one that is read."""


def confusion_of(
    grounder: Grounder, settings: TaskSettings, make_envs: Callable[[int], Envs], seed: int
) -> Confusion:
    count = max(n for n in range(1, _ENVS + 1) if settings.grounder_eval_maps % n == 0)
    confusion = Confusion()
    with contextlib.closing(make_envs(count)) as envs:
        for observations, symbols in _labelled(envs, settings, seed):
            confusion.update(zip(symbols.tolist(), grounder.read(observations).tolist(), strict=True))
    return confusion


def scores_of(confusion: Confusion, alphabet: Alphabet) -> dict[str, float]:
    """Accuracy, and the recall of each class that was met. Judge by the lowest: most frames show nothing.

    With overlap, a proposition's absence is a class too, or reading it everywhere would go unnoticed.
    """
    shown, read = np.array(list(confusion)).T
    counts = np.array(list(confusion.values()))
    classes = {name: (shown >> index & 1, read >> index & 1) for index, name in enumerate(alphabet.names)}
    if alphabet.overlap:
        classes |= {f"not {name}": (1 - cases, 1 - hits) for name, (cases, hits) in classes.items()}
    classes["_"] = shown == NOTHING, read == NOTHING
    recalls = {
        f"grounder_recall/{name}": float(counts @ (cases & hits) / (counts @ cases))
        for name, (cases, hits) in classes.items()
        if cases.any()
    }
    accuracy = float(counts @ (shown == read) / counts.sum())
    return {"grounder_accuracy": accuracy, "lowest_recall": min(recalls.values()), **recalls}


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
