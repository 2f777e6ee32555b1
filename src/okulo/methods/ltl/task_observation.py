"""What a policy is told about its task, as two more parts of its observation."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from okulo.core.spaces import Observations, Part, Spaces
from okulo.methods.ltl.cycles import Cycle
from okulo.methods.ltl.formula import FALSE, MAX_SIZE, Formula
from okulo.methods.ltl.spelling import Alphabet
from okulo.methods.ltl.task import Task, TaskState, told_of

TASK = "(task)"
"""It holds a formula's tokens, so it means the same in every process."""
CYCLE = "(cycle)"
"""The number of the cycle that is under way, from 1. It is 0 in a task that ends."""


def with_task(spaces: Spaces, progression: str) -> Spaces:
    if progression == "partial":
        part = Part("vector", (len(spaces.propositions),), "int8")
    else:
        part = Part("vector", (MAX_SIZE,), "uint8")
    return replace(spaces, parts=spaces.parts | {TASK: part, CYCLE: Part("vector", (1,), "float32")})


def task_observation(
    progression: str, tasks: Sequence[Task], states: Sequence[TaskState], alphabet: Alphabet
) -> Observations:
    cycles = np.zeros((len(states), 1), np.float32)
    formulas: Sequence[Any] = states
    if Cycle in map(type, states):
        cycles[:, 0] = [x.completed + 1 if isinstance(x, Cycle) else 0 for x in states]
        formulas = [told_of(state, alphabet.overlap) for state in states]
    if progression == "partial":
        effects = [_effects(*pair, len(alphabet.names)) for pair in zip(tasks, formulas, strict=True)]
        return {TASK: np.array(effects, np.int8), CYCLE: cycles}
    return {TASK: tokens_of([x.formula for x in tasks] if progression == "none" else formulas), CYCLE: cycles}


def tokens_of(formulas: Sequence[Formula]) -> np.ndarray:
    return np.array([f.code for f in formulas], f"S{MAX_SIZE}").view(np.uint8).reshape(-1, MAX_SIZE)


def codes_in(tokens: np.ndarray) -> list[bytes]:
    """The formulas' codes, from rows of `tokens_of`."""
    return np.ascontiguousarray(tokens).view(f"S{MAX_SIZE}")[:, 0].tolist()  # which drops the padding


def _effects(task: Task, remaining: Formula, letters: int) -> list[int]:
    """For each proposition: -1 if it would fail the task, +1 if it would change it otherwise, else 0."""
    following = (task.advance(remaining, 1 << index) for index in range(letters))
    return [-1 if f is FALSE else f is not remaining for f in following]
