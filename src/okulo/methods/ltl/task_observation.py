"""What a policy is told about its task, as one more part of its observation."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from okulo.core.spaces import Part, Spaces
from okulo.methods.ltl.formula import FALSE, MAX_SIZE, Formula
from okulo.methods.ltl.task import Task

TASK = "(task)"
"""The part's name. It holds a formula's tokens, so it means the same in every process."""


def with_task(spaces: Spaces, progression: str) -> Spaces:
    if progression == "partial":
        part = Part("vector", (len(spaces.propositions),), "int8")
    else:
        part = Part("vector", (MAX_SIZE,), "uint8")
    return replace(spaces, parts=spaces.parts | {TASK: part})


def task_observation(
    progression: str, tasks: Sequence[Task], remaining: Sequence[Formula], letters: int
) -> np.ndarray:
    if progression == "partial":
        return np.array([_effects(*pair, letters) for pair in zip(tasks, remaining, strict=True)], np.int8)
    formulas = [task.formula for task in tasks] if progression == "none" else remaining
    return np.array([f.code for f in formulas], f"S{MAX_SIZE}").view(np.uint8).reshape(-1, MAX_SIZE)


def codes_in(tokens: np.ndarray) -> list[bytes]:
    """The formulas' codes, from rows of `task_observation`."""
    return np.ascontiguousarray(tokens).view(f"S{MAX_SIZE}")[:, 0].tolist()  # which drops the padding


def _effects(task: Task, remaining: Formula, letters: int) -> list[int]:
    """For each proposition: -1 if it would fail the task, +1 if it would change it otherwise, else 0."""
    following = (task.advance(remaining, symbol) for symbol in range(letters))
    return [-1 if f is FALSE else f is not remaining for f in following]
