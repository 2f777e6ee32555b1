"""Where an episode's task comes from: named sets, samplers, and the user's own formulas."""

import functools
import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from okulo.core import seeding
from okulo.core.errors import UsageError
from okulo.methods.ltl.formula import Formula
from okulo.methods.ltl.samplers import FORMS, Either, parse_sampler
from okulo.methods.ltl.spelling import Alphabet
from okulo.methods.ltl.split import is_held_out, stored
from okulo.methods.ltl.task import Task, read_task
from okulo.methods.ltl.task_settings import Split

_MOST_REJECTIONS = 1000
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
_SAMPLER = re.compile(rf"default(_or_\w+|_test)?|({'|'.join(FORMS)})_\w*", re.IGNORECASE)

Source = Callable[[int], Task]
"""From an episode's number to its task. It has no state, so a run saves only the numbers."""


@dataclass(frozen=True)
class TaskSet:
    """What the name of a set or sampler stands for."""

    name: str
    sampler_name: str
    letters: int
    suffixes: frozenset[str]
    split: Split

    @property
    def sampler(self) -> Either:
        return parse_sampler(self.sampler_name, self.letters)

    @property
    def is_test(self) -> bool:
        return "test" in self.suffixes

    @property
    def is_online(self) -> bool:
        return "online" in self.suffixes and not self.is_test

    @property
    def test_name(self) -> str:
        return self.name if self.is_test else self.name + ("test" if _SET.fullmatch(self.name) else "_test")

    @property
    def tasks(self) -> list[Task]:
        """Its list, or for fresh draws a stored sample of them."""
        lists = stored(self.sampler_name, self.letters, self.split)
        return (
            lists.test if self.is_test else lists.dup if self.suffixes & {"dup", "online"} else lists.distinct
        )

    @functools.cached_property
    def leaves_out(self) -> Callable[[Formula], bool]:
        """Which formulas its fresh draws reject."""
        if self.split == "shared":
            return is_held_out
        test = stored(self.sampler_name, self.letters, self.split).test if _SET.fullmatch(self.name) else []
        return {task.formula for task in test}.__contains__

    def check(self) -> None:
        """Refuse a set without any task."""
        self.source(0)(0) if self.is_test else self._draws(0)(0)

    def source(self, seed: int, tasks: list[Task] | None = None) -> Source:
        """`tasks` take the place of its own."""
        if self.is_online and tasks is None:
            return self._draws(seed)
        if not (tasks := tasks or self.tasks):
            raise UsageError(
                f"{self.name} has too few formulas over {self.letters} propositions to hold any out."
            )
        return _passes(tasks, None if any("shuffle" in suffix for suffix in self.suffixes) else seed)

    def _draws(self, seed: int) -> Source:
        sampler = self.sampler
        leaves_out = self.leaves_out

        def draw(number: int) -> Task:
            rng = random.Random(seeding.derive(seed, number))
            for _ in range(_MOST_REJECTIONS):
                if not leaves_out(formula := sampler(rng)):
                    return Task(formula)
            raise UsageError(
                f"{self.name} has so few formulas over {self.letters} propositions that all are held out. "
                f"Widen it, or name {self.test_name} to use them all the same."
            )

        return draw


def is_name(entry: str) -> bool:
    """Whether an entry of `--tasks` names a set or a sampler, rather than being a formula."""
    return bool(_SET.fullmatch(entry) or _SAMPLER.fullmatch(entry))


def named(entry: str, letters: int, split: Split = "shared") -> TaskSet:
    """Refuses a set or sampler that this alphabet cannot have."""
    if match := _SET.fullmatch(entry.lower()):
        suffixes = re.findall(_SUFFIX, match[2])
        name = _sampler_name(entry, match[1], suffixes)
        wanted = next((int(suffix[4:]) for suffix in suffixes if suffix.startswith("prop")), letters)
        if wanted > letters:
            raise UsageError(f"{entry} needs {wanted} propositions, and there are {letters}.")
    else:
        is_test = entry.lower().endswith("_test")
        wanted = letters
        name, suffixes = (entry[: -len("_test")], ["test"]) if is_test else (entry, ["online"])
    parse_sampler(name, wanted)
    return TaskSet(entry, name, wanted, frozenset(suffixes), split)


def _sampler_name(entry: str, base: str, suffixes: list[str]) -> str:
    if harder := "".join(x if x == "hard" else f"+{x}" for x in suffixes if x in ("depth", "conjs", "hard")):
        if base + harder not in _HARDER:
            raise UsageError(f"There is no set {entry}. The harder sets are: {', '.join(_HARDER)}.")
        return _HARDER[base + harder]
    family = base.rstrip("123456789")
    return "_".join([_FAMILIES[family], *(f"1_{digit}" for digit in base.removeprefix(family))])


def sets_in(entries: Sequence[str], alphabet: Alphabet, split: Split = "shared") -> list[TaskSet]:
    return [named(entry, len(alphabet.names), split) for entry in entries if is_name(entry)]


def written_in(entries: Sequence[str], alphabet: Alphabet) -> list[Task]:
    return [read_task(entry, alphabet) for entry in entries if not is_name(entry)]


def source_of(
    entries: Sequence[str],
    alphabet: Alphabet,
    seed: int,
    split: Split = "shared",
    instead: Callable[[TaskSet], list[Task] | None] = lambda _: None,
) -> Source:
    """Sets and samplers take turns. All the formulas among the entries together count as one.

    `instead` may give a set other tasks than its own.
    """
    sets = sets_in(entries, alphabet, split)
    sources = [x.source(seeding.derive(seed, x.name.lower()), instead(x)) for x in sets]
    if tasks := written_in(entries, alphabet):
        sources.append(_passes(tasks, seed))
    return lambda number: sources[number % len(sources)](number // len(sources))


def examples(entries: Sequence[str], alphabet: Alphabet, count: int) -> list[Formula]:
    """The written formulas, and `count` draws like those of each set or sampler."""
    rng = random.Random(42)
    samplers = [x.sampler for x in sets_in(entries, alphabet)]
    return [task.formula for task in written_in(entries, alphabet)] + [draw(rng) for draw in samplers * count]


def largest(entries: Sequence[str], alphabet: Alphabet) -> int:
    """A bound on the tokens of a task."""
    sizes = [x.sampler.largest for x in sets_in(entries, alphabet)]
    return max(sizes + [len(task.formula.code) for task in written_in(entries, alphabet)])


def _passes(tasks: list[Task], seed: int | None) -> Source:
    """One pass over the list after another, each in a new order unless there is no seed."""

    @functools.lru_cache(4)
    def order(lap: int) -> np.ndarray:
        return np.arange(len(tasks)) if seed is None else seeding.stream(seed, lap).permutation(len(tasks))

    return lambda number: tasks[order(number // len(tasks))[number % len(tasks)]]
