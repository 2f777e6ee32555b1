"""Score a policy on tasks, and its grounder on fresh maps."""

from collections.abc import Callable

import numpy as np

from okulo import seeding
from okulo.envs.wrappers import Wrapper
from okulo.errors import warn
from okulo.interfaces.envs import Envs, Step
from okulo.interfaces.examiner import Examiner, Trial
from okulo.ltl import task_sets
from okulo.ltl.captions import Captioned
from okulo.ltl.follower import Follower
from okulo.ltl.formula import FALSE, TRUE, Token, show
from okulo.ltl.grounding.scores import confusion_of, scores_of
from okulo.ltl.policy import InstructedPolicy
from okulo.ltl.referee import Referee
from okulo.ltl.task import read_task
from okulo.settings.ltl import LTLSettings, TaskSettings

_SAMPLE = 200  # training tasks that show which operators a policy has met
_OPERATORS = {Token.NEXT: "X", Token.UNTIL: "U", Token.EVENTUALLY: "F", Token.NOT: "!"}


class TaskExaminer(Examiner):
    """Checkpoints are chosen on the training tasks with fresh maps, which leaves the test set unseen."""

    settings: TaskSettings
    policy: InstructedPolicy
    gamma = 0.94

    def validation(self) -> list[Trial]:
        return [self._trial(self.settings.tasks)]

    def test(self, tasks: tuple[str, ...]) -> Trial:
        letters = len(self.policy.spaces.propositions)
        return self._trial(tasks or tuple(task_sets.held_out(x, letters) for x in self.settings.tasks))

    def inspect(self, make_envs: Callable[[int], Envs], seed: int) -> dict[str, float]:
        if not (grounder := self.policy.grounder):
            return {}
        confusion = confusion_of(grounder, self.settings, make_envs, seed)
        return scores_of(confusion, self.policy.spaces.propositions)

    def _trial(
        self, tasks: tuple[str, ...], name: str = "", episodes: int = 0, sampled: bool = False
    ) -> Trial:
        policy, names = self.policy, self.policy.spaces.propositions

        def prepare(envs: Envs, seed: int, filming: bool) -> Envs:
            source = task_sets.source_of(tasks, names, seeding.derive(seed, "tasks"))
            referee = Referee(envs, source, self.gamma, self.settings.task_steps, policy.reader is None)
            follower = Follower(referee, policy.progression or "none", policy.reader)
            return Captioned(follower, policy.reader is not None) if filming else self._scored(follower)

        shown = [x if task_sets.is_name(x) else show(read_task(x, names).formula, names) for x in tasks[:3]]
        about = {"tasks": ", ".join(shown) + (f" and {len(tasks) - 3:,} more" if tasks[3:] else "")}
        return Trial(name, episodes, float(sampled), prepare, about | {"gamma": self.gamma})

    def _scored(self, follower: Follower) -> Envs:
        return follower


class LTLExaminer(TaskExaminer):
    settings: LTLSettings

    def __init__(self, settings: LTLSettings, policy: InstructedPolicy) -> None:
        super().__init__(settings, policy)
        self.gamma = settings.gamma
        self.criterion = "discounted_return" if settings.has_tasks else "mean"

    def validation(self) -> list[Trial]:
        if not self.settings.has_tasks:
            return [Trial()]
        trials = [self._trial(x.tasks, x.name, x.episodes, x.sampled) for x in self.settings.evaluators]
        return trials or super().validation()

    def test(self, tasks: tuple[str, ...]) -> Trial:
        if not self.settings.has_tasks:
            return self._trial(tasks) if tasks else Trial()
        if tasks and (unmet := self._operators(tasks) - self._operators(self.settings.tasks)):
            warn(
                f"The run never trained on tasks with {' or '.join(sorted(unmet))}, so it may not obey these."
            )
        return super().test(tasks)

    def _operators(self, entries: tuple[str, ...]) -> set[str]:
        formulas = task_sets.examples(entries, self.policy.spaces.propositions, _SAMPLE)
        return {name for token, name in _OPERATORS.items() if any(token in f.code for f in formulas)}


class GrounderExaminer(TaskExaminer):
    """An episode scores 1 if the grounder foretold its reward, and 0 if not. That takes no labels."""

    def _scored(self, follower: Follower) -> Envs:
        return _Agreement(follower)


class _Agreement(Wrapper):
    inner: Follower

    def step(self, actions: np.ndarray) -> Step:
        step = super().step(actions)
        believed = [{TRUE: 1, FALSE: -1}.get(remaining, 0) for _, remaining in self.inner.latest]
        episodes = [x._replace(score=float(x.score == believed[x.env]), measures={}) for x in step.episodes]
        return step._replace(episodes=episodes)
