"""`okulo train simple`: rounds in which a model learns from real steps, and an agent from both."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np

from okulo.core import seeding
from okulo.core.envs import Envs
from okulo.core.errors import UsageError, warn
from okulo.core.state import State
from okulo.core.trainer import Context, Phase, Status, StepResult, initialising
from okulo.methods.common.agent import weakly
from okulo.methods.dqn.dqn import DQN
from okulo.methods.ppo.ppo import PPO
from okulo.methods.simple.archive import Archive
from okulo.methods.simple.clipped import ClippedScores
from okulo.methods.simple.imagined_replay import ImaginedReplay
from okulo.methods.simple.model_env import WorldModelEnv
from okulo.methods.simple.model_trainer import WorldModelTrainer
from okulo.methods.simple.policy import LEARNERS, SimplePolicy
from okulo.methods.simple.recorder import Recorder
from okulo.methods.simple.settings import SimpleSettings

_LEAST_COLLECTION = 11  # of one worker, so that a step can be held out
_MOST_LOST_REWARD = 0.5
_ACTIVITIES = {"model": "fitting", "dream": "dreaming", "train": "collecting"}
# The trainer's parts, by their keys in a checkpoint.
_PARTS = {
    "archive": "archive",
    "fitter": "model_trainer",
    "dreamer": "imagined_agent",
    "player": "real_agent",
}


@dataclass
class _Progress:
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


def of_round(ratios: tuple[float, ...], number: int) -> float:
    return ratios[min(number, len(ratios)) - 1]


class SimpleTrainer:
    """Round 0 only collects. Each later round starts with the phase `model` and ends with `train`.

    In `model`, the model learns from the real steps of all rounds. In `train`, the agent collects real steps,
    and learns from them as it goes. How it also learns from the model is up to the classes in `learners.py`.
    """

    next_phase: ClassVar[dict[str, str]]
    real_agent: PPO | DQN
    imagined_agent: PPO | DQN | ImaginedReplay

    def __init__(self, settings: SimpleSettings, context: Context) -> None:
        self.settings = settings
        self.context = context
        self.steps = 0
        envs = context.envs
        workers = context.workers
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
        model = self.policy.model
        self.rng = context.rng("model")
        self.archive = Archive(model.tokenizer.stack)
        self.model_trainer = WorldModelTrainer(model, settings, workers)
        self.recorder = Recorder(ClippedScores(envs), model.tokenizer, workers)
        self.dream = WorldModelEnv(
            model,
            settings.dream_envs,
            weakly(self._starts),
            context.rng("dream"),
        )
        self._everyone_has_steps = False  # if all rounds were lost, the next one only collects
        self._progress = _Progress(context.total_steps / (settings.rounds + 1))
        self._plan_collection()
        self._progress.all_dreams = self._dreams_from(1)

    def _agent(self, name: str, envs: Envs, total_steps: int) -> PPO | DQN:
        seed = seeding.derive(self.context.seed, name)
        policy = self.policy.agent
        context = replace(self.context, envs=envs, seed=seed, total_steps=total_steps, policy=policy)
        return LEARNERS[self.settings.learner](self.settings.for_learner(), context)

    @property
    def status(self) -> Status:
        """It is evaluated, and may end, only where a round does. Round 0 has no model to evaluate."""
        progress = self._progress
        if progress.phase == "ended":
            is_done = 0 < self.settings.stop_after <= progress.round
            return Status(
                self.steps,
                progress.simulated_steps,
                None,
                progress.round,
                progress.round > 0,
                is_done=is_done,
            )
        name = f"round {progress.round} of {self._last_round}, {_ACTIVITIES[progress.phase]}"
        phase = Phase(name, progress.done, progress.planned)
        return Status(self.steps, progress.simulated_steps, phase, can_evaluate=False, can_pause=False)

    def train_step(self) -> StepResult:
        progress = self._progress
        self.dream.horizon = self.settings.dream_steps
        self.dream.bonus = self.settings.bonus
        if progress.phase == "ended":
            progress.round += 1
            self._enter("model")
        if progress.phase != "train" and not self._everyone_has_steps:
            self._enter("train")
        result = self._work()
        result = result._replace(phase=progress.phase, gauges={"round": progress.round, **result.gauges})
        if progress.done >= progress.planned:
            self._enter(self.next_phase[progress.phase])
        return result

    def _work(self) -> StepResult:
        return self._fit() if self._progress.phase == "model" else self._collect()

    def _fit(self) -> StepResult:
        progress = self._progress
        settings = self.settings
        metrics = self.model_trainer.update(settings, progress.done, progress.planned, self.rng)
        progress.done += 1
        progress.simulated_steps += (
            settings.model_batch_size * settings.model_steps * self.context.workers.size
        )
        return StepResult(metrics, [], {"updates": self.model_trainer.updates})

    def _collect(self) -> StepResult:
        """In pieces that end on the collection's last step."""
        left = (self._progress.planned - self._progress.done) // self._stride
        agent = self.real_agent
        if isinstance(agent, PPO):  # about as many steps for an update as in the model
            most = max(1, agent.settings.rollout_steps * self.dream.num_envs // self.recorder.num_envs)
            length = math.ceil(left / math.ceil(left / most))
        else:
            is_near_the_end = left * self._stride < agent.settings.train_every + self._stride
            length = 1 if is_near_the_end else 0
        result, steps = self._learn(agent, length)
        self.steps += steps
        return result

    def _learn(self, agent: PPO | DQN, length: int = 0) -> tuple[StepResult, int]:
        before = agent.steps
        result = agent.train_step(length)
        self._progress.done += agent.steps - before
        return result, agent.steps - before

    def _enter(self, phase: Any) -> None:
        progress = self._progress
        progress.phase = phase
        progress.done = 0
        if phase == "model":
            self.policy.pass_encoder(to_model=True)
            progress.planned = self._share(self.settings.updates_per_step, progress.round)
        elif phase == "train":
            self._plan_collection()
        elif phase == "ended":
            rows = self.recorder.take()
            self._admit(np.concatenate(self.context.workers.gather(rows.rewards[rows.is_step])))
            self.archive.add(rows, self.policy, self.steps)
            self.model_trainer.study(self.archive.training)
            self._everyone_has_steps = True

    def _plan_collection(self) -> None:
        progress = self._progress
        is_last = progress.round >= self._last_round
        end = self.context.total_steps if is_last else round((progress.round + 1) * progress.collection)
        progress.planned = max(self._least, math.ceil((end - self.steps) / self._stride) * self._stride)

    def _admit(self, rewards: np.ndarray) -> None:
        model = self.policy.model
        model.admit_rewards(rewards)
        if problem := self._problem(rewards):
            if self._progress.round == 0:
                raise UsageError(problem)
            warn(problem)  # by now there is a run to lose

    def _problem(self, rewards: np.ndarray) -> str:
        model = self.policy.model
        if model.tokenizer.has_merged_planes:
            return (
                "The model cannot hold this env's frames: their planes have more than "
                f"{self.settings.colours} combinations. Raise --colours."
            )
        if model.lost_share(rewards) > _MOST_LOST_REWARD:
            return (
                f"The model cannot hold this env's rewards: rounding them to {model.rewards.room} levels "
                "loses most of their size. Raise --reward-levels, or add --clip-rewards."
            )
        return ""

    @property
    def _last_round(self) -> int:
        return max(self._progress.round, round(self.context.total_steps / self._progress.collection) - 1)

    def _share(self, ratios: tuple[float, ...], number: int) -> int:
        return max(1, round(of_round(ratios, number) * self._progress.collection))

    def _dreams_from(self, first: int) -> int:
        return sum(self._share(self.settings.dreams_per_step, x) for x in range(first, self._last_round + 1))

    def _starts(self, envs: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        newest = self.settings.dream_starts == "newest"
        share = self.settings.opening_share
        return self.archive.training.stacks(self.archive.starts(len(envs), newest, share, rng))

    def state_dict(self) -> State:
        parts = {key: getattr(self, name).state_dict() for key, name in _PARTS.items()}
        counts = {"steps": self.steps, "place": asdict(self._progress), "rng": self.rng.bit_generator.state}
        return {"model": dict(self.policy.model.state_dict()), **counts, **parts}

    def load_state_dict(self, state: State) -> None:
        self.steps = state["steps"]
        self._progress = _Progress(*state["place"].values())  # format 1 has another name for the last
        self.rng.bit_generator.state = state["rng"]
        self.policy.model.load_state_dict(state["model"])
        for key, name in _PARTS.items():
            getattr(self, name).load_state_dict(state[key])
        self._everyone_has_steps = all(self.context.workers.gather(self.archive.has_steps))
        if self.archive.has_steps:
            self.model_trainer.study(self.archive.training)
