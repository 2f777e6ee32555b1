"""`okulo train grounder`: a grounder alone, on random walks."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from okulo.core import seeding
from okulo.core.errors import UsageError
from okulo.core.policy import Inputs
from okulo.core.spaces import Spaces
from okulo.core.state import State
from okulo.core.trainer import Context, CustomEncoder, Trainer, Work
from okulo.methods.common.agent import initialising
from okulo.methods.ltl import pretrained
from okulo.methods.ltl.evaluator import GrounderExaminer
from okulo.methods.ltl.grounding.grounder import Grounder
from okulo.methods.ltl.grounding.school import School
from okulo.methods.ltl.policy import InstructedPolicy
from okulo.methods.ltl.reward import Referee
from okulo.methods.ltl.settings import GrounderSettings
from okulo.methods.ltl.task_sets import source_of


class Wanderer(InstructedPolicy):
    """Acts at random, whatever the temperature, and keeps track of its task."""

    grounder: Grounder

    def __init__(self, settings: GrounderSettings, spaces: Spaces, encoder: CustomEncoder | None) -> None:
        super().__init__(spaces, Grounder(settings, spaces), "full")
        self._hold = settings.walk_hold
        self.memory_size = 1 + spaces.actions.size  # steps left to hold the action, and the action

    def decide(
        self, inputs: Inputs, memory: Tensor, temperature: float, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        actions = torch.from_numpy(self.spaces.actions.random(len(memory), rng)).to(memory.device)
        holds = torch.from_numpy(rng.integers(self._hold, size=(len(memory), 1))).to(memory.device)
        kept = torch.cat([memory[:, :1] - 1, memory[:, 1:]], dim=1)
        memory = torch.where(memory[:, :1] > 0, kept, torch.cat([holds, actions], dim=1).float())
        return memory[:, 1:].to(actions.dtype), memory


class GrounderTrainer(Trainer):
    """A unit of work is `walk_steps` of random play and one round. Early stopping ends the run."""

    policy: Wanderer
    make_policy = staticmethod(Wanderer)
    examiner = GrounderExaminer

    def __init__(self, settings: GrounderSettings, context: Context) -> None:
        if settings.shuffle_tasks and settings.grounder_batch_size < 2:
            raise UsageError("--shuffle-tasks swaps tasks within a batch, so it needs one of at least 2.")
        self.settings, self.context, self.steps = settings, context, 0
        envs, seed = context.envs, seeding.derive(context.seed, "tasks", context.workers.rank)
        with initialising(context.seed, "policy"):
            self.policy = Wanderer(settings, envs.spaces, None).to(context.device)
        source = source_of(settings.tasks, envs.spaces.propositions, seed, settings.task_split)
        self.referee = Referee(envs, source, GrounderExaminer.gamma, settings.task_steps, revealed=False)
        pretrained.load_parts(self.policy, settings, context.borrowed)
        self.school = School(self.policy.grounder, settings, context, settings.shuffle_tasks)

    @property
    def finished(self) -> bool:
        return self.school.lessons.has_stopped

    def work(self) -> Work:
        work, steps = self.school.warm_up(self.referee, self.settings, self.settings.walk_steps)
        self.steps += steps
        return work

    def state(self) -> State:
        parts = {"envs": self.referee.state(), "school": self.school.state()}
        return {"steps": self.steps, "policy": dict(self.policy.state_dict()), **parts}

    def restore(self, state: State) -> None:
        self.steps = state["steps"]
        self.policy.load_state_dict(state["policy"])
        self.referee.restore(state["envs"])
        self.school.restore(state["school"])
        self.school.diary.tear_out(self.referee.first)

    def change(self, **settings: Any) -> None:
        self.settings = self.settings.changed(settings)
