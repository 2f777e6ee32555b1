"""LTL instructions, with symbols grounded from reward: the core's PPO or A2C behind two wrappers."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from okulo.buffers.rollouts import rollout_bytes
from okulo.core import seeding
from okulo.core.errors import UsageError, warn
from okulo.core.settings.values import steps_in
from okulo.core.spaces import Spaces
from okulo.core.state import State
from okulo.core.trainer import Context, Stage, StepResult, Trainer
from okulo.methods.a2c.a2c import A2C
from okulo.methods.common.agent import initialising
from okulo.methods.ltl import pretrained, task_sets
from okulo.methods.ltl.bootcamp import bootcamp_for
from okulo.methods.ltl.evaluator import LTLEvaluator
from okulo.methods.ltl.formula import Formula
from okulo.methods.ltl.grounding.school import School
from okulo.methods.ltl.networks.compositional import MAX_NODES
from okulo.methods.ltl.policy import LTLPolicy
from okulo.methods.ltl.progression import ProgressionWrapper
from okulo.methods.ltl.reward import LTLRewardWrapper
from okulo.methods.ltl.settings import LTLSettings
from okulo.methods.ltl.task_observation import with_task
from okulo.methods.ppo.ppo import PPO


class LTLTrainer(Trainer):
    """Three stages, of which the first two may be missing:

    1. `bootcamp`: the task encoder learns to follow tasks, without the env;
    2. `warmup`: the grounder learns from random play;
    3. `train`: the policy learns, and the grounder beside it until it stops gaining.
    """

    policy: LTLPolicy
    make_policy = staticmethod(LTLPolicy)
    evaluator = LTLEvaluator

    def __init__(self, settings: LTLSettings, context: Context) -> None:
        self.settings, self.context = settings, context
        envs, names = context.envs, context.envs.spaces.propositions
        with initialising(context.seed, "policy"):
            self.policy = policy = LTLPolicy(settings, envs.spaces, context.encoder).to(context.device)
        pretrained.load_parts(policy, settings, context.pretrained)
        if policy.network.tree:
            entries = settings.tasks + tuple(x for evaluator in settings.evaluators for x in evaluator.tasks)
            if task_sets.largest(entries, names) > MAX_NODES:
                raise UsageError(f"The compositional encoder takes formulas of at most {MAX_NODES} tokens.")

        self._met: set[Formula] = set()  # in this unit of work
        self.school = self.progression_wrapper = None
        if policy.grounder and not (settings.grounder_from and settings.freeze_grounder):
            self.school = School(policy.grounder, settings, context)
        if settings.has_tasks:
            # The same for every worker, if they are to share each rollout's task.
            rank = 0 if settings.one_task_per_rollout else context.workers.rank
            seed = seeding.derive(context.seed, "tasks", rank)
            source = task_sets.source_of(settings.tasks, names, seed, settings.task_split)
            reward_wrapper = LTLRewardWrapper(
                envs, source, settings.gamma, settings.task_steps, policy.reader is None
            )
            buffer = self.school.buffer if self.school else None
            envs = self.progression_wrapper = ProgressionWrapper(
                reward_wrapper, settings.progression, policy.reader, buffer, self._met
            )
        learner = PPO if settings.learner == "ppo" else A2C
        self.learner = learner(settings, replace(context, envs=envs, policy=policy.network))

        self.bootcamp = bootcamp_for(settings, context, self._met) if settings.has_bootcamp else None
        self.is_warming_up = bool(self.school and not settings.grounder_from and self._warmup_steps)
        if self.is_warming_up and self._warmup_steps >= context.total_steps:
            raise UsageError(
                f"A warm-up of {self._warmup_steps:,} steps could take the whole run. Lower --warmup-steps, "
                "or use `okulo train grounder` for the grounder alone."
            )
        self.steps = self._simulated_steps = self._updates = 0

    @staticmethod
    def memory_bytes(settings: LTLSettings, spaces: Spaces, num_envs: int) -> tuple[int, str]:
        return rollout_bytes(settings, with_task(spaces, settings.progression), num_envs)

    @property
    def simulated_steps(self) -> int:
        return self._simulated_steps

    @property
    def stage(self) -> Stage | None:
        if self.bootcamp:
            return Stage("bootcamp", self._simulated_steps, self.bootcamp.context.total_steps)
        return Stage("warm-up", self.steps, self._warmup_steps) if self.is_warming_up else None

    def train_step(self) -> StepResult:
        if self.bootcamp:
            work = self._rehearse(self.bootcamp)
        else:
            work = self._warm_up() if self.is_warming_up else self._train()
        if self.policy.met:
            for codes in self.context.workers.gather([formula.code for formula in self._met]):
                self.policy.met.add(codes)
        self._met.clear()
        return work

    def _rehearse(self, bootcamp: PPO) -> StepResult:
        work = bootcamp.train_step()
        self._simulated_steps = bootcamp.steps
        if bootcamp.steps >= bootcamp.context.total_steps:
            weights = bootcamp.policy.get_submodule("task_encoder").state_dict()
            self.policy.network.get_submodule("task_encoder").load_state_dict(weights)
            self.bootcamp = None
        return work._replace(gauges={"steps": bootcamp.steps}, stage="bootcamp")

    def _warm_up(self) -> StepResult:
        school, progression_wrapper = self.school, self.progression_wrapper
        assert school
        assert progression_wrapper
        work, steps = school.warm_up(
            progression_wrapper.inner, self.settings, self._warmup_steps - self.steps
        )
        self.steps = self.learner.steps = self.steps + steps
        if school.lessons.has_stopped or self.steps >= self._warmup_steps:
            self.is_warming_up = False
            if school.lessons.rounds == 0:
                warn(
                    "The grounder learned nothing in its warm-up: too few random walks were rewarded. Raise "
                    "--warmup-steps or --walk-hold, or add short tasks."
                )
            school.lessons.keep_best()
            school.lessons.start_over()
            progression_wrapper.restart(np.ones(progression_wrapper.num_envs, bool))
            if self.settings.freeze_grounder:
                school.buffer.close()
        return work._replace(stage="warmup")

    def _train(self) -> StepResult:
        settings, school, progression_wrapper = self.settings, self.school, self.progression_wrapper
        if progression_wrapper:
            progression_wrapper.bonus, progression_wrapper.inner.gamma = (
                settings.progress_bonus,
                settings.gamma,
            )
            if settings.one_task_per_rollout:
                progression_wrapper.inner.assign(self._updates)
                progression_wrapper.restart(np.ones(progression_wrapper.num_envs, bool))
        work = self.learner.train_step()
        self.steps, self._updates = self.learner.steps, self._updates + 1
        metrics, gauges = work.metrics, {"updates": float(self._updates)}
        if school:
            if school.buffer.is_open and self._updates % settings.grounder_every == 0:
                metrics = metrics | school.lessons.take_round(settings)
            gauges |= school.gauges()
            if school.lessons.has_stopped:
                school.buffer.close()
        return StepResult(metrics, work.episodes, gauges)

    def pictures(self) -> Iterator[tuple[str, np.ndarray]]:
        return self.learner.pictures()

    def state_dict(self) -> State:
        return {
            "counts": [self._simulated_steps, self._updates],
            "is_warming_up": self.is_warming_up,
            "learner": self.learner.state_dict(),
            "bootcamp": self.bootcamp and self.bootcamp.state_dict(),
            "grounder": self.policy.grounder and dict(self.policy.grounder.state_dict()),
            "school": self.school and self.school.state_dict(),
            "met": self.policy.met and self.policy.met.get_extra_state(),
        }

    def load_state_dict(self, state: State) -> None:
        self.learner.load_state_dict(state["learner"])
        self.steps, (self._simulated_steps, self._updates) = self.learner.steps, state["counts"]
        self.is_warming_up = state["is_warming_up"]
        if state["bootcamp"]:
            self.bootcamp = self.bootcamp or bootcamp_for(self.settings, self.context, self._met)
            self.bootcamp.load_state_dict(state["bootcamp"])
        else:
            self.bootcamp = None
        if self.policy.grounder:
            self.policy.grounder.load_state_dict(state["grounder"])
        if self.policy.met:
            self.policy.met.set_extra_state(state["met"])
        if self.school:
            self.school.load_state_dict(state["school"])
            self.school.buffer.drop_open_episodes(self.context.envs.first)

    def change(self, **settings: Any) -> None:
        self.settings = self.learner.settings = self.settings.changed(settings)

    @property
    def _warmup_steps(self) -> int:
        return steps_in(self.settings.warmup_steps, self.context.total_steps)
