"""A grounder's whole training: what it learns from, and how."""

from okulo.core import seeding
from okulo.core.state import State
from okulo.core.trainer import Context, StepResult
from okulo.methods.ltl.grounding.buffer import EpisodeBuffer
from okulo.methods.ltl.grounding.grounder import Grounder
from okulo.methods.ltl.grounding.learner import GrounderLearner
from okulo.methods.ltl.grounding.walks import Walker
from okulo.methods.ltl.reward import LTLRewardWrapper
from okulo.methods.ltl.settings import TaskSettings


class School:
    def __init__(
        self, grounder: Grounder, settings: TaskSettings, context: Context, shuffled: bool = False
    ) -> None:
        envs, workers = context.envs, context.workers
        self.buffer = EpisodeBuffer(settings, envs.spaces, envs.num_envs)
        self.lessons = GrounderLearner(grounder, self.buffer, context, shuffled)
        rng = seeding.stream(context.seed, "walks", workers.rank)
        self._walker = Walker(envs.spaces.actions, envs.num_envs, rng)
        self._stride = envs.num_envs * workers.size

    def warm_up(
        self, reward_wrapper: LTLRewardWrapper, settings: TaskSettings, most_steps: int
    ) -> tuple[StepResult, int]:
        """Random play and then a round. Returns the steps that were played too, over all workers."""
        rows = -(-min(settings.walk_steps, most_steps) // self._stride)
        reward_wrapper.limit = settings.walk_length or settings.task_steps
        episodes = self._walker.walk(reward_wrapper, self.buffer, rows, settings.walk_hold)
        reward_wrapper.limit = settings.task_steps
        return StepResult(self.lessons.take_round(settings), episodes, self.gauges()), rows * self._stride

    def gauges(self) -> dict[str, float]:
        return self.buffer.sizes() | {"grounder/rounds": self.lessons.rounds}

    def state_dict(self) -> State:
        return {"lessons": self.lessons.state_dict(), "walker": self._walker.state_dict()}

    def load_state_dict(self, state: State) -> None:
        self.lessons.load_state_dict(state["lessons"])
        self._walker.load_state_dict(state["walker"])
