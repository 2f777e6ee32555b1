"""`okulo train simple`: two of the core's agents train one policy, in the dream and in the real env."""

import math
import sys
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np

from okulo.core import seeding
from okulo.core.envs import Envs
from okulo.core.errors import UsageError, warn
from okulo.core.settings.base import flag
from okulo.core.spaces import Spaces
from okulo.core.state import State
from okulo.core.trainer import Context, Stage, StepResult, Trainer, Video
from okulo.methods.common.agent import initialising, weakly
from okulo.methods.dqn.dqn import DQN
from okulo.methods.ppo.ppo import PPO
from okulo.methods.simple import scores, videos
from okulo.methods.simple.archive import Archive
from okulo.methods.simple.evaluator import SimpleEvaluator
from okulo.methods.simple.model_env import WorldModelEnv
from okulo.methods.simple.model_trainer import WorldModelTrainer
from okulo.methods.simple.policy import LEARNERS, SimplePolicy
from okulo.methods.simple.recorder import Recorder
from okulo.methods.simple.settings import SimpleSettings
from okulo.methods.simple.tokenizer import FrameTokenizer

_LEAST_COLLECTION = 11  # of one worker, so that a step can be held out
_FILMED_DREAMS = 4
# The trainer's parts, by their keys in a checkpoint.
_PARTS = {
    "archive": "archive",
    "fitter": "model_trainer",
    "dreamer": "imagined_agent",
    "player": "real_agent",
}


@dataclass
class _Place:
    """Where the run stands."""

    collection: float
    """Real steps in a round. The first --steps sets it, so that more of them add rounds."""
    round: int = 0
    phase: Literal["model", "dream", "train", "ended"] = "train"
    done: int = 0
    planned: int = 0
    """Updates or steps of this phase."""
    all_dreams: int = 1
    """Dreamed steps that the run will come to. The agent's schedules run over these."""
    simulated_steps: int = 0


