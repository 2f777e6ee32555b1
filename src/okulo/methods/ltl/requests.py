"""Check the tasks that a user asks for, before any work, and read those that are in files."""

import itertools
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from okulo.config.job import Job
from okulo.core.errors import UsageError, warn
from okulo.core.settings.files import read_text
from okulo.core.spaces import Spaces
from okulo.core.spec import HELD_OUT
from okulo.methods.ltl import task_sets
from okulo.methods.ltl.automaton import tells_apart
from okulo.methods.ltl.cycles import never_ends
from okulo.methods.ltl.formula import show
from okulo.methods.ltl.samplers import FORMS
from okulo.methods.ltl.settings import GrounderSettings, LTLSettings, TaskEvalSettings, TaskSettings
from okulo.methods.ltl.spelling import QUOTED, Alphabet
from okulo.methods.ltl.syntax import check_names, parse
from okulo.methods.ltl.task import read_formula, read_task
from okulo.methods.ltl.task_settings import TaskEvaluation

MAX_FORMULAS = 10_000
MAX_CHARACTERS = 900_000
"""In all the lists of one run, which its config holds."""

S = TypeVar("S", bound=TaskSettings)
_OF_A_PATH = re.compile(r"\.[a-z]{1,4}$|(?<!\\)/(?!\\)", re.IGNORECASE)


def prepare_job(job: Job, flags: Mapping[str, Any]) -> Job:
    overlaps = "overlap" not in flags and job.source.reports_sets()
    return job.with_values(overlap=True) if overlaps else job


def settle(settings: S, spaces: Spaces) -> S:
    """The settings with each file replaced by its formulas, so that the run does not depend on the file."""
    check_names(spaces.propositions)
    alphabet = Alphabet(spaces.propositions, settings.overlap)
    if not settings.has_tasks:
        if isinstance(settings, GrounderSettings):
            raise UsageError("A grounder learns from the rewards of tasks, so --tasks cannot be none.")
        return settings
    tasks = _expand(settings.tasks, alphabet)
    changes: dict[str, object] = {"tasks": tasks}
    if isinstance(settings, LTLSettings):
        changes["evaluators"] = evaluators = _named(settings.evaluators, alphabet)
        tasks += tuple(entry for evaluator in evaluators for entry in evaluator.tasks)
    _check_size(tasks, "The run's task lists")
    settled = settings.model_copy(update=changes)
    check_playable(settled, tuple(dict.fromkeys(tasks)), alphabet)
    for task_set in task_sets.sets_in(tuple(dict.fromkeys(tasks)), alphabet, settings.task_split):
        task_set.check()
    if settled.has_grounder:
        if not settings.grounder_from and all(
            map(never_ends, task_sets.examples(settled.tasks, alphabet, 1))
        ):
            raise UsageError(
                "A grounder learns from tasks that end, and none of these does. Add some, such as "
                "Sequence_1_2, or take a grounder from another run."
            )
        _warn_of_shortcuts(settled.tasks, alphabet)
    return settled


def check_playable(settings: TaskSettings, entries: tuple[str, ...], alphabet: Alphabet) -> None:
    for task_set in task_sets.sets_in(entries, alphabet):
        if "combination" in task_set.sampler.families and not alphabet.overlap:
            raise UsageError(
                f"{task_set.name} asks for two propositions at once, and this env has only one a step."
            )
    if isinstance(settings, LTLSettings) and not settings.is_told_its_goal:
        for formula in filter(never_ends, task_sets.examples(entries, alphabet, 1)):
            raise UsageError(
                f"{show(formula, alphabet.names)[:80]} never ends, so the policy must be told each "
                "cycle's goal. That needs --progression full or real, and a --task-encoder other than "
                "compositional or none."
            )


def asked_for(options: Mapping[str, Any], alphabet: Alphabet) -> tuple[str, ...]:
    """The entries for `okulo eval`: none, if it is to use the run's own."""
    if {"task", "tasks"} <= options.keys():
        raise UsageError("Give --task or --tasks, not both.")
    task = options.get("task")
    tasks = TaskEvalSettings.of({"tasks": options.get("tasks", ())}).tasks
    if task is None:
        return _expand(tasks, alphabet)
    if isinstance(task, str) and task_sets.is_name(task):
        raise UsageError(f"--task takes a formula. For a set, write --tasks {task}.")
    read_task(task if isinstance(task, str) else repr(task), alphabet)
    return (task,)


