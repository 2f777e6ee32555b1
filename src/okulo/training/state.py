"""What the training loop itself remembers."""

import statistics
from dataclasses import dataclass, field

_FEWEST_SCORED = 10


@dataclass
class LoopState:
    """The step at which the loop last did each duty, and what it found. A checkpoint holds it."""

    logged: int = 0
    """Simulated steps count here too."""
    evaluated: int = 0
    recorded: int = 0
    """The step of the last video."""
    episodes: int = 0
    metrics_size: int = 0
    latest_scores: list[float] = field(default_factory=list)
    """Those that the progress line averages."""
    longest_episode: int = 0
    skipped: int = 0
    """The step of the last evaluation that was left out to save time."""
    eval_steps: int = 0
    """What all evaluations have taken."""
    last_eval_steps: int = 0
    ended_within: int = 0
    """If a callback has ended the run: its `steps` at that time."""
    eval_score: float | None = None
    best_score: float | None = None
    best_step: int | None = None
    eval_is_cut: bool = False
    best_is_cut: bool = False
    stale: int = 0
    """Evaluations since the last gain."""
    budget: int = 0
    """The run's `steps` at the last evaluation."""
    evaluations: int = 0
    recent: list[float] = field(default_factory=list)
    """The latest training scores, as many as the job's TrainBudget keeps."""
    earlier_episodes: int = 0
    """Those before the job's TrainBudget began."""
    branch: int = 0
    changes: int = 0
    """How many of the run's `changes` are in force."""

    @property
    def round_score(self) -> float | None:
        """Earlier episodes had other settings, and may be a donor's. They only fill up a short round."""
        own = self.recent[-max(self.episodes - self.earlier_episodes, _FEWEST_SCORED) :]
        return statistics.fmean(own) if own else None
