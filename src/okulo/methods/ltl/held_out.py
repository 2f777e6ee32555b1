"""Tell a run's training tasks from those that it can be tested on."""

from collections.abc import Sequence
from typing import NamedTuple

from okulo.methods.ltl import task_sets
from okulo.methods.ltl.formula import Formula
from okulo.methods.ltl.spelling import Alphabet
from okulo.methods.ltl.task import Task, read_task
from okulo.methods.ltl.task_sets import Source, TaskSet
from okulo.methods.ltl.task_settings import Split


class TrainingTasks:
    """Every formula that a run may have drawn as a task. Of fresh draws, it knows only a bound."""

    def __init__(self, entries: Sequence[str], alphabet: Alphabet, split: Split) -> None:
        self.alphabet = alphabet
        self.split = split
        self.sets = task_sets.sets_in(tuple(dict.fromkeys(entries)), alphabet, split)
        lists = [task_sets.written_in(entries, alphabet), *(x.tasks for x in self.sets if not x.is_online)]
        self._listed = {task.formula for tasks in lists for task in tasks}
        self._online = [(x.sampler.largest, x.leaves_out) for x in self.sets if x.is_online]

    def __contains__(self, formula: Formula) -> bool:
        return formula in self._listed or any(
            len(formula.code) <= largest and not leaves_out(formula) for largest, leaves_out in self._online
        )

    def others_in(self, entry: str) -> list[Task]:
        """The tasks of a set or formula that are not among these."""
        if task_sets.is_name(entry):
            tasks = task_sets.named(entry, len(self.alphabet.names), self.split).tasks
        else:
            tasks = [read_task(entry, self.alphabet)]
        return [task for task in tasks if task.formula not in self]


class Selection(NamedTuple):
    """An evaluation's tasks. A test set always loses the run's training tasks, if that leaves it any."""

    entries: tuple[str, ...]
    training: TrainingTasks
    strict: bool = False
    """Whether every other set loses them too."""

    def source(self, seed: int) -> Source:
        return task_sets.source_of(
            self.entries, self.training.alphabet, seed, self.training.split, self._kept
        )

    @property
    def is_held_out(self) -> bool:
        """Whether none of its tasks can be a training task."""
        training = self.training
        if any(task.formula in training for task in task_sets.written_in(self.entries, training.alphabet)):
            return False
        return all(
            self._kept(x) or not (x.is_online or any(task.formula in training for task in x.tasks))
            for x in task_sets.sets_in(self.entries, training.alphabet, training.split)
        )

    def _kept(self, task_set: TaskSet) -> list[Task] | None:
        return (self.training.others_in(task_set.name) or None) if task_set.is_test or self.strict else None


def held_out_from(training: TrainingTasks, evaluated: Sequence[str]) -> Selection | None:
    """The test sets of the run's own sets, or failing those the `evaluated` tasks that it never drew."""
    for entries in ([x.test_name for x in training.sets], evaluated):
        if kept := tuple(entry for entry in dict.fromkeys(entries) if training.others_in(entry)):
            return Selection(kept, training, strict=True)
    return None
