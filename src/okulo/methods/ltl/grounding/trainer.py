"""`okulo train grounder`: a grounder alone, on random walks."""

import numpy as np
import torch
from torch import Tensor

from okulo.core import Status, seeding
from okulo.core.errors import UsageError
from okulo.core.policy import Inputs
from okulo.core.spaces import Spaces
from okulo.core.state import State
from okulo.core.trainer import Context, CustomEncoder, StepResult, initialising
from okulo.methods.ltl import pretrained
from okulo.methods.ltl.evaluator import GrounderEvaluator
from okulo.methods.ltl.grounding.grounder import Grounder
from okulo.methods.ltl.grounding.learner import GrounderLearner
from okulo.methods.ltl.policy import InstructedPolicy
from okulo.methods.ltl.reward import LTLRewardWrapper
from okulo.methods.ltl.settings import GrounderSettings
from okulo.methods.ltl.task_sets import source_of


class GrounderPolicy(InstructedPolicy):
    """Acts at random, whatever the temperature, and keeps track of its task."""

    grounder: Grounder

    def __init__(self, settings: GrounderSettings, spaces: Spaces, encoder: CustomEncoder | None) -> None:
        super().__init__(spaces, Grounder(settings, spaces), "full", settings.overlap)
        self._hold = settings.walk_hold
        self.rnn_state_size = 1 + spaces.actions.size  # steps left to hold the action, and the action

    def decide(
        self, inputs: Inputs, rnn_state: Tensor, temperature: float, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        actions = torch.from_numpy(self.spaces.actions.random(len(rnn_state), rng)).to(rnn_state.device)
        holds = torch.from_numpy(rng.integers(self._hold, size=(len(rnn_state), 1))).to(rnn_state.device)
        kept = torch.cat([rnn_state[:, :1] - 1, rnn_state[:, 1:]], dim=1)
        rnn_state = torch.where(rnn_state[:, :1] > 0, kept, torch.cat([holds, actions], dim=1).float())
        return rnn_state[:, 1:].to(actions.dtype), rnn_state


class GrounderTrainer:
    """A `train_step` is `walk_steps` of random play and one round. Early stopping ends the run."""

    def __init__(self, settings: GrounderSettings, context: Context) -> None:
        if settings.shuffle_tasks and settings.grounder_batch_size < 2:
            raise UsageError("--shuffle-tasks swaps tasks within a batch, so it needs one of at least 2.")
        self.settings = settings
        self.context = context
        envs = context.envs
        seed = seeding.derive(context.seed, "tasks", context.workers.rank)
        with initialising(context.seed, "policy"):
            self.policy = GrounderPolicy(settings, envs.spaces, None).to(context.device)
        source = source_of(settings.tasks, self.policy.alphabet, seed, settings.task_split)
        self.reward_wrapper = LTLRewardWrapper(
            envs,
            source,
            GrounderEvaluator.gamma,
            settings.task_steps,
            revealed=False,
            overlap=settings.overlap,
        )
        source_run = pretrained.load_parts(self.policy, settings, context)
        self.learner = GrounderLearner(self.policy.grounder, settings, context, settings.shuffle_tasks)
        if source_run:
            self.learner.go_on_from(source_run, settings, context.total_steps)
        self.steps = self.learner.steps

    @property
    def status(self) -> Status:
        return Status(self.steps, is_done=self.learner.has_stopped)

    def train_step(self) -> StepResult:
        result, steps = self.learner.walk_and_learn(
            self.reward_wrapper, self.settings, self.steps, self.settings.walk_steps
        )
        self.steps += steps
        return result

    def state_dict(self) -> State:
        parts = {"envs": self.reward_wrapper.state_dict(), "school": self.learner.state_dict()}
        return {"steps": self.steps, "policy": dict(self.policy.state_dict()), **parts}

    def load_state_dict(self, state: State) -> None:
        self.steps = state["steps"]
        self.policy.load_state_dict(state["policy"])
        self.reward_wrapper.load_state_dict(state["envs"])
        self.learner.load_state_dict(state["school"])
        self.learner.buffer.drop_open_episodes(self.reward_wrapper.first)
