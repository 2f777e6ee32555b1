"""The episodes that a grounder learns from: a task, observations and one reward. Never a label."""

import zlib
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from okulo.core.envs import Step
from okulo.core.errors import warn
from okulo.core.spaces import Observations, Spaces
from okulo.core.state import State
from okulo.methods.ltl.automaton import MAX_EDGES, MAX_STATES, is_surely_small
from okulo.methods.ltl.formula import Formula, decode
from okulo.methods.ltl.settings import TaskSettings
from okulo.methods.ltl.task import Task

_VALIDATE_EVERY = 5


class Entry(NamedTuple):
    formula: Formula
    reward: int
    """That of the last step. All before it paid nothing."""
    frames: bytes
    """Its distinct observations, compressed. A map would be smaller, but it would be the labels."""
    order: np.ndarray
    """[T]: which of them each step showed."""


class EpisodeBuffer:
    """Keeps episodes that were rewarded, or that a belief ended. Those that ran out of time teach little."""

    def __init__(self, settings: TaskSettings, spaces: Spaces, num_envs: int) -> None:
        self.training: deque[Entry] = deque(maxlen=settings.grounder_buffer_size)
        self.validation: deque[Entry] = deque(maxlen=settings.grounder_buffer_size // (_VALIDATE_EVERY - 1))
        self.kept = 0
        self.is_open = True
        self._overlap = settings.overlap
        self._max_steps = settings.grounder_max_steps
        self._row = np.dtype(
            [(str(i), x.dtype, x.stacked_shape) for i, x in enumerate(spaces.parts.values())]
        )
        self._names = list(spaces.parts)
        # Each step is a batch and needs no copy, since envs never write to what they have handed out.
        self._pages: list[list[tuple[Observations, int]]] = [[] for _ in range(num_envs)]
        self._is_too_long = [False] * num_envs

    def write(self, step: Step, tasks: Sequence[Task], mistaken: np.ndarray | bool = False) -> None:
        if not self.is_open:
            return
        for env, page in enumerate(self._pages):
            if len(page) == self._max_steps:
                page.clear()
                self._is_too_long[env] = True
            elif not self._is_too_long[env]:
                page.append((step.next_observation, env))
        for env in np.flatnonzero((step.reward != 0) | mistaken).tolist():
            task = tasks[env]
            if not (self._is_too_long[env] or task.is_endless) and _has_automaton(task, self._overlap):
                self.kept += 1
                entry = Entry(task.formula, int(step.reward[env]), *self._pack(self._pages[env]))
                (self.training if self.kept % _VALIDATE_EVERY else self.validation).append(entry)
        self.drop_open_episodes(step.terminated | step.truncated | mistaken)

    def drop_open_episodes(self, which: np.ndarray) -> None:
        for env in np.flatnonzero(which).tolist():
            self._pages[env] = []
            self._is_too_long[env] = False

    def close(self) -> None:
        """Keep nothing, now or later."""
        self.is_open = False
        self.training.clear()
        self.validation.clear()
        self._pages = [[] for _ in self._pages]

    def unpack(self, packed: Sequence[bytes]) -> tuple[Observations, list[int]]:
        """The distinct observations of several entries as one batch, and how many each has."""
        parts = [zlib.decompress(frames) for frames in packed]
        rows = np.frombuffer(bytearray().join(parts), self._row)
        batch = {name: np.ascontiguousarray(rows[str(index)]) for index, name in enumerate(self._names)}
        return batch, [len(part) // self._row.itemsize for part in parts]

    def sizes(self) -> dict[str, float]:
        validated = self.kept // _VALIDATE_EVERY
        return {
            "grounder/buffer": len(self.training),
            "grounder/buffer_total": self.kept - validated,
            "grounder/validation_buffer": len(self.validation),
            "grounder/validation_buffer_total": validated,
        }

    def state_dict(self) -> State:
        entries = [*self.training, *self.validation]
        packed = [(entry.frames, entry.order) for entry in entries] + [self._pack(x) for x in self._pages]
        return {
            "is_open": self.is_open,
            "kept": self.kept,
            "is_too_long": self._is_too_long,
            "training": len(self.training),
            "tasks": [(entry.formula.code.hex(), entry.reward) for entry in entries],
            "sizes": np.array([(len(frames), len(order)) for frames, order in packed]),
            "frames": np.frombuffer(b"".join(frames for frames, _ in packed), np.uint8),
            "orders": np.concatenate([order for _, order in packed]),
        }

    def load_state_dict(self, state: State) -> None:
        self.close()
        self.is_open = state["is_open"]
        self.kept = state["kept"]
        self._is_too_long = [*state["is_too_long"]]
        ends = state["sizes"].cumsum(0)[:-1]
        frames = (array.tobytes() for array in np.split(state["frames"], ends[:, 0]))
        packed = zip(frames, np.split(state["orders"].copy(), ends[:, 1]), strict=True)
        for index, (code, reward) in enumerate(state["tasks"]):
            entry = Entry(decode(bytes.fromhex(code)), reward, *next(packed))
            (self.training if index < state["training"] else self.validation).append(entry)
        for page, (compressed, order) in zip(self._pages, packed, strict=True):
            batch, _ = self.unpack([compressed])
            page += [(batch, row) for row in order.tolist()]

    def _pack(self, page: list[tuple[Observations, int]]) -> tuple[bytes, np.ndarray]:
        numbers: dict[bytes, int] = {}
        rows = (b"".join([batch[name][row].tobytes() for name in self._names]) for batch, row in page)
        order = [numbers.setdefault(row, len(numbers)) for row in rows]
        return zlib.compress(b"".join(numbers), level=1), np.array(order, np.int16)


def _has_automaton(task: Task, overlap: bool) -> bool:
    if (task.is_written and not overlap) or is_surely_small(task.formula, overlap):
        return True
    limits = f"{MAX_STATES:,} states or {MAX_EDGES:,} edges"
    warn(f"The grounder does not learn from tasks whose automaton may have over {limits}.")
    return False
