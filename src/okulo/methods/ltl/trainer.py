"""LTL instructions, with symbols grounded from reward: the core's PPO or A2C behind two wrappers."""

from dataclasses import replace

import numpy as np

from okulo.core import seeding
from okulo.core.errors import UsageError, warn
from okulo.core.settings.values import steps_in
from okulo.core.state import State
from okulo.core.trainer import Context, Phase, Status, StepResult, initialising
from okulo.methods.a2c.a2c import A2C
from okulo.methods.ltl import pretrained, task_sets
from okulo.methods.ltl.bootcamp import bootcamp_for
from okulo.methods.ltl.formula import Formula
from okulo.methods.ltl.grounding.learner import GrounderLearner
from okulo.methods.ltl.holding import HeldActions
from okulo.methods.ltl.networks.compositional import MAX_NODES
from okulo.methods.ltl.policy import LTLPolicy
from okulo.methods.ltl.progression import ProgressionWrapper
from okulo.methods.ltl.reward import LTLRewardWrapper
from okulo.methods.ltl.settings import LTLSettings
from okulo.methods.ppo.ppo import PPO


class LTLTrainer:
    """Three phases, of which the first two may be missing:

    1. `bootcamp`: the task encoder learns to follow tasks, without the env;
    2. `warmup`: the grounder learns from random play;
    3. `train`: the policy learns, and the grounder beside it until it stops gaining.
    """

    def __init__(self, settings: LTLSettings, context: Context) -> None:
        self.settings = settings
        self.context = context
        envs = context.envs
        with initialising(context.seed, "policy"):
            self.policy = policy = LTLPolicy(settings, envs.spaces, context.encoder).to(context.device)
        grounder_source = pretrained.load_parts(policy, settings, context)
        if policy.network.tree:
            entries = settings.tasks + tuple(x for evaluator in settings.evaluators for x in evaluator.tasks)
            if task_sets.largest(entries, policy.alphabet) > MAX_NODES:
                raise UsageError(f"The compositional encoder takes formulas of at most {MAX_NODES} tokens.")

        self._met: set[Formula] = set()  # in this `train_step`
        self.grounding = self.progression_wrapper = None
        if policy.grounder and not (settings.grounder_from and settings.freeze_grounder):
            self.grounding = GrounderLearner(policy.grounder, settings, context)
            if grounder_source:
                self.grounding.go_on_from(grounder_source, settings, context.total_steps)
        if settings.has_tasks:
            # The same for every worker, if they are to share each rollout's task.
            rank = 0 if settings.one_task_per_rollout else context.workers.rank
            seed = seeding.derive(context.seed, "tasks", rank)
            source = task_sets.source_of(settings.tasks, policy.alphabet, seed, settings.task_split)
            reward_wrapper = LTLRewardWrapper(
                envs, source, settings.gamma, settings.task_steps, policy.reader is None, settings.overlap
            )
            buffer = self.grounding.buffer if self.grounding else None
            envs = self.progression_wrapper = ProgressionWrapper(
                reward_wrapper, settings.progression, policy.reader, buffer, self._met, policy.confirms
            )
        if settings.learner == "a2c" and len(context.loss_terms) > 1:  # the first is the augmentation's
            raise UsageError("A loss term is added to PPO's loss, so it has no effect with --learner a2c.")
        agent = PPO if settings.learner == "ppo" else A2C
        self._hold = settings.action_hold if settings.has_tasks else 1
        if self._hold > 1:
            envs = HeldActions(envs, self._hold, settings.gamma)
        of_agent = settings.model_copy(update={"gamma": settings.gamma**self._hold})
        self.agent = agent(of_agent, replace(context, envs=envs, policy=policy.network))

        self.bootcamp = bootcamp_for(settings, context, self._met) if settings.has_bootcamp else None
        self.is_warming_up = bool(self.grounding and not settings.grounder_from and self._warmup_steps)
        if self.is_warming_up and self._warmup_steps >= context.total_steps:
            raise UsageError(
                f"A warm-up of {self._warmup_steps:,} steps could take the whole run. Lower --warmup-steps, "
                "or use `okulo train grounder` for the grounder alone."
            )
        self._simulated_steps = self._updates = 0
        self.steps = self.grounding.steps if self.grounding else 0
        self.agent.set_progress(self.steps, context.total_steps)

    @property
    def status(self) -> Status:
        phase = None
        if self.bootcamp:
            phase = Phase("bootcamp", self._simulated_steps, self.bootcamp.total_steps)
        elif self.is_warming_up:
            phase = Phase("warm-up", self.steps, self._warmup_steps)
        return Status(self.steps, self._simulated_steps, phase)

    def train_step(self) -> StepResult:
        if self.bootcamp:
            result = self._pretrain(self.bootcamp)
        else:
            result = self._warm_up() if self.is_warming_up else self._train()
        if self.policy.met:
            for codes in self.context.workers.gather([formula.code for formula in self._met]):
                self.policy.met.add(codes)
        self._met.clear()
        return result

    def _pretrain(self, bootcamp: PPO) -> StepResult:
        result = bootcamp.train_step()
        self._simulated_steps = bootcamp.steps
        if bootcamp.steps >= bootcamp.total_steps:
            weights = bootcamp.policy.get_submodule("task_encoder").state_dict()
            self.policy.network.get_submodule("task_encoder").load_state_dict(weights)
            self.bootcamp = None
        return result._replace(gauges={"steps": bootcamp.steps}, phase="bootcamp")

    def _warm_up(self) -> StepResult:
        grounding = self.grounding
        progression_wrapper = self.progression_wrapper
        assert grounding
        assert progression_wrapper
        result, steps = grounding.walk_and_learn(
            progression_wrapper.inner, self.settings, self.steps, self._warmup_steps - self.steps
        )
        self.steps += steps
        self.agent.set_progress(self.steps, self.context.total_steps)
        if grounding.has_stopped or self.steps >= self._warmup_steps:
            self.is_warming_up = False
            if grounding.rounds == 0:
                warn(
                    "The grounder learned nothing in its warm-up: too few random walks were rewarded. Raise "
                    "--warmup-steps or --walk-hold, or add short tasks."
                )
            grounding.keep_best()
            grounding.start_over()
            self.agent.envs.restart(np.ones(progression_wrapper.num_envs, bool))
            if self.settings.freeze_grounder:
                grounding.buffer.close()
        return result._replace(phase="warmup")

    def _train(self) -> StepResult:
        settings = self.settings
        grounding = self.grounding
        progression_wrapper = self.progression_wrapper
        if progression_wrapper:
            progression_wrapper.bonus = settings.progress_bonus
            progression_wrapper.inner.cycle_reward = settings.cycle_reward
            if settings.one_task_per_rollout:
                progression_wrapper.inner.assign(self._updates)
                self.agent.envs.restart(np.ones(progression_wrapper.num_envs, bool))
        result = self.agent.train_step()
        self.steps += self._hold * (self.agent.steps - self.steps)
        self.agent.set_progress(self.steps, self.context.total_steps)
        self._updates = self._updates + 1
        metrics = result.metrics
        gauges = {"updates": float(self._updates)}
        if grounding:
            learns = grounding.buffer.is_open and not grounding.has_stopped
            if learns and self._updates % settings.grounder_every == 0:
                metrics = {**metrics, **grounding.take_round(settings, self.steps)}
            gauges |= grounding.gauges()
            if grounding.has_stopped:
                grounding.buffer.close()
        return StepResult(metrics, result.episodes, gauges)

    def start_from(self, state: State) -> None:
        """Its task encoder and its grounder have had their first training."""
        self.agent.start_from(state.get("learner", {}))
        self.bootcamp = None
        self.is_warming_up = False

    def state_dict(self) -> State:
        return {
            "counts": [self._simulated_steps, self._updates],
            "is_warming_up": self.is_warming_up,
            "learner": self.agent.state_dict(),
            "bootcamp": self.bootcamp and self.bootcamp.state_dict(),
            "grounder": self.policy.grounder and dict(self.policy.grounder.state_dict()),
            "school": self.grounding and self.grounding.state_dict(),
            "met": self.policy.met and self.policy.met.get_extra_state(),
        }

    def load_state_dict(self, state: State) -> None:
        self.agent.load_state_dict(state["learner"])
        self.steps = self.agent.steps
        (self._simulated_steps, self._updates) = state["counts"]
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
        if self.grounding:
            self.grounding.load_state_dict(state["school"])
            self.grounding.buffer.drop_open_episodes(self.context.envs.first)

    @property
    def _warmup_steps(self) -> int:
        return steps_in(self.settings.warmup_steps, self.context.total_steps)
