"""What a run has come to."""

import itertools
import json
import statistics
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from okulo.config.job import Job
from okulo.storage import checkpoints, folder
from okulo.storage.files import write_durably


@dataclass(frozen=True)
class Run:
    """A finished run. It can stand wherever its folder's path can, and unlike the path it remembers the
    env factory, wrappers and encoder that it was trained with.

    The scores are those of the periodic evaluation, or None if that was off. `best_score` was picked as a
    maximum, so report what `evaluate` gives on fresh episodes instead.
    """

    path: Path
    method: str
    env: str
    seed: int
    steps: int
    score: float | None
    best_score: float | None
    best_step: int | None
    copies: tuple["Run", ...] = ()
    """With several copies, each seed's own run. The scores above are then their means."""
    criterion: str = "mean"
    """The figure of an `Evaluation` that the scores are."""
    member: int | None = None
    """For a population, its best member. The steps and scores above are that member's."""
    tuned: dict[str, Any] = field(default_factory=dict)
    """And the settings that it ended with."""
    cut: tuple[str, ...] = ()
    """Which of `score` and `best_score` are only bounds, because an evaluation cut episodes."""

    _job: Job | None = field(default=None, repr=False, compare=False)

    def __fspath__(self) -> str:
        return str(self.path)


def summarize(path: Path, job: Job | None = None) -> Run:
    config = folder.read_config(path)
    identity = (path, config.method.name, config.env, config.run.seed)
    if config.run.copies > 1:
        copies = tuple(summarize(copy, job) for copy in folder.copy_paths(path, config).values())
        score, best = (_across(copies, name)["mean"] for name in ("score", "best_score"))
        return Run(
            *identity,
            min(copy.steps for copy in copies),
            score,
            best,
            None,
            copies,
            copies[0].criterion,
            cut=tuple(sorted({name for copy in copies for name in copy.cut}, reverse=True)),
            _job=job,
        )
    if config.tuning:
        member, own = folder.single(path)
        tuned = {name: own.values()[name] for name in config.tuning.space}
        return replace(
            summarize(member, job), path=path, seed=config.run.seed, member=int(member.name), tuned=tuned
        )
    checkpoint = checkpoints.newest(path, policy_only=True)
    assert checkpoint is not None
    about = checkpoint.about_policy()
    figures = (about[name] for name in ("step", "score", "best_score", "best_step"))
    cut = tuple(itertools.compress(("score", "best_score"), about.get("cut", ())))
    return Run(*identity, *figures, criterion=about["criterion"], cut=cut, _job=job)  # type: ignore[misc]


def job_of(run: object) -> Job | None:
    return run._job if isinstance(run, Run) else None


def write_summary(path: Path) -> None:
    copies = summarize(path).copies
    names = ("seed", "steps", "score", "best_score", "best_step", "cut")
    summary = {
        name: _across(copies, name) | {"cut": any(name in x.cut for x in copies)}
        for name in ("score", "best_score")
    }
    rows = [{name: getattr(copy, name) for name in names} for copy in copies]
    write_durably(path / "summary.json", json.dumps(summary | {"copies": rows}, indent=1).encode() + b"\n")


def _across(copies: tuple[Run, ...], name: str) -> dict[str, Any]:
    values = [getattr(copy, name) for copy in copies]
    if None in values:
        return {"mean": None, "std": None}
    return {"mean": statistics.fmean(values), "std": statistics.stdev(values)}
