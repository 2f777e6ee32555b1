"""Progress on stderr: bars on a terminal, and an occasional line in a log."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from rich import progress as bars

_SECONDS_BETWEEN_LINES = 15


class ProgressLine(NamedTuple):
    label: str
    step: int
    total: int
    note: str


Report = Callable[[ProgressLine], None]


@contextlib.contextmanager
def display(enabled: bool) -> Iterator[Report]:
    if not (enabled and sys.stderr.isatty()):
        yield _Lines() if enabled else lambda status: None
        return
    from rich import progress as bars
    from rich.console import Console
    from rich.table import Column

    if not (console := Console(stderr=True)).is_interactive:
        yield _Lines()
    else:
        with bars.Progress(
            bars.TextColumn(
                "{task.description}", markup=False, table_column=Column(no_wrap=True, max_width=24)
            ),
            bars.BarColumn(bar_width=None),
            bars.TaskProgressColumn(),
            bars.TimeRemainingColumn(compact=True, elapsed_when_finished=True),
            bars.TextColumn("{task.fields[note]}", markup=False),
            console=console,
            refresh_per_second=4,
        ) as progress:
            yield _Bars(progress)


class _Bars:
    def __init__(self, progress: "bars.Progress") -> None:
        self._progress = progress
        self._tasks: dict[str, bars.TaskID] = {}

    def __call__(self, status: ProgressLine) -> None:
        if status.label not in self._tasks:
            task = self._progress.add_task(status.label, total=status.total, completed=status.step, note="")
            self._tasks[status.label] = task
        task = self._tasks[status.label]
        self._progress.update(task, total=status.total, completed=status.step, note=status.note)


class _Lines:
    def __init__(self) -> None:
        self._shown: dict[str, tuple[float, int]] = {}

    def __call__(self, status: ProgressLine) -> None:
        when, step = self._shown.get(status.label, (-_SECONDS_BETWEEN_LINES, -1))
        is_due = time.monotonic() - when >= _SECONDS_BETWEEN_LINES or status.step >= status.total
        if is_due and status.step != step:
            self._shown[status.label] = time.monotonic(), status.step
            line = f"{status.label}: {status.step:,} of {status.total:,} steps  {status.note}"
            print(line.rstrip(), file=sys.stderr, flush=True)
