"""What each round leaves behind: its real steps, and the weights of model and agent."""

import numpy as np
from torch import nn

from okulo.core.state import State
from okulo.methods.simple.experience import Experience, Rows, sealed


class Archive:
    training: Experience
    held_out: Experience

    def __init__(self, stack: int) -> None:
        self._stack = stack
        self.rounds: list[State] = []
        """Each has `step`, and the chunks `data` and `weights`. Either is None if it was lost."""
        self._older_starts = 0

    @property
    def has_steps(self) -> bool:
        return any(entry["data"] for entry in self.rounds)

    def add(self, rows: Rows, policy: nn.Module, step: int) -> None:
        number = len(self.rounds)
        weights = {name: tensor.cpu().numpy().copy() for name, tensor in policy.state_dict().items()}
        self._extend([rows], is_first=not self.has_steps)
        chunks = {"data": rows.as_chunk(f"data-{number}"), "weights": sealed(f"weights-{number}", weights)}
        self.rounds.append({"step": step, **chunks})

    def starts(self, count: int, newest: bool, opening_share: float, rng: np.random.Generator) -> np.ndarray:
        """Uniformly over steps, so that a short rollout counts no more than its length."""
        starts = rng.choice(self.training.starts[self._older_starts if newest else 0 :], count)
        openings = self.training.openings if len(self.training.openings) else starts  # they may be lost
        return np.where(rng.random(count) < opening_share, rng.choice(openings, count), starts)

    def state_dict(self) -> State:
        return {"rounds": self.rounds}

    def load_state_dict(self, state: State) -> None:
        self.rounds = list(state["rounds"])
        if self.has_steps:
            self._extend([Rows.from_chunk(x["data"]) for x in self.rounds if x["data"]], is_first=True)

    def _extend(self, rounds: list[Rows], is_first: bool) -> None:
        parts = [] if is_first else [(self.training.rows, self.held_out.rows)]
        parts += [rows.split(self._stack) for rows in rounds]
        self.training, self.held_out = (
            Experience(Rows.joined(x), self._stack) for x in zip(*parts, strict=True)
        )
        self._older_starts = len(self.training.starts) - int(parts[-1][0].is_step.sum())
