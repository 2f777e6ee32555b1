"""Settings of the world model, of the agent that learns in it, and of the ways to look at both."""

import copy
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import create_model, model_validator

from okulo.core.settings.base import Settings, setting
from okulo.core.settings.run import EvalSettings
from okulo.core.settings.values import AnyCase, BestOrLast, Count, Number, Numbers, Round, Seeds
from okulo.methods.dqn.settings import DQNSettings, EfficiencySettings
from okulo.methods.ppo.settings import PPOSettings

LEARNERS: dict[str, type[Settings]] = {"ppo": PPOSettings, "dqn": DQNSettings, "mbpo": DQNSettings}
# A dream starts from a stack of frames, with no RNN state.
_LEFT_OUT = {"lstm", "lstm_size", "sequence_steps", "her", "her_share", "spr_weight", "spr_steps"}
_LEFT_OUT |= {"async_rollouts"}  # its agents take turns with the model
# With the other learners, two agents share one policy, and the one that dreams has no steady count of steps.
_OF_ONE_AGENT = {"act_with_target", *EfficiencySettings.model_fields}
_MBPO = ("learner", "mbpo")
_OF_THE_ENCODER = ("encoder", "hidden_sizes", "activation", "normalize_observations", "shared_network")
_STOCHASTIC = ("model", "stochastic")
_MOST_NOOPS = 1000  # as for --noop-max
_SMALL = ("network", "small")

if TYPE_CHECKING:
    _LearnersSettings = Settings
else:
    _LearnersSettings = create_model(
        "LearnersSettings",
        __base__=Settings,
        **{
            name: (field.annotation, copy.copy(field))
            for name, field in (DQNSettings.model_fields | PPOSettings.model_fields).items()
            if name not in _LEFT_OUT
        },
    )


class SimpleSettings(_LearnersSettings):
    """SimPLe"""

    learner: Annotated[Literal["ppo", "dqn", "mbpo"], AnyCase] = setting(
        "ppo", "the agent: ppo, dqn, or mbpo, which is dqn with real and dreamed steps in each batch"
    )
    rounds: Count = setting(5, "rounds that share --steps, after a first collection", ge=1, le=10_000)
    stop_after: Count = setting(
        0, "stop after this round; 0: never. The run can go on later", stops=True, ge=0
    )
    updates_per_step: Numbers = setting(
        (1.0, 0.5),
        "updates of the model for each real step, round by round; the last number goes for all later rounds",
        live=True,
        min_length=1,
    )
    dreams_per_step: Numbers = setting(
        (10.0, 20.0, 40.0), "dreamed steps for each real step, likewise", live=True, min_length=1
    )
    eval_temperatures: Numbers = setting(
        (0.0,), "each evaluation plays at these; the first picks the best round", min_length=1, max_length=16
    )

    eval_noops: Seeds = setting(
        (), "on Atari, it plays with each of these as --noop-max; by default the run's, and 0", max_length=16
    )
    model_scores: bool = setting(True, "each evaluation scores the model too")

    model: Annotated[Literal["deterministic", "stochastic"], AnyCase] = setting(
        "deterministic", "deterministic, or stochastic: it draws bits that stand for what it cannot predict"
    )
    network: Annotated[Literal["small", "paper"], AnyCase] = setting("small", "the layers: small or paper")
    cell_size: Count = setting(
        0, "side of the squares of pixels that it predicts; 0: the least that leaves 56 a side", ge=0, le=512
    )
    all_planes: bool = setting(
        True, "see every plane of a grid of bits; off: see it as a picture", format_1=False
    )
    colours: Count = setting(32, "most colours in its palette", needs=_SMALL, ge=2, le=255)
    model_width: Count = setting(32, "channels of its first layer", needs=_SMALL, ge=4, le=1024)
    model_reach: Count = setting(
        0,
        "radius of one more convolution on its finest map, for fast, small things; 0: none",
        needs=_SMALL,
        ge=0,
        le=8,
    )
    latent_bits: Count = setting(16, "bits drawn in a step", needs=_STOCHASTIC, ge=8, le=1024, multiple_of=8)
    reward_levels: Count = setting(16, "most different rewards that it predicts", ge=2, le=1024)
    judge_frames: bool = setting(
        False, "where it predicts a reward, the frame that it predicts tells which", needs=_SMALL
    )
    predict_ends: bool = setting(True, "a dream ends where the model says that the episode would")
    keep_objects: bool = setting(
        False, "draw a small moving object once, even where its next place is uncertain"
    )
    share_encoder: bool = setting(False, "the agent is linear heads on the model's encoder, which both train")

    model_batch_size: Count = setting(8, "windows in an update of the model", live=True, ge=1, le=10**4)
    model_steps: Count = setting(2, "successive steps that it predicts in each", live=True, ge=1, le=1000)
    model_optimizer: Annotated[Literal["adam", "adafactor", "muon"], AnyCase] = setting(
        "adam", "adam, adafactor or muon"
    )
    model_lr: Number = setting(2e-3, "its highest learning rate", live=True, gt=0)
    model_warmup: Count = setting(30, "updates over which that rises from 0", live=True, ge=0)
    model_decay: Annotated[Literal["round", "root", "none"], AnyCase] = setting(
        "round",
        "round: each warms up, and falls to 0 in its second half; root: by the root of the updates; none",
        live=True,
    )
    loss_clip: Number = setting(0.01, "cross-entropy below this counts as solved", live=True, ge=0, le=10)
    pixel_weight: Number = setting(0.0, "weight of the mean loss of a cell; 0: cells / 50", live=True, ge=0)
    change_weight: Number = setting(2.0, "how much more a cell counts where it changes", live=True, gt=0)
    event_share: Number = setting(
        0.25, "share of the windows that are drawn at rare rewards and ends", live=True, ge=0, le=1
    )
    feedback: Number = setting(
        1.0, "chance, once annealed, that a window goes on from the model's own frame", live=True, ge=0, le=1
    )
    anneal_updates: Count = setting(
        1000, "updates over which that feedback and the use of bits rise", live=True, ge=0
    )

    dream_envs: Count = setting(64, "dreams side by side", ge=1, le=65_536)
    dream_steps: Count = setting(16, "steps after which a dream is cut", live=True, ge=1, le=10**5)
    dream_starts: Annotated[Literal["all", "newest"], AnyCase] = setting(
        "all", "dreams start at any real step of all rounds, or of the newest", live=True
    )
    opening_share: Number = setting(
        0.0, "share of the dreams that always start where a real episode did", live=True, ge=0, le=1
    )
    bonus: Number = setting(0.0, "scale of a reward for the model's doubt about a frame", live=True, ge=0)
    dream_batch_size: Count = setting(
        32, "dreamed steps that join each batch", needs=_MBPO, live=True, ge=1, le=10**5
    )
    dream_buffer_size: Count = setting(20_000, "frames of the latest dreams that are kept", needs=_MBPO, ge=1)
    doubt_share: Number = setting(
        0.1,
        "share of the dreamed steps that are dropped as the most doubtful",
        needs=_MBPO,
        live=True,
        ge=0,
        le=0.9,
    )

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.share_encoder and dict(self)["encoder"] == "custom":
            raise ValueError("--share-encoder leaves no place for an encoder from Python.")
        if self.share_encoder and self.learner == "mbpo":
            raise ValueError(
                "--share-encoder needs the agent and the model to learn in turn: not --learner mbpo."
            )
        if self.learner == "mbpo" and self.dream_buffer_size < 16 * self.dream_envs:
            raise ValueError(
                f"--dream-buffer-size must be at least {16 * self.dream_envs:,} for this many dreams."
            )
        if max(self.eval_noops, default=0) > _MOST_NOOPS:
            raise ValueError(f"--eval-noops may be at most {_MOST_NOOPS:,}.")
        return self

    def for_learner(self, **changes: Any) -> Any:
        """The settings of the core's agent."""
        shared = {"encoder": "custom", "hidden_sizes": (), "normalize_observations": False}
        own = shared | {"shared_network": True} if self.share_encoder else {}
        given = {name: x for name, x in self if self.learner == "mbpo" or name not in _OF_ONE_AGENT}
        return LEARNERS[self.learner].of(given | own | changes)

    def why_idle(self, name: str) -> str | None:
        if name in _LearnersSettings.model_fields and name not in LEARNERS[self.learner].model_fields:
            return f"with --learner {self.learner}"
        if name in _OF_ONE_AGENT and self.learner != "mbpo":
            return "without --learner mbpo"
        if name == "doubt_share" and self.dream_envs == 1:
            return "with --dream-envs 1"
        if name == "keep_objects" and (self.network, self.model) != ("small", "deterministic"):
            return "on any but the small, deterministic model"
        if name in _LearnersSettings.model_fields and (reason := self.for_learner().why_idle(name)):
            return reason
        if name in _OF_THE_ENCODER and self.share_encoder:
            return "with --share-encoder"
        if name == "feedback" and self.model_steps == 1:
            return "with --model-steps 1"
        if (
            name == "anneal_updates"
            and self.model == "deterministic"
            and not self.feedback * (self.model_steps - 1)
        ):
            return "on a deterministic model without feedback"
        return super().why_idle(name)


