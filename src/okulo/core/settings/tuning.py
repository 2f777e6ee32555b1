"""Settings of a population, and of the cluster on which members or copies run."""

import contextlib
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, PlainSerializer, PlainValidator

from okulo.core.settings.base import Settings, setting
from okulo.core.settings.space import Space, as_tables, parse_space
from okulo.core.settings.values import AnyCase, Count, Number, parse_budget, steps_in


def _parse_ready(value: Any) -> int | str:
    with contextlib.suppress(ValueError):
        if timed := re.fullmatch(r"([\d_.e+-]+)\s*(s|secs?|seconds?)", str(value).strip().lower()):
            if 1e-3 <= (seconds := float(timed[1])) <= 1e6:
                return f"{seconds:g}s"
        elif (budget := parse_budget(value)) not in (0, "0%"):
            return budget
    raise ValueError("must be steps, such as 20k; a share of --steps, such as 5%; or seconds, such as 30s")


def _whole_above_one(count: float) -> float:
    if count > 1 and count != int(count):
        raise ValueError("must be a whole number or below 1, since Ray shares only a single GPU")
    return count


class TuneSettings(Settings):
    """The population"""

    search: Annotated[
        Literal["pbt", "pb2", "pb2-mult", "pb2-mix", "random"],
        BeforeValidator(lambda x: str(x).strip().lower().replace("_", "-")),
    ] = setting("pb2-mix", "pbt, pb2, pb2-mult, pb2-mix, or random: each member keeps its first settings")
    categories: Annotated[Literal["random", "bandit", "fixed"], AnyCase] = setting(
        "random",
        "how pb2 picks among choices: random, bandit, or fixed at the run's own",
        needs=("search", "pb2"),
    )
    population: Count = setting(4, "members", ge=2, le=256)
    ready: Annotated[int | str, BeforeValidator(_parse_ready)] = setting(
        "10%", "a member's round: steps, a share of --steps, or seconds such as 30s"
    )
    max_seconds: Number = setting(
        0.0,
        "a member ends after so many seconds of training, if that comes before --steps; 0: no limit",
        ge=0,
    )
    replaced_share: Number = setting(
        0.25, "share of the members that copy a better one after a round; at least one does", gt=0, le=0.5
    )
    score_episodes: Count = setting(
        100, "most training episodes of a round that give a member's score", ge=1, le=10**4
    )
    robust: bool = setting(True, "PB2 allows for noisy scores; without it, PB2 is as it was published")
    model_score: bool = setting(True, "PB2's model of the gain in a round also knows the score before it")
    space: Annotated[Space, PlainValidator(parse_space), PlainSerializer(as_tables)] = setting(
        {}, "a TOML file with a table for each setting: low, high and log, or choices"
    )

    @property
    def ready_seconds(self) -> float:
        """0 if rounds are counted in steps."""
        return float(self.ready[:-1]) if isinstance(self.ready, str) and self.ready.endswith("s") else 0.0

    def ready_steps(self, total_steps: int) -> int:
        return 0 if self.ready_seconds else steps_in(self.ready, total_steps)

    @property
    def ready_share(self) -> float:
        """1 unless rounds are given as a share of the run."""
        return (
            float(self.ready[:-1]) / 100 if isinstance(self.ready, str) and self.ready.endswith("%") else 1.0
        )

    def why_idle(self, name: str) -> str | None:
        of_pb2 = ("model_score", "robust")
        idle = {"random": ("replaced_share", *of_pb2), "pbt": of_pb2}.get(self.search, ())
        return f"with --search {self.search}" if name in idle else super().why_idle(name)


class ClusterSettings(Settings):
    """Ray"""

    ray: str = setting("", "run on the Ray cluster at this HOST:PORT, or auto for the one started here")
    ray_cpus: Count = setting(1, "CPUs for each member or copy", needs=("ray", True), ge=1, le=1024)
    ray_gpus: Annotated[Number, AfterValidator(_whole_above_one)] = setting(
        0.0, "GPUs for each; a fraction shares one", needs=("ray", True), ge=0, le=1024
    )
