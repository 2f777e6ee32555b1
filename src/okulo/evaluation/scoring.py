"""Score a policy on whole episodes."""

import contextlib
import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from okulo.config.run_config import Config
from okulo.core import seeding
from okulo.core.envs import Envs, Episode, Step
from okulo.core.errors import UsageError
from okulo.core.evaluator import EvalSpec, Evaluator
from okulo.core.policy import Policy
from okulo.core.signals import Stop
from okulo.envs.source import EnvSource


@dataclass(frozen=True)
class Evaluation:
    """Raw scores of whole episodes."""

    scores: tuple[float, ...]
    lengths: tuple[int, ...]
    cut: int = 0
    """How many of the episodes were stopped at `eval_max_steps`. If any was, the scores are only bounds."""
    about: dict[str, Any] | None = None
    """For one run and seed: run, env, checkpoint, step, seed, temperature, and on Atari the protocol."""
    parts: tuple["Evaluation", ...] = ()
    """For several runs or seeds, whose episodes are pooled here: each on its own.

    Those at a further temperature, number of no-ops, set of levels or round are marked `variant`, and
    are not pooled.
    """
    measures: dict[str, float] = field(default_factory=dict)
    """The method's own figures, such as `success_rate`. Each is an attribute too."""
    normalized: tuple[float, ...] = ()
    """On Procgen's easy games, the scores between the published least (0) and most (1)."""
    mixes_envs: bool = False
    """Whether its parts played different envs. Their raw scores then have no common mean."""
    env_steps: int = field(default=0, compare=False)
    """What one run and seed took, with the steps of envs that waited for the others."""
    _counts: Mapping[str, int] = field(default_factory=dict, repr=False)
    """How many episodes had each measure."""

    def __getattr__(self, name: str) -> float:
        try:
            return vars(self)["measures"][name]
        except KeyError:
            raise AttributeError(f"This evaluation has no {name}.") from None

    @property
    def episodes(self) -> int:
        return len(self.scores)

    @property
    def mean(self) -> float:
        return statistics.fmean(self._comparable_scores)

    @property
    def std(self) -> float:
        return statistics.pstdev(self._comparable_scores)

    @property
    def median(self) -> float:
        return statistics.median(self._comparable_scores)

    @property
    def _comparable_scores(self) -> tuple[float, ...]:
        if self.mixes_envs:
            raise UsageError(
                "These runs play different envs, so their scores have no common mean. Each is in `parts`, "
                "and `okulo report` compares them on one scale."
            )
        return self.scores

    @property
    def mean_length(self) -> float:
        return statistics.fmean(self.lengths)

    @property
    def median_seed(self) -> dict[str, float] | None:
        """With several seeds, the protocol of Gopalakrishnan et al. (2021): `seed`, `mean` and `std`.

        Each seed has the mean of the runs' means, and the root of the mean of their variances. This is the
        seed whose mean is the median, or the lower of two.
        """
        by_seed: dict[int, list[Evaluation]] = {}
        for part in () if self.mixes_envs else _without_variants(self.parts):
            by_seed.setdefault((part.about or {})["seed"], []).append(part)
        rows = [
            {
                "seed": seed,
                "mean": statistics.fmean(part.mean for part in parts),
                "std": statistics.fmean(part.std**2 for part in parts) ** 0.5,
            }
            for seed, parts in by_seed.items()
        ]
        return sorted(rows, key=lambda row: row["mean"])[(len(rows) - 1) // 2] if len(rows) > 1 else None

    def as_dict(self) -> dict[str, Any]:
        """What `okulo eval --json` prints."""
        names = ("mean", "std", "median", "episodes", "mean_length", "cut")
        detail = {"parts": [part.as_dict() for part in self.parts]} if self.parts else self.about or {}
        undefined = ("mean", "std", "median") if self.mixes_envs else ()
        figures = {name: None if name in undefined else getattr(self, name) for name in names} | self.measures
        figures |= {"median_seed": self.median_seed} if self.median_seed else {}
        return figures | {"scores": list(self.scores)} | detail

    def __repr__(self) -> str:
        figures = "several envs" if self.mixes_envs else f"mean={self.mean:.6g}, std={self.std:.6g}"
        return f"Evaluation({figures}, episodes={self.episodes}{f', cut={self.cut}' * bool(self.cut)})"


@dataclass(frozen=True)
class EvalCase:
    """A policy, and one way to test it."""

    policy: Policy
    source: EnvSource
    eval_spec: EvalSpec
    inspect: Callable[["EvalCase", int], dict[str, float]]
    """Scores of its parts, given a seed."""


def settled(eval_spec: EvalSpec, config: Config) -> EvalSpec:
    """With the run's own episodes and temperature, where it names none."""
    temperature = config.eval_temperature if eval_spec.temperature is None else eval_spec.temperature
    return replace(
        eval_spec, episodes=eval_spec.episodes or config.run.eval_episodes, temperature=temperature
    )


def pool(parts: list[Evaluation], mixes_envs: bool = False) -> Evaluation:
    """Parts that are a `variant` are listed, and not counted."""
    if len(parts) == 1:
        return parts[0]
    counted = _without_variants(parts)
    scores = tuple(score for part in counted for score in part.scores)
    lengths = tuple(length for part in counted for length in part.lengths)
    measures = {
        name: statistics.fmean(
            [part.measures[name] for part in counted], [part._counts.get(name, 1) for part in counted]
        )
        for name in counted[0].measures
        if not mixes_envs and all(name in part.measures for part in counted)
    }
    normalized = tuple(x for part in counted for x in part.normalized) * all(x.normalized for x in counted)
    measures |= _of_normalized(normalized)
    cut = sum(x.cut for x in counted)
    return Evaluation(scores, lengths, cut, None, tuple(parts), measures, normalized, mixes_envs)


def _of_normalized(scores: Sequence[float]) -> dict[str, float]:
    if not scores:
        return {}
    return {"normalized_mean": statistics.fmean(scores), "normalized_median": statistics.median(scores)}


def _without_variants(parts: Sequence[Evaluation]) -> list[Evaluation]:
    return [part for part in parts if not (part.about or {}).get("variant")]


def _means(rows: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Each figure's mean over the rows that have it."""
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: statistics.fmean(row[name] for row in rows if name in row) for name in names}


def play(
    policy: Policy, envs: Envs, seed: int, temperature: float | None, epsilon: float = 0
) -> Iterator[Step]:
    """Step for ever. Draws on none of training's random streams."""
    rng = seeding.stream(seed, "actions")
    slips = seeding.stream(seed, "epsilon")
    rnn_state = None
    while True:
        actions, rnn_state = policy.act_in_batch(
            envs.observation, envs.first, rnn_state, temperature or 0.0, rng
        )
        if epsilon and (is_random := slips.random(len(actions)) < epsilon).any():
            actions[is_random] = envs.spaces.actions.to_env(
                envs.spaces.actions.random(is_random.sum(), slips)
            )
        yield envs.step(actions)


def epsilon_of(source: EnvSource, eval_spec: EvalSpec) -> float:
    """A policy that samples its actions needs none."""
    return source.atari.epsilon if source.atari and not eval_spec.temperature else 0.0


@contextlib.contextmanager
def prepared(envs: Envs, eval_spec: EvalSpec, seed: int, recording: bool) -> Iterator[Envs]:
    """`envs` behind the EvalSpec's wrappers, and closed afterwards."""
    try:
        yield (envs := eval_spec.prepare(envs, seed, recording))
    finally:
        envs.close()


def score(
    policy: Policy, source: EnvSource, eval_spec: EvalSpec, seed: int, stop: Stop | None = None
) -> Evaluation | None:
    """Each env plays a fixed share of the episodes: the first N to finish would favour short ones.

    Returns None if `stop` came first.
    """
    episodes = eval_spec.episodes
    count = min(eval_spec.episodes, eval_spec.most_envs)
    source = source if eval_spec.noop_max is None else source.with_noops(eval_spec.noop_max)
    quotas = [len(share) for share in np.array_split(range(episodes), count)]
    by_env: list[list[Episode]] = [[] for _ in quotas]
    with prepared(source.for_evaluation(count, seed), eval_spec, seed, recording=False) as envs:
        steps = play(policy, envs, seed, eval_spec.temperature, epsilon_of(source, eval_spec))
        cut = taken = 0
        while sum(map(len, by_env)) < episodes:
            if stop:
                return None
            taken += count
            for episode in (step := next(steps)).episodes:
                if len(by_env[episode.env]) < quotas[episode.env]:
                    by_env[episode.env].append(episode)
                    cut += episode.length == envs.cut_at and not step.terminated[episode.env]
    _, scores, lengths, measures = zip(*(episode for share in by_env for episode in share), strict=True)
    bounds = source.score_range
    normalized = tuple((x - bounds[0]) / (bounds[1] - bounds[0]) for x in scores) if bounds else ()
    figures = _means(measures) | _of_normalized(normalized)
    counts = Counter(name for own in measures for name in own)
    return Evaluation(scores, lengths, cut, None, (), figures, normalized, env_steps=taken, _counts=counts)


def inspect(evaluator: Evaluator, source: EnvSource, seed: int) -> dict[str, float]:
    seed = seeding.derive(seed, "inspection")
    return evaluator.inspect(lambda count: source.for_evaluation(count, seed), seed)