def _expand(entries: tuple[str, ...], alphabet: Alphabet) -> tuple[str, ...]:
    _check_size(entries, "The tasks")
    expanded: list[str] = []
    for entry in entries:
        if task_sets.is_name(entry):
            task_sets.named(entry, len(alphabet.names))
            expanded.append(entry)
        elif os.path.isfile(entry) or _looks_like_a_path(entry):  # noqa: PTH113 (it takes any length)
            expanded += _read_file(Path(entry).expanduser(), alphabet)
            if len(expanded) > MAX_FORMULAS:  # before any more files are read
                _check_size(tuple(expanded), "The tasks")
        elif re.fullmatch(r"[\w+-]{3,}", entry) and not _parses(entry, alphabet):
            raise UsageError(
                f"{entry[:80]!r} is no set of tasks, sampler, file or formula. Sets are named like e54, a32, "
                f"ga321test and e54+depth, and samplers {', '.join(FORMS.values())}."
            )
        else:
            read_task(entry, alphabet)
            expanded.append(entry)
    return tuple(expanded)


def _looks_like_a_path(entry: str) -> bool:
    return bool(_OF_A_PATH.search(re.sub(QUOTED, " ", entry))) and not any(sign in entry for sign in "()&|!")


def _parses(text: str, alphabet: Alphabet) -> bool:
    try:
        parse(text, alphabet.names)
    except UsageError:
        return False
    return True


def _read_file(path: Path, alphabet: Alphabet) -> list[str]:
    """One formula a line. `#` starts a comment, and the quotes and commas of a spreadsheet are dropped."""
    lines = (_unquoted(line.partition("#")[0].strip(" \t\xa0\x1a,;")) for line in read_text(path).split("\n"))
    numbered = [(number, line) for number, line in enumerate(lines, start=1) if line.strip()]
    if not numbered:
        raise UsageError(f"{path} holds no formula. Write one a line, such as F(a & F b).")
    _check_size(tuple(line for _, line in numbered), f"The tasks in {path}")
    # A slip in the last line is found before any automaton is built.
    for read, (number, line) in itertools.product((read_formula, read_task), numbered):
        try:
            read(line, alphabet)
        except UsageError as error:
            raise UsageError(f"{path}, line {number}: {error}") from None
    return [line for _, line in numbered]


def _unquoted(line: str) -> str:
    """A spreadsheet puts a cell in quotes, and doubles those of a name inside it."""
    cell = re.fullmatch(r'"((?:[^"]|"")*)"', line)
    return cell[1].replace('""', '"') if cell else line.strip("'\u201c\u201d")


def _check_size(entries: tuple[str, ...], what: str) -> None:
    if (
        len(entries) > MAX_FORMULAS
        or sum(len(entry.encode(errors="replace")) for entry in entries) > MAX_CHARACTERS
    ):
        raise UsageError(
            f"{what} are past the limit of {MAX_FORMULAS:,} formulas or {MAX_CHARACTERS:,} bytes."
        )


def _named(evaluators: tuple[TaskEvaluation, ...], alphabet: Alphabet) -> tuple[TaskEvaluation, ...]:
    """Each with a name of its own, under which its scores are logged."""
    named: dict[str, TaskEvaluation] = {}
    for evaluator in evaluators:
        first = evaluator.tasks[0]
        stem = evaluator.name or (Path(first).stem if _looks_like_a_path(first) else first)
        stem = re.sub(r"[^\w+-]+", "_", stem)[:40].strip("_")
        stem += "-sampled" * (evaluator.sampled and not evaluator.name)
        options = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        name = next(option for option in options if option not in (*named, HELD_OUT))
        named[name] = evaluator.model_copy(update={"name": name, "tasks": _expand(evaluator.tasks, alphabet)})
    return tuple(named.values())


def _warn_of_shortcuts(entries: tuple[str, ...], alphabet: Alphabet) -> None:
    """A relabelling that keeps every reward is one that no grounder can rule out."""
    if any(map(task_sets.is_name, entries)) or alphabet.overlap:
        return
    tasks = task_sets.written_in(entries, alphabet)
    formulas = dict.fromkeys(task.formula for task in tasks if not task.is_endless)
    labels = (*alphabet.names, "no proposition")
    for one, other in itertools.combinations(range(len(labels)), 2):
        if formulas and not tells_apart(formulas, 1 << one, 1 << other):
            warn(
                f"No reward of these tasks tells {labels[one]} from {labels[other]}, so the grounder may "
                "confuse them on other tasks. Add tasks that treat them differently."
            )
            return
