"""Call the user's callbacks."""

import functools
from collections.abc import Mapping
from pathlib import Path

from okulo.config.job import Job
from okulo.core.callback import Event
from okulo.core.errors import OkuloError
from okulo.core.trainer import Trainer
from okulo.core.usercode import explain, with_traceback
from okulo.core.workers import Workers
from okulo.training.state import LoopState
from okulo.training.validation import evaluating


class Callbacks:
    """Worker 0 alone calls them."""

    def __init__(self, job: Job, trainer: Trainer, workers: Workers, state: LoopState, path: Path) -> None:
        self._callbacks = job.callbacks
        self._trainer = trainer
        self._workers = workers
        self._state = state
        self._path = path
        self._end = functools.partial(setattr, state, "ended_within", job.config.run.steps)

    def tell(self, method: str, row: Mapping[str, float] | None) -> None:
        """Every worker calls it together. `row` is None if nothing has happened."""
        if not self._callbacks:
            return
        if row is not None and self._workers.rank == 0:
            step = self._trainer.status.steps
            event = Event(step, dict(row), self._path, self._trainer.policy, self._end)
            for callback in self._callbacks:
                try:
                    with evaluating(event.policy):
                        getattr(callback, method)(event)
                except Exception as error:
                    failure = OkuloError(
                        f"{type(callback).__name__}.{method} raised {explain(error)}, at step {step:,}. "
                        "The last checkpoint is whole."
                    )
                    raise with_traceback(failure, error) from error
        self._state.ended_within = self._workers.gather(self._state.ended_within)[0]
