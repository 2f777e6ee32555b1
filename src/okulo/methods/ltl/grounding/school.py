"""A grounder's whole training: what it learns from, and how."""

from okulo.core import seeding
from okulo.core.state import State
from okulo.core.trainer import Context, Work
from okulo.methods.ltl.grounding.buffer import Diary
from okulo.methods.ltl.grounding.grounder import Grounder
from okulo.methods.ltl.grounding.learner import Lessons
from okulo.methods.ltl.grounding.walks import Walker
from okulo.methods.ltl.reward import Referee
from okulo.methods.ltl.settings import TaskSettings


class School:
    def __init__(
        self, grounder: Grounder, settings: TaskSettings, context: Context, shuffled: bool = False
    ) -> None:
        envs, workers = context.envs, context.workers
        self.diary = Diary(settings, envs.spaces, envs.num_envs)
        self.lessons = Lessons(grounder, self.diary, context, shuffled)
        rng = seeding.stream(context.seed, "walks", workers.rank)
        self._walker = Walker(envs.spaces.actions, envs.num_envs, rng)
        self._stride = envs.num_envs * workers.size

    def warm_up(self, referee: Referee, settings: TaskSettings, most_steps: int) -> tuple[Work, int]:
        """Random play and then a round. Returns the steps that were played too, over all workers."""
        rows = -(-min(settings.walk_steps, most_steps) // self._stride)
        referee.limit = settings.walk_length or settings.task_steps
        episodes = self._walker.walk(referee, self.diary, rows, settings.walk_hold)
        referee.limit = settings.task_steps
        return Work(self.lessons.take_round(settings), episodes, self.gauges()), rows * self._stride

    def gauges(self) -> dict[str, float]:
        return self.diary.sizes() | {"grounder/rounds": self.lessons.rounds}

    def state(self) -> State:
        return {"lessons": self.lessons.state(), "walker": self._walker.state()}

    def restore(self, state: State) -> None:
        self.lessons.restore(state["lessons"])
        self._walker.restore(state["walker"])
