"""The families of tasks of Vaezipoor et al. (2021), and two more. A task is a conjunction of chains."""

import itertools
import random
import re
from dataclasses import dataclass

from okulo.core.errors import UsageError
from okulo.methods.ltl import formula as ltl
from okulo.methods.ltl.formula import MAX_SIZE, PROPOSITIONS, Formula
from okulo.methods.ltl.syntax import MAX_DEPTH

FORMS = {
    "eventually": "Eventually_a_b_c_d",
    "sequence": "Sequence_a_b",
    "until": "Until_a_b_c_d",
    "globalavoidance": "GlobalAvoidance_a_b_c_d_e_f",
    "combination": "Combination_a_b_c_d",
    "patrol": "Patrol_a_b_c_d",
}
_CHANCE_OF_OR = 0.25
_DEEPEST = MAX_DEPTH // 2 - 1  # a link is two operators


@dataclass(frozen=True)
class Sampler:
    """Ranges are inclusive. Each chain draws its own depth."""

    family: str
    letters: int
    depths: tuple[int, int]
    chains: tuple[int, int] = (1, 1)
    avoided: tuple[int, int] = (1, 1)

    def __call__(self, rng: random.Random) -> Formula:
        if self.family == "patrol":
            return self._patrol(rng)
        depths = [rng.randint(*self.depths) for _ in range(rng.randint(*self.chains))]
        letters = PROPOSITIONS[: self.letters]
        if self.family == "until":  # !p1 U (q1 & (!p2 U q2)), all letters different
            unused = iter(rng.sample(letters, 2 * sum(depths)))
            chains = [[(ltl.negation(next(unused)), next(unused)) for _ in range(n)] for n in depths]
        elif self.family == "combination":
            chains = [[(ltl.TRUE, goal) for goal in self._combinations(n, rng)] for n in depths]
        else:  # A U (q1 & (A U q2)), where A is true unless there is something to avoid
            avoided = rng.sample(letters, rng.randint(*self.avoided) * (self.family == "globalavoidance"))
            meanwhile = ltl.all_of(map(ltl.negation, avoided))
            allowed = [letter for letter in letters if letter not in avoided]
            chains = [[(meanwhile, goal) for goal in self._goals(allowed, n, rng)] for n in depths]
        return ltl.all_of(map(_chain, chains))

    def _patrol(self, rng: random.Random) -> Formula:
        """G F a & G F b & G !c"""
        goals = rng.randint(*self.depths)
        chosen = rng.sample(PROPOSITIONS[: self.letters], goals + rng.randint(*self.avoided))
        return ltl.all_of(
            map(ltl.always, [*map(ltl.eventually, chosen[:goals]), *map(ltl.negation, chosen[goals:])])
        )

    def _combinations(self, depth: int, rng: random.Random) -> list[Formula]:
        """Each is p, p & q or p & !q, and does not follow from the one before."""
        goals = [ltl.TRUE]
        while len(goals) <= depth:
            one, other = rng.sample(PROPOSITIONS[: self.letters], 2)
            goal = ltl.all_of([one, rng.choice([ltl.TRUE, other, ltl.negation(other)])])
            goals += [] if ltl.implies(goals[-1], goal) else [goal]
        return goals[1:]

    def _goals(self, letters: list[Formula], depth: int, rng: random.Random) -> list[Formula]:
        goals = []
        latest = list[Formula]()
        for _ in range(depth):
            fresh = [letter for letter in letters if letter not in latest]
            # An or of a two-letter alphabet would leave the next goal nothing.
            is_or = self.family == "eventually" and rng.random() < _CHANCE_OF_OR
            latest = rng.sample(fresh, 2 if is_or and len(fresh) > 1 and len(letters) > 2 else 1)
            goals.append(ltl.any_of(latest))
        return goals

    @property
    def letters_needed(self) -> int:
        if self.family == "until":
            return 2 * self.depths[1] * self.chains[1]
        if self.family in ("combination", "patrol"):
            return self.depths[1] + self.avoided[1] if self.family == "patrol" else 2
        return min(self.depths[1], 2) + self.avoided[1] * (self.family == "globalavoidance")

    @property
    def largest(self) -> int:
        """A bound on the size of its formulas and of all that they progress to."""
        depth = self.depths[1]
        if self.family in ("combination", "patrol"):
            return 4 * self.letters_needed if self.family == "patrol" else 6 * self.chains[1] * depth
        if self.family == "until":  # every suffix of a chain can be open at once
            return self.chains[1] * (5 * depth * (depth + 1) // 2 + 1)
        return self.chains[1] * depth * (3 * self.avoided[1] + 2 if self.family == "globalavoidance" else 5)


@dataclass(frozen=True)
class Either:
    """The or of one draw from each sampler."""

    samplers: tuple[Sampler, ...]

    def __call__(self, rng: random.Random) -> Formula:
        return ltl.any_of([sampler(rng) for sampler in self.samplers])

    @property
    def families(self) -> set[str]:
        return {sampler.family for sampler in self.samplers}

    @property
    def largest(self) -> int:
        return sum(sampler.largest + 1 for sampler in self.samplers) - 1


def _chain(links: list[tuple[Formula, Formula]]) -> Formula:
    rest = ltl.TRUE
    for meanwhile, goal in reversed(links):
        rest = ltl.until(meanwhile, ltl.all_of([goal, rest]))
    return rest


def parse_sampler(name: str, letters: int) -> Either:
    """`Eventually_1_5_1_4` and its like, or `S1_OR_S2`, over the first `letters` propositions."""
    either = Either(tuple(_parse_one(part, letters) for part in re.split("_or_", name, flags=re.IGNORECASE)))
    if len(either.samplers) > 1 and "patrol" in either.families:
        raise UsageError(f"{name[:80]} would join a task without an end by |, which cannot be rewarded.")
    if either.largest > MAX_SIZE or max(sampler.depths[1] for sampler in either.samplers) > _DEEPEST:
        raise UsageError(
            f"{name[:80]} draws formulas past the limit of {MAX_SIZE:,} operators and propositions, or "
            f"chains deeper than {_DEEPEST}."
        )
    return either


def _parse_one(name: str, letters: int) -> Sampler:
    family, *words = ("until_2_2_1_1" if name.lower() == "default" else name.lower()).split("_")
    if family not in FORMS:
        raise UsageError(f"Unknown sampler {name[:80]!r}. Choose from: {', '.join(FORMS.values())}, Default.")
    numbers = [int(word) if re.fullmatch(r"[0-9]{1,4}", word) else 0 for word in words]
    ranges = list(itertools.zip_longest(numbers[::2], numbers[1::2], fillvalue=0))
    if family == "patrol":
        has_form = re.fullmatch(r"([0-9]{1,4}_){3}[0-9]{1,4}", "_".join(words))
        if has_form and 1 <= numbers[0] <= numbers[1] and numbers[2] <= numbers[3]:
            return _fitting(name, Sampler(family, letters, ranges[0], avoided=ranges[1]))
        raise UsageError(
            f"{name[:80]} must have the form {FORMS[family]}: the least and the most of the goals, from 1, "
            "and of the letters to avoid."
        )
    if len(words) != FORMS[family].count("_") or not all(1 <= low <= high for low, high in ranges):
        raise UsageError(
            f"{name[:80]} must have the form {FORMS[family]}: the least and the most of a chain's depth, "
            "of chains, and of letters to avoid, each from 1."
        )
    return _fitting(name, Sampler(family, letters, *ranges))


def _fitting(name: str, sampler: Sampler) -> Sampler:
    if (needed := sampler.letters_needed) > sampler.letters:
        raise UsageError(f"{name} needs {needed} propositions, and there are {sampler.letters}.")
    return sampler
