"""What a report knows of each run. It only reads, so a run may be training meanwhile."""

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from okulo.errors import UsageError, warn
from okulo.run import checkpoints, folder
from okulo.run.config import Config
from okulo.run.folder import PathLike
from okulo.run.journal import Journal
from okulo.run.metrics import METRICS
from okulo.run.stints import Standing

TRAINING = "train/score"
DEEPEST, LONGEST_ROW = 4, 1_000_000
_LARGEST = 1e100  # sums of such values stay finite


@dataclass(frozen=True)
class Record:
    path: Path
    config: Config
    agent: Path
    """Its own folder; or for a population, its best member's."""
    curves: dict[str, dict[int, float]]
    """The training score and each evaluated figure, by step."""
    steps: int
    criterion: str
    is_finished: bool

    @property
    def figure(self) -> str:
        """What it is judged by."""
        config = self.config
        if not config.run.eval_every:
            return TRAINING
        has_unseen = config.levels and config.levels.num_levels and config.method.plays
        return f"eval/{'unseen/' * bool(has_unseen)}{self.criterion}"


def find(runs: PathLike | Sequence[PathLike]) -> list[Record]:
    """Each run once. A folder that is no run stands for the runs below it."""
    found: dict[Path, Record] = {}
    for given in [runs] if isinstance(runs, str | os.PathLike) else runs:
        top = Path(given).expanduser()
        for path in list(_runs_below(top, DEEPEST)) or [top]:
            seeds = []
            with _leaving_out(path, unless=top):
                seeds = _seeds(path)
            for own, config in seeds:
                with _leaving_out(own, unless=top):
                    found[own.resolve()] = found.get(own.resolve()) or _record(own, config)
    if not found:
        raise UsageError("There is no run to report on.")
    return list(found.values())


@contextlib.contextmanager
def _leaving_out(path: Path, unless: Path) -> Iterator[None]:
    """A run that was named itself must be readable."""
    try:
        yield
    except UsageError as error:
        if path == unless:
            raise
        warn(f"The report leaves out {path}. {error}")


def _runs_below(path: Path, depth: int) -> Iterator[Path]:
    if (path / folder.CONFIG).is_file():
        yield path
    elif depth and path.is_dir():
        for child in sorted(path.iterdir()):
            if not child.name.startswith("."):
                yield from _runs_below(child, depth - 1)


def _seeds(path: Path) -> list[tuple[Path, Config]]:
    config = folder.read_config(path)
    if config.run.copies == 1:
        return [(path, config)]
    copies = folder.copy_paths(path, config).items()  # some may wait for their turn
    return [(own, config.with_values(seed=seed, copies=1)) for seed, own in copies]


def _record(path: Path, config: Config) -> Record:
    journal = Journal.read(path) if config.tuning else None
    agent = folder.member_path(path, (journal and journal.best) or 0) if config.tuning else path
    curves: dict[str, dict[int, float]] = {}
    steps = 0
    for row in _rows(agent / METRICS):
        steps = row["step"]
        for name, value in row.items():
            if (name == TRAINING or name.startswith("eval/")) and _is_number(value):
                curves.setdefault(name, {})[steps] = value
    checkpoint = checkpoints.newest(agent, policy_only=True)
    if checkpoint is None:
        return Record(path, config, agent, curves, steps, _criterion(curves), is_finished=False)
    about = checkpoint.about_policy()
    is_finished = Standing(about["step"], *about["standing"]).is_over and steps <= about["step"]
    if is_finished and about["step"] < config.run.steps:  # it ended early, or waits for its turn to go on
        is_finished = folder.read_config(agent).run.steps == config.run.steps
    return Record(path, config, agent, curves, max(steps, about["step"]), about["criterion"], is_finished)


def _criterion(curves: dict[str, Any]) -> str:
    """Before the first checkpoint names it."""
    return next((x for x in ("loss", "discounted_return") if f"eval/{x}" in curves), "mean")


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
