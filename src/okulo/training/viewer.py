"""`--render`: watch the policy play in a window while it trains."""

import contextlib
import itertools
import time
from collections.abc import Generator, Iterator
from dataclasses import replace

from okulo.config.job import Job
from okulo.core import seeding
from okulo.core.envs import Envs
from okulo.core.trainer import Trainer
from okulo.evaluation import scoring, video
from okulo.storage import loading
from okulo.training.validation import evaluating

_EPISODES_AT_ONCE = 5


class Viewer:
    """It plays an env of its own, a frame whenever one is due. What the run learns does not change."""

    def __init__(self) -> None:
        self._frames: Iterator[float] = iter(())
        self._due = float("inf")

    @contextlib.contextmanager
    def watching(self, job: Job, trainer: Trainer, envs: Envs) -> Iterator[None]:
        self._trainer = trainer
        self._due = 0.0
        with contextlib.closing(self._play(job, envs)) as self._frames:
            yield

    def advance(self) -> None:
        if (now := time.monotonic()) >= self._due and self._trainer.status.can_evaluate:
            with evaluating(self._trainer.policy):
                fps = next(self._frames, None)
            # However slowly an env renders, half of the time is left to training.
            self._due = now + max(1 / fps, 2 * (time.monotonic() - now)) if fps else float("inf")

    def _play(self, job: Job, envs: Envs) -> Generator[float, None, None]:
        """Until the window is closed."""
        policy = self._trainer.policy
        eval_spec = scoring.settled(loading.evaluator(job.config, policy).test({}), job.config)
        eval_spec = replace(eval_spec, episodes=_EPISODES_AT_ONCE)
        for number in itertools.count():
            source = replace(job.source, statistics=envs.statistics())
            seed = seeding.derive(job.config.run.seed, "viewer", number)
            if (yield from video.shown_frames(policy, source, eval_spec, seed)):
                return