class _OfRounds(Settings):
    round: Round = setting("", "a round of a run of simple, or last, instead of --checkpoint")
    fresh_steps: Count = setting(
        0, "collect so many new real steps for its model to predict; 0: use those held out", ge=0, le=10**7
    )


class DreamEvalSettings(_OfRounds):
    """Evaluation of a run of simple"""

    round: Round = setting("", "a round, last or all, instead of --checkpoint")
    model_scores: bool = setting(True, "score the model too")
    plan_in: Annotated[Literal["model", "env"], AnyCase] = setting(
        "model", "the planner plays ahead in the model, or in copies of the env"
    )
    plan_with: Annotated[Literal["policy", "random"], AnyCase] = setting(
        "policy", "who plays after the first action: policy or random"
    )
    plan_rollouts: Count = setting(64, "rollouts for each decision", ge=1, le=10**5)
    plan_batch_size: Count = setting(0, "rollouts side by side; 0: all", ge=0)
    plan_steps: Count = setting(16, "steps of a rollout after its first", ge=0, le=10**4)
    plan_uniformly: bool = setting(True, "share the first actions out evenly; off: as --plan-with draws them")
    plan_margin: Number = setting(
        0.25, "gain, as a share of the rewards' range, for which it leaves the policy's action; 0: any", ge=0
    )
    plan_exploration: Number = setting(0.0, "weight of the bonus for likely and little-tried actions", ge=0)


class DreamSettings(_OfRounds):
    """What is shown"""

    checkpoint: BestOrLast = EvalSettings.with_default("checkpoint", "best")
    alone: bool = setting(False, "the agent plays inside the dream, with no reality beside it")
    temperature: Number = setting(1.0, "of the agent, alone or collecting; 0 takes the best action", ge=0)
    dreams: Count = setting(6, "how many, one after another", ge=1, le=1000)
    dream_steps: Count = setting(0, "steps in each; 0: as in training", ge=0, le=10**4)
    seed: Count = setting(0, "seed of the starts, and of whatever is drawn", ge=0)
