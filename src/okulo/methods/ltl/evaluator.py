"""Score a policy on tasks, and its grounder on fresh maps."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from okulo.core import seeding
from okulo.core.envs import Envs, Step
from okulo.core.errors import warn
from okulo.core.evaluator import EvalSpec, Evaluator
from okulo.core.spec import HELD_OUT
from okulo.envs.wrappers import Wrapper
from okulo.methods.ltl import requests, task_sets
from okulo.methods.ltl.captions import Captioned
from okulo.methods.ltl.formula import FALSE, TRUE, Token, show
from okulo.methods.ltl.grounding.scores import confusion_of, scores_of
from okulo.methods.ltl.held_out import Selection, TrainingTasks, held_out_from
from okulo.methods.ltl.met import NeverMet
from okulo.methods.ltl.policy import InstructedPolicy, LTLPolicy
from okulo.methods.ltl.progression import ProgressionWrapper
from okulo.methods.ltl.reward import LTLRewardWrapper
from okulo.methods.ltl.settings import LTLSettings, TaskSettings
from okulo.methods.ltl.task import read_task
from okulo.methods.ltl.task_settings import TaskEvaluation

_SAMPLE = 200  # training tasks that show which operators a policy has met
_OPERATORS = {Token.NEXT: "X", Token.UNTIL: "U", Token.EVENTUALLY: "F", Token.NOT: "!", Token.ALWAYS: "G"}


class TaskEvaluator(Evaluator):
    """Checkpoints are chosen on the training tasks with fresh maps, which leaves the test set unseen."""

    settings: TaskSettings
    policy: InstructedPolicy
    gamma = 0.94

    def periodic(self) -> list[EvalSpec]:
        eval_specs = [
            self._eval_spec(self._select(x.tasks), x.name, x.episodes, float(x.sampled))
            for x in self._evaluators
        ]
        eval_specs = eval_specs or [self._on_training_tasks()]
        # A run of format 1 began without this curve.
        if self.settings.task_split == "shared" and self._held_out:
            eval_specs.append(self._eval_spec(self._held_out, HELD_OUT))
        return eval_specs

    def test(self, options: Mapping[str, Any]) -> EvalSpec:
        return self._test(requests.asked_for(options, self.policy.alphabet))

    def _test(self, tasks: tuple[str, ...]) -> EvalSpec:
        requests.check_playable(self.settings, tasks, self.policy.alphabet)
        selection = self._select(tasks) if tasks else self._held_out
        return self._eval_spec(selection) if selection else self._on_training_tasks()

    def inspect(self, make_envs: Callable[[int], Envs], seed: int) -> dict[str, float]:
        if not (grounder := self.policy.grounder):
            return {}
        confusion = confusion_of(grounder, self.settings, make_envs, seed)
        return scores_of(confusion, self.policy.alphabet)

    @property
    def _evaluators(self) -> tuple[TaskEvaluation, ...]:
        return ()

    @functools.cached_property
    def _training(self) -> TrainingTasks:
        entries = self.settings.tasks if self.settings.has_tasks else ()
        return TrainingTasks(entries, self.policy.alphabet, self.settings.task_split)

    @functools.cached_property
    def _held_out(self) -> Selection | None:
        return held_out_from(self._training, [entry for x in self._evaluators for entry in x.tasks])

    def _select(self, entries: tuple[str, ...]) -> Selection:
        return Selection(entries, self._training)

    def _on_training_tasks(self) -> EvalSpec:
        eval_spec = self._eval_spec(self._select(self.settings.tasks))
        return replace(
            eval_spec, about={**eval_spec.about, "tasks": f"{eval_spec.about['tasks']} (training tasks)"}
        )

    def _eval_spec(
        self, selection: Selection, name: str = "", episodes: int = 0, temperature: float | None = None
    ) -> EvalSpec:
        policy = self.policy
        alphabet = policy.alphabet
        tasks = selection.entries

        def prepare(envs: Envs, seed: int, recording: bool) -> Envs:
            source = selection.source(seeding.derive(seed, "tasks"))
            reward_wrapper = LTLRewardWrapper(
                envs, source, self.gamma, self.settings.task_steps, policy.reader is None, alphabet.overlap
            )
            progression_wrapper = ProgressionWrapper(
                reward_wrapper, policy.progression or "none", policy.reader, confirm=policy.confirms
            )
            return (
                Captioned(progression_wrapper, policy.reader is not None)
                if recording
                else self._scored(progression_wrapper)
            )

        shown = [
            x if task_sets.is_name(x) else show(read_task(x, alphabet).formula, alphabet.names)
            for x in tasks[:3]
        ]
        text = ", ".join(shown) + (f" and {len(tasks) - 3:,} more" if tasks[3:] else "")
        about = {"tasks": text, "held_out": selection.is_held_out, "gamma": self.gamma}
        return EvalSpec(name, episodes, temperature, prepare, about)

    def _scored(self, progression_wrapper: ProgressionWrapper) -> Envs:
        return progression_wrapper


class LTLEvaluator(TaskEvaluator):
    settings: LTLSettings
    policy: LTLPolicy

    def __init__(self, settings: LTLSettings, policy: LTLPolicy) -> None:
        super().__init__(settings, policy)
        self.gamma = settings.gamma

    def periodic(self) -> list[EvalSpec]:
        return super().periodic() if self.settings.has_tasks else [EvalSpec()]

    def _test(self, tasks: tuple[str, ...]) -> EvalSpec:
        if not self.settings.has_tasks:
            return super()._test(tasks) if tasks else EvalSpec()
        is_learned = self.settings.task_encoder != "reach-avoid"
        if tasks and is_learned and (unmet := self._operators(tasks) - self._operators(self.settings.tasks)):
            warn(
                f"The run never trained on tasks with {' or '.join(sorted(unmet))}, so it may not obey these."
            )
        eval_spec = super()._test(tasks)
        met = self.policy.met

        def prepare(envs: Envs, seed: int, recording: bool) -> Envs:
            envs = eval_spec.prepare(envs, seed, recording)
            return (
                NeverMet(envs, met)
                if isinstance(envs, ProgressionWrapper) and met and not met.is_full
                else envs
            )

        return replace(eval_spec, prepare=prepare)

    @property
    def _evaluators(self) -> tuple[TaskEvaluation, ...]:
        return self.settings.evaluators

    def _operators(self, entries: tuple[str, ...]) -> set[str]:
        formulas = task_sets.examples(entries, self.policy.alphabet, _SAMPLE)
        return {name for token, name in _OPERATORS.items() if any(token in f.code for f in formulas)}


class GrounderEvaluator(TaskEvaluator):
    """An episode scores 1 if the grounder predicted its reward, and 0 if not. That takes no labels."""

    def _scored(self, progression_wrapper: ProgressionWrapper) -> Envs:
        return _Agreement(progression_wrapper)


class _Agreement(Wrapper):
    inner: ProgressionWrapper

    def step(self, actions: np.ndarray) -> Step:
        step = super().step(actions)
        believed = [(remaining is TRUE) - (remaining is FALSE) for _, remaining in self.inner.latest]
        true = {x.env: x.score - x.measures.get("cycles", 0) for x in step.episodes}
        episodes = [
            x._replace(score=float(true[x.env] == believed[x.env]), measures={}) for x in step.episodes
        ]
        return step._replace(episodes=episodes)