class SimpleTrainer(Trainer):
    """Round 0 only collects. Each later round has three phases:

    1. `model`: the model learns from the real steps of all rounds;
    2. `dream`: the agent learns in the model;
    3. `train`: the agent collects real steps, and learns from them as it goes.
    """

    policy: SimplePolicy
    make_policy = staticmethod(SimplePolicy)
    evaluator = SimpleEvaluator
    has_rounds = True

    def __init__(self, settings: SimpleSettings, context: Context) -> None:
        self.settings, self.context, self.steps = settings, context, 0
        envs, workers = context.envs, context.workers
        self._stride = envs.num_envs * workers.size
        self._least = math.ceil(_LEAST_COLLECTION / envs.num_envs) * self._stride
        if context.total_steps < (needed := self._least * (settings.rounds + 1)):
            raise UsageError(
                f"--steps {context.total_steps:,} is too few for --rounds {settings.rounds}: they and the "
                f"first collection need {self._least:,} each. Give {needed:,} or more, or fewer --rounds."
            )
        with initialising(context.seed, "policy"):
            self.policy = SimplePolicy(settings, envs.spaces, context.encoder).to(context.device)
        if len(envs.spaces.parts) > 1:
            warn("The world model and its agent see only the image among this env's observations.")
        for name in ("updates_per_step", "dreams_per_step"):
            if (listed := len(getattr(settings, name))) > settings.rounds:
                warn(f"{flag(name)} lists {listed} rounds, and only its first {settings.rounds} are used.")
        model = self.policy.model
        self.rng = seeding.stream(context.seed, "model", workers.rank)
        self.archive, self.model_trainer = (
            Archive(model.tokenizer.stack),
            WorldModelTrainer(model, settings, workers),
        )
        self.recorder = Recorder(envs, model.tokenizer, workers)
        self.dream = WorldModelEnv(
            model,
            settings.dream_envs,
            weakly(self._starts),
            seeding.stream(context.seed, "dream", workers.rank),
        )
        self._everyone_has_steps = False  # if all rounds were lost, the next one only collects
        self._place = _Place(context.total_steps / (settings.rounds + 1))
        self._enter("train")
        self._place.all_dreams = self._dreams_from(1)
        self.imagined_agent, self.real_agent = (
            self._agent("dreamer", self.dream),
            self._agent("player", self.recorder),
        )
        if settings.learner == "dqn" and dict(settings)["learning_starts"] > self._place.all_dreams:
            warn("The run dreams fewer steps than --learning-starts. Raise --dreams-per-step.")

    def _agent(self, name: str, envs: Envs) -> PPO | DQN:
        """Its run is endless until `_learn` tells it otherwise."""
        seed, policy = seeding.derive(self.context.seed, name), self.policy.agent
        context = replace(self.context, envs=envs, seed=seed, total_steps=sys.maxsize, policy=policy)
        return LEARNERS[self.settings.learner](self.settings.for_learner(), context)

    @staticmethod
    def memory_bytes(settings: SimpleSettings, spaces: Spaces, num_envs: int) -> tuple[int, str]:
        seen = FrameTokenizer(settings, spaces).spaces
        needed, remedy = LEARNERS[settings.learner].memory_bytes(
            settings.for_learner(), seen, settings.dream_envs
        )
        return 2 * needed, remedy.replace("--num-envs", "--dream-envs")

    @property
    def simulated_steps(self) -> int:
        return self._place.simulated_steps

    @property
    def ended_round(self) -> int | None:
        return self._place.round if self._place.phase == "ended" else None

    @property
    def finished(self) -> bool:
        return 0 < self.settings.stop_after <= (self.ended_round or 0)

    @property
    def stage(self) -> Stage | None:
        place, doing = self._place, {"model": "fitting", "dream": "dreaming", "train": "collecting"}
        if place.phase == "ended":
            return None
        return Stage(
            f"round {place.round} of {self._last_round}, {doing[place.phase]}", place.done, place.planned
        )

    def train_step(self) -> StepResult:
        place = self._place
        if place.phase == "ended":
            place.round += 1
            self._enter("model")
        if place.phase != "train" and not self._everyone_has_steps:
            self._enter("train")
        work = {"model": self._fit, "dream": self._dream, "train": self._collect}[place.phase]()
        work = work._replace(stage=place.phase, gauges={"round": place.round, **work.gauges})
        if place.done >= place.planned:
            self._enter({"model": "dream", "dream": "train", "train": "ended"}[place.phase])
        return work

    def _fit(self) -> StepResult:
        place, settings = self._place, self.settings
        metrics = self.model_trainer.update(settings, place.done, place.planned, self.rng)
        place.done += 1
        place.simulated_steps += settings.model_batch_size * settings.model_steps * self.context.workers.size
        return StepResult(metrics, [], {"updates": self.model_trainer.updates})

    def _dream(self) -> StepResult:
        self.dream.horizon, self.dream.bonus = self.settings.dream_steps, self.settings.bonus
        work, steps = self._learn(self.imagined_agent)
        self._place.simulated_steps += steps
        return work._replace(gauges={"steps": self.imagined_agent.steps})

    def _collect(self) -> StepResult:
        """In units that end on the collection's last step."""
        left, own = (self._place.planned - self._place.done) // self._stride, self.imagined_agent.settings
        if isinstance(self.imagined_agent, PPO):  # about as many steps for an update as in the dream
            most = max(
                1, self.imagined_agent.settings.rollout_steps * self.dream.num_envs // self.recorder.num_envs
            )
            work, steps = self._learn(self.real_agent, rollout_steps=math.ceil(left / math.ceil(left / most)))
        else:
            near_the_end = left * self._stride < dict(own)["train_every"] + self._stride
            work, steps = self._learn(
                self.real_agent, **{"train_every": self._stride} if near_the_end else {}
            )
        self.steps += steps
        return work

    def _learn(self, agent: PPO | DQN, **changes: int) -> tuple[StepResult, int]:
        before, agent.context = agent.steps, replace(agent.context, total_steps=self._place.all_dreams)
        agent.settings = (
            self.imagined_agent.settings.model_copy(update=changes)
            if changes
            else self.imagined_agent.settings
        )
        work = agent.train_step()
        self._place.done += agent.steps - before
        return work, agent.steps - before

    def _enter(self, phase: Any) -> None:
        place, settings = self._place, self.settings
        place.phase, place.done = phase, 0
        if phase == "model":
            self.policy.pass_encoder(to_model=True)
            place.planned = self._share(settings.updates_per_step, place.round)
        elif phase == "dream":
            self.policy.pass_encoder(to_model=False)
            place.planned = self._share(settings.dreams_per_step, place.round)
            place.all_dreams = self.imagined_agent.steps + self._dreams_from(place.round)
            self.dream.begin(settings.dream_steps)
            _take_over(self.imagined_agent)
        elif phase == "train":
            is_last = place.round >= self._last_round
            end = self.context.total_steps if is_last else round((place.round + 1) * place.collection)
            place.planned = max(self._least, math.ceil((end - self.steps) / self._stride) * self._stride)
            if place.round:
                self.real_agent.steps = self.imagined_agent.steps
                _take_over(self.real_agent)
        else:
            rows = self.recorder.take()
            rewards = self.context.workers.gather(np.unique(rows.rewards[rows.is_step]))
            self.policy.model.admit_rewards(np.concatenate(rewards))
            self.archive.add(rows, self.policy, self.steps)
            self.model_trainer.study(self.archive.training)
            self._everyone_has_steps = True

    @property
    def _last_round(self) -> int:
        return max(self._place.round, round(self.context.total_steps / self._place.collection) - 1)

    def _share(self, ratios: tuple[float, ...], number: int) -> int:
        return max(1, round(ratios[min(number, len(ratios)) - 1] * self._place.collection))

    def _dreams_from(self, first: int) -> int:
        return sum(self._share(self.settings.dreams_per_step, x) for x in range(first, self._last_round + 1))

    def _starts(self, envs: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        newest, share = self.settings.dream_starts == "newest", self.settings.opening_share
        return self.archive.training.stacks(self.archive.starts(len(envs), newest, share, rng))

    def validate(self) -> dict[str, float]:
        if not self.archive.has_steps:
            return {}
        rng = seeding.stream(self.context.seed, "held out")
        return scores.score(self.policy.model, self.archive.held_out, self.settings.dream_steps, rng)

    def film(self) -> Video | None:
        if not self.archive.has_steps:
            return None
        rng, length = seeding.stream(self.context.seed, "film"), self.settings.dream_steps
        frames = videos.compared(self.policy.model, self.archive.held_out, _FILMED_DREAMS, length, rng)
        return Video(f"round-{self._place.round}", frames, videos.FPS)

    def state_dict(self) -> State:
        parts = {key: getattr(self, name).state_dict() for key, name in _PARTS.items()}
        counts = {"steps": self.steps, "place": asdict(self._place), "rng": self.rng.bit_generator.state}
        return {"model": dict(self.policy.model.state_dict()), **counts, **parts}

    def load_state_dict(self, state: State) -> None:
        self.steps, self._place = (
            state["steps"],
            _Place(*state["place"].values()),
        )  # format 1 has another name for the last
        self.rng.bit_generator.state = state["rng"]
        self.policy.model.load_state_dict(state["model"])
        for key, name in _PARTS.items():
            getattr(self, name).load_state_dict(state[key])
        self._everyone_has_steps = all(self.context.workers.gather(self.archive.has_steps))
        if self.archive.has_steps:
            self.model_trainer.study(self.archive.training)

    def change(self, **settings: Any) -> None:
        self.settings = self.settings.changed(settings)
        self.imagined_agent.settings = self.settings.for_learner()


def _take_over(agent: PPO | DQN) -> None:
    """The other agent has trained the policy meanwhile."""
    if isinstance(agent, DQN):
        agent.target.sync(1.0)
