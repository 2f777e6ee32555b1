"""Callback: the user's code that hears of a run's progress."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from okulo.core.policy import Policy


@dataclass(frozen=True)
class Event:
    """What a callback is told."""

    step: int
    metrics: Mapping[str, float]
    """The row that was added to `metrics.jsonl`. It is empty for a checkpoint."""
    path: Path
    """The run's folder."""
    policy: "Policy"
    """The one that is being trained. To change it is to change the run."""
    _end: Callable[[], None] = field(repr=False)

    def end_run(self) -> None:
        """The run evaluates, saves and is returned. It counts as finished, until it is given more steps."""
        self._end()


class Callback:
    """Override any of its methods, and pass an instance as `callbacks=[...]` to `train` or `resume`.

    An exception in one stops the run, which can go on from its last checkpoint. What happened after that
    checkpoint then happens again, and callbacks hear of it again.
    """

    def on_log(self, event: Event) -> None:
        """A row of training metrics, such as `train/score`, has been written."""

    def on_evaluation(self, event: Event) -> None:
        """A periodic evaluation, with figures such as `eval/mean`, has been written."""

    def on_checkpoint(self, event: Event) -> None:
        """A checkpoint is on the disk, so `okulo.load(event.path, event.step)` can read it."""
