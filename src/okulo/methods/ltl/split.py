"""Which formulas are held out from training, and the lists that are stored on either side."""

import functools
import hashlib
import random
from collections import Counter
from typing import NamedTuple

from okulo.methods.ltl.formula import Formula
from okulo.methods.ltl.samplers import parse_sampler
from okulo.methods.ltl.task import Task
from okulo.methods.ltl.task_settings import Split

TRAINING_SIZE = 10_000
TEST_SIZE = 1000
_SEED = 42
_MOST_DRAWS = 30_000
_ONE_IN = 11
_SHORT = 4  # tokens, as in F a, F(a | b) and !a U b


class Lists(NamedTuple):
    distinct: list[Task]
    dup: list[Task]
    """The same side of the split as `distinct`, with repeats."""
    test: list[Task]


def is_held_out(formula: Formula) -> bool:
    """It depends on the formula alone, so what one set holds out, every set and sampler does.

    The shortest are never held out: a grounder learns from them, and every longer task ends as one.
    """
    digest = hashlib.blake2b(formula.code, digest_size=8).digest()
    return len(formula.code) > _SHORT and int.from_bytes(digest, "little") % _ONE_IN == 0


@functools.lru_cache(32)
def stored(sampler_name: str, letters: int, split: Split) -> Lists:
    """The test list keeps its repeats, so that it is about as hard as the sampler."""
    sampler = parse_sampler(sampler_name, letters)
    rng = random.Random(_SEED)
    draws: list[Formula] = []
    counts: Counter[Formula] = Counter()
    while len(counts) < TRAINING_SIZE + TEST_SIZE and len(draws) < _MOST_DRAWS:
        draws.append(sampler(rng))
        counts[draws[-1]] += 1
    if split == "shared":
        unseen = set(filter(is_held_out, counts))
    else:
        unseen = {formula for formula, _ in counts.most_common()[_ONE_IN // 2 :: _ONE_IN]}
    tasks = {formula: Task(formula) for formula in counts}
    return Lists(
        [task for formula, task in tasks.items() if formula not in unseen][:TRAINING_SIZE],
        [tasks[formula] for formula in draws if formula not in unseen][:TRAINING_SIZE],
        [tasks[formula] for formula in draws if formula in unseen][:TEST_SIZE],
    )
