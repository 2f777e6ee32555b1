"""Where an episode's task comes from: named sets, samplers, and the user's own formulas."""

import functools
import random
import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from okulo import seeding
from okulo.errors import UsageError, warn
from okulo.ltl.formula import Formula
from okulo.ltl.samplers import FORMS, Either, parse_sampler
from okulo.ltl.task import Task, read_task

TRAINING_SIZE, TEST_SIZE = 10_000, 1000
_SEED = 42
_MOST_DRAWS = 30_000
_HOLD_OUT_EVERY = 11
_FAMILIES = {"e": "Eventually", "a": "Until", "ga": "GlobalAvoidance"}
_HARDER = {
    "e54+depth": "Eventually_1_15_1_4",
    "e54+conjs": "Eventually_1_5_1_12",
    "e54hard": "Eventually_6_6_5_5",
    "ga321+depth": "GlobalAvoidance_1_6_1_2_1_1",
    "ga321+conjs": "GlobalAvoidance_1_3_1_3_1_1",
    "ga321hard": "GlobalAvoidance_4_4_3_3_1_1",
}
_SUFFIX = r"[_+-]?(depth|conjs|hard|dup|online|test|prop[0-9]{1,2}|no[_-]?shuffle)"
_SET = re.compile(rf"(?:dataset_)?([ea][1-9]{{2}}|ga[1-9]{{3}})((?:{_SUFFIX}){{0,6}})", re.IGNORECASE)
_SAMPLER = re.compile(rf"default(_or_\w+)?|({'|'.join(FORMS)})_\w*", re.IGNORECASE)

Source = Callable[[int], Task]
"""From an episode's number to its task. It has no state, so a run saves only the numbers."""


def is_name(entry: str) -> bool:
    """Whether an entry of `--tasks` names a set or a sampler, rather than being a formula."""
    return bool(_SET.fullmatch(entry) or _SAMPLER.fullmatch(entry))


def source_of(entries: Sequence[str], names: tuple[str, ...], seed: int) -> Source:
    """Sets and samplers take turns. All the formulas among the entries together count as one."""
    sources = [_named(x, len(names), seeding.derive(seed, x.lower())) for x in entries if is_name(x)]
    if tasks := _written(entries, names):
        sources.append(_passes(tasks, seed))
    return lambda number: sources[number % len(sources)](number // len(sources))


def examples(entries: Sequence[str], names: tuple[str, ...], count: int) -> list[Formula]:
    """The written formulas, and `count` draws like those of each set or sampler."""
    rng, samplers = random.Random(_SEED), [_sampler(x, len(names)) for x in entries if is_name(x)]
    return [task.formula for task in _written(entries, names)] + [draw(rng) for draw in samplers * count]


def largest(entries: Sequence[str], names: tuple[str, ...]) -> int:
    """A bound on the tokens of a task."""
    sizes = [_sampler(entry, len(names)).largest for entry in entries if is_name(entry)]
    return max(sizes + [len(task.formula.code) for task in _written(entries, names)])


def _written(entries: Sequence[str], names: tuple[str, ...]) -> list[Task]:
    return [read_task(entry, names) for entry in entries if not is_name(entry)]


def check_name(entry: str, letters: int) -> None:
    """Refuse a set or sampler that this alphabet cannot have."""
    _sampler(entry, letters)
    if "test" in entry.lower():
        _named(entry, letters, seed=0)


def held_out(entry: str, letters: int) -> str:
    """The test set of a named set. Anything else is its own."""
    match = _SET.fullmatch(entry)
    if not match or "test" in match[2].lower():
        return entry
    if split(*_sampler_of(entry, letters)[:2])["test"]:
        return f"{entry}test"
    warn(f"{entry} has too few formulas to hold any out, so these are the tasks that it trained on.")
    return entry


def _sampler(entry: str, letters: int) -> Either:
    return parse_sampler(*(_sampler_of(entry, letters)[:2] if _SET.fullmatch(entry) else (entry, letters)))


def _named(entry: str, letters: int, seed: int) -> Source:
    if not _SET.fullmatch(entry):
        return _draws(parse_sampler(entry, letters), seed, set())
    name, letters, suffixes = _sampler_of(entry, letters)
    if "online" in suffixes and "test" not in suffixes:
        return _draws(parse_sampler(name, letters), seed, {x.formula for x in split(name, letters)["test"]})
    tasks = split(name, letters)[next((x for x in ("test", "dup") if x in suffixes), "distinct")]
    if not tasks:
        raise UsageError(f"{entry} has too few formulas over {letters} propositions to hold any out.")
    return _passes(tasks, None if any("shuffle" in suffix for suffix in suffixes) else seed)


def _sampler_of(entry: str, letters: int) -> tuple[str, int, list[str]]:
    match = _SET.fullmatch(entry.lower())
    assert match
    base, suffixes = match[1], re.findall(_SUFFIX, match[2])
    family = base.rstrip("123456789")
    name = "_".join([_FAMILIES[family], *(f"1_{digit}" for digit in base.removeprefix(family))])
    if harder := "".join(x if x == "hard" else f"+{x}" for x in suffixes if x in ("depth", "conjs", "hard")):
        if base + harder not in _HARDER:
            raise UsageError(f"There is no set {entry}. The harder sets are: {', '.join(_HARDER)}.")
        name = _HARDER[base + harder]
    wanted = next((int(suffix[4:]) for suffix in suffixes if suffix.startswith("prop")), letters)
    if wanted > letters:
        raise UsageError(f"{entry} needs {wanted} propositions, and there are {letters}.")
    return name, wanted, suffixes


@functools.lru_cache(8)
def split(sampler_name: str, letters: int) -> dict[str, list[Task]]:
    """A sampler's stored lists: `distinct` and `dup` (with repeats) to train on, and `test`.

    Every eleventh formula, by how often it was drawn, is held out, so that the test list is as hard as the
    sampler. Taking what is left after 10,000 would leave it only long tasks, and a small family nothing.
    """
    sampler, rng = parse_sampler(sampler_name, letters), random.Random(_SEED)
    draws: list[Formula] = []
    counts: Counter[Formula] = Counter()
    while len(counts) < TRAINING_SIZE + TEST_SIZE and len(draws) < _MOST_DRAWS:
        draws.append(sampler(rng))
        counts[draws[-1]] += 1
    by_frequency = [formula for formula, _ in counts.most_common()]
    unseen = set(by_frequency[_HOLD_OUT_EVERY // 2 :: _HOLD_OUT_EVERY])
    tasks = {formula: Task(formula) for formula in counts}
    return {
        "distinct": [task for formula, task in tasks.items() if formula not in unseen],
        "dup": [tasks[formula] for formula in draws if formula not in unseen][:TRAINING_SIZE],
        "test": [tasks[formula] for formula in draws if formula in unseen][:TEST_SIZE],
    }


def _draws(sampler: Either, seed: int, unseen: set[Formula]) -> Source:
    def draw(number: int) -> Task:
        rng = random.Random(seeding.derive(seed, number))
        while (formula := sampler(rng)) in unseen:
            pass
        return Task(formula)

    return draw


def _passes(tasks: list[Task], seed: int | None) -> Source:
    """One pass over the list after another, each in a new order unless there is no seed."""

    @functools.lru_cache(4)
    def order(lap: int) -> np.ndarray:
        return np.arange(len(tasks)) if seed is None else seeding.stream(seed, lap).permutation(len(tasks))

    return lambda number: tasks[order(number // len(tasks))[number % len(tasks)]]
