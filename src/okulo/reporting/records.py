"""What a report knows of each run. It only reads, so a run may be training meanwhile."""

import contextlib
import itertools
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from okulo.config.run_config import Config
from okulo.core.errors import UsageError, warn
from okulo.core.spec import HELD_OUT
from okulo.storage import checkpoints, folder
from okulo.storage.folder import PathLike
from okulo.storage.journal import Journal
from okulo.storage.metrics import DIVERGED, METRICS
from okulo.storage.run_progress import RunProgress

TRAINING = "train/score"
LONGEST_ROW = 1_000_000
_RATE = "train/lr"
_LARGEST = 1e100  # sums of such values stay finite


@dataclass(frozen=True)
class Record:
    path: Path
    config: Config
    agent: Path
    """Its own folder; or for a population, its best member's."""
    curves: dict[str, dict[int, float]]
    """The training score, each evaluated figure and the chosen metric, by step."""
    columns: frozenset[str]
    """The names of all that it has logged."""
    steps: int
    criterion: str
    is_finished: bool
    has_diverged: bool
    rate_rose_again: bool
    """The only trace that a run of format 1 has of being extended."""

    @property
    def figure(self) -> str:
        """What it is judged by."""
        config = self.config
        if not config.run.eval_every:
            return TRAINING
        if (held_out := f"eval/{HELD_OUT}/{self.criterion}") in self.curves:
            return held_out
        has_unseen = config.levels and config.levels.num_levels and config.method.acts
        return f"eval/{'unseen/' * bool(has_unseen)}{self.criterion}"


def find(runs: PathLike | Sequence[PathLike], metric: str = "") -> list[Record]:
    """Each run once. A folder stands for all the runs in and below it."""
    found: dict[Path, Record] = {}
    for given in [runs] if isinstance(runs, str | os.PathLike) else runs:
        top = Path(given).expanduser()
        paths = list(_runs_below(top)) or [top]
        for path in paths:
            seeds = []
            with _leaving_out(path, unless=top if len(paths) == 1 else None):
                seeds = _seeds(path)
            for own, config in seeds:
                with _leaving_out(own, unless=top):
                    found[own.resolve()] = found.get(own.resolve()) or _record(
                        own, _with_own_records(own, config), metric
                    )
    if not found:
        raise UsageError("There is no run to report on.")
    return list(found.values())


@contextlib.contextmanager
def _leaving_out(path: Path, unless: Path | None) -> Iterator[None]:
    """A run that was named itself must be readable."""
    try:
        yield
    except UsageError as error:
        if path == unless:
            raise
        warn(f"The report leaves out {path}. {error}")


def _runs_below(top: Path) -> Iterator[Path]:
    """At any depth, but for hidden folders and a run's own. Links are followed, each place once."""
    visited = set()
    for place, names, files in os.walk(top, followlinks=True):
        if (real := Path(place).resolve()) in visited:
            names.clear()
            continue
        visited.add(real)
        own = (folder.CHECKPOINTS, "members") if folder.CONFIG in files else ()
        names[:] = sorted(name for name in names if not (name.startswith(".") or name in own))
        if own:
            yield Path(place)


def _seeds(path: Path) -> list[tuple[Path, Config]]:
    config = folder.read_config(path)
    if config.run.copies == 1:
        return [(path, config)]
    copies = folder.copy_paths(path, config).items()  # some may wait for their turn
    return [(own, config.with_values(seed=seed, copies=1)) for seed, own in copies]


def _with_own_records(path: Path, config: Config) -> Config:
    """A copy may have been extended or changed by itself."""
    if not (path / folder.CONFIG).is_file():
        return config
    own = folder.read_config(path)
    return replace(config, parts=own.parts, history=own.history).with_values(
        steps=max(own.run.steps, config.run.steps)
    )


def _record(path: Path, config: Config, metric: str) -> Record:
    journal = Journal.read(path) if config.tuning else None
    agent = folder.member_path(path, (journal and journal.best) or 0) if config.tuning else path
    curves: dict[str, dict[int, float]] = {}
    columns: set[str] = set()
    steps = 0
    has_diverged = False
    rates = []
    for row in _rows(agent / METRICS):
        steps = row["step"]
        has_diverged = DIVERGED in row
        rates += [row[_RATE]] if _is_number(row.get(_RATE)) else []
        for name, value in row.items():
            if _is_number(value) and name not in ("step", DIVERGED):
                columns.add(name)
                if name in (TRAINING, metric, f"train/{metric}") or name.startswith("eval/"):
                    curves.setdefault(name, {})[steps] = value
    logged = curves, frozenset(columns)
    marks = has_diverged, config.run.first_format == 1 and not config.tuning and _rose_again(rates)
    checkpoint = checkpoints.newest(agent, policy_only=True)
    if checkpoint is None:
        criterion = config.method.criterion(config.agent)
        has_ended = steps >= config.run.steps or _reaches(config, curves.get(f"eval/{criterion}", {}), steps)
        is_finished = has_ended and checkpoints.were_deleted(agent) and not has_diverged
        return Record(path, config, agent, *logged, steps, criterion, is_finished, *marks)
    about = checkpoint.about_policy()
    is_finished = RunProgress(about["step"], *about["standing"]).is_over and steps <= about["step"]
    if is_finished and about["step"] < config.run.steps:  # it ended early, or waits for its turn to go on
        is_finished = folder.read_config(agent).run.steps == config.run.steps
    steps = max(steps, about["step"])
    return Record(path, config, agent, *logged, steps, about["criterion"], is_finished, *marks)


def _reaches(config: Config, scores: dict[int, float], step: int) -> bool:
    """Whether the evaluation at that step has reached the run's target."""
    if (target := config.run.target_score) is None or step not in scores:
        return False
    return scores[step] <= target if config.method.criterion_is_loss else scores[step] >= target


def _rose_again(rates: list[float]) -> bool:
    changes = [now / before for before, now in itertools.pairwise(rates) if before > 0]
    after_a_fall = itertools.dropwhile(lambda change: change > 0.999, changes)
    return any(change > 1.001 for change in after_a_fall)


def _rows(path: Path) -> Iterator[dict[str, Any]]:
    if not path.is_file():
        return
    with path.open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(LONGEST_ROW), b""), start=1):
            try:
                row = json.loads(line)
                if type(row["step"]) is not int or not 0 <= row["step"] < 2**53:
                    raise ValueError
            except (ValueError, KeyError, TypeError, RecursionError):
                if len(line) == LONGEST_ROW:
                    raise UsageError(f"Line {number} of {path} is over {LONGEST_ROW:,} bytes.") from None
                if line.endswith(b"\n") and line.strip():  # the last may be in the writing
                    warn(f"The report skips line {number} of {path}, which is not a row of metrics.")
            else:
                yield row


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < _LARGEST
