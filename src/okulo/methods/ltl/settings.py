"""Settings of the methods that follow instructions."""

from typing import Annotated, Literal, Self

from pydantic import model_validator

from okulo.core.settings.agents import ENCODERS, Activation, BuiltInEncoder
from okulo.core.settings.base import Settings, setting
from okulo.core.settings.values import AnyCase, Budget, Count, Number, RunPath, Sizes, Switch, steps_in
from okulo.methods.ltl.task_settings import TASKS, Evaluators, Split, Tasks
from okulo.methods.ppo.settings import ProximalSettings

_OF_THE_GROUNDER = ("grounder_", "walk_", "warmup_", "freeze_grounder")
_OF_FORMULAS = ("bootcamp_steps", "task_encoder_from", "freeze_task_encoder", "lookahead")
_OF_ITS_LEARNING = tuple(
    f"grounder_{x}"
    for x in ("loss", "lr", "decay", "buffer", "learning", "batch", "max", "min", "accumulation", "patience")
)
_OF_PPO: tuple[str, ...] = (
    "epochs",
    "batch_size",
    "clip_range",
    "value_clip",
    "advantages_over",
    "sequence_steps",
)
_OF_PPO += ("aug", "objective", "ucb_")
GRAPH_SETTINGS = ("graph_rounds", "graph_width", "graph_shared", "graph_readout")


class TaskSettings(Settings):
    tasks: Tasks = setting(("e54",), f"what to train on: {TASKS}", min_length=1)
    task_steps: Count = setting(0, "cut an episode sooner than the env does; 0: never", ge=0)
    task_split: Split = setting("shared", "which formulas are held out", format_1="per-set")
    overlap: bool = setting(False, "several propositions can hold at once; it is on if the env reports sets")

    grounder_from: RunPath = setting("", "a run whose grounder to start from", pretrained=True)
    grounder_encoder: Annotated[BuiltInEncoder, AnyCase] = setting("auto", f"its network for {ENCODERS}")
    grounder_pool: bool = setting(False, "keep each feature's largest value over the image, not its place")
    grounder_sizes: Sizes = setting((64,), "widths of its dense layers", max_length=16)
    grounder_empty_bias: Number = setting(3.0, "first logit of seeing no proposition", ge=-20, le=20)
    grounder_loss: Annotated[Literal["log", "softmax", "episode"], AnyCase] = setting(
        "log",
        "log of each reward's probability, the paper's softmax of it, or the log for a whole episode",
        live=True,
    )
    grounder_lr: Number = setting(1e-3, "its learning rate", live=True, gt=0)
    grounder_decay: bool = setting(False, "that rate falls to 0 in each round", live=True)
    grounder_buffer_size: Count = setting(2048, "episodes that it learns from; a quarter more validate", ge=4)
    grounder_learning_starts: Count = setting(32, "episodes in that buffer before it learns", ge=1)
    grounder_max_steps: Count = setting(200, "longer episodes are not kept for it", ge=1, le=10_000)
    grounder_batch_size: Count = setting(16, "episodes in a batch", live=True, ge=1, le=10_000)
    grounder_batches: Count = setting(32, "batches in a round of learning", live=True, ge=1, le=10**6)
    grounder_accumulation: Count = setting(1, "batches in a gradient step", live=True, ge=1)
    grounder_patience: Count = setting(5, "rounds without gain before it stops; 0: never", live=True, ge=0)
    grounder_min_delta: Number = setting(
        1e-3, "least fall in validation loss that is a gain", live=True, ge=0
    )
    grounder_eval_maps: Count = setting(64, "fresh maps on which recall is scored", ge=1, le=10**5)
    walk_steps: Count = setting(4096, "steps of random play between rounds", live=True, ge=1)
    walk_length: Count = setting(0, "cut a random walk sooner than the env does; 0: as a task", ge=0)
    walk_hold: Count = setting(1, "a random action is held for 1 to this many steps", live=True, ge=1)

    @model_validator(mode="after")
    def _buffer_can_fill(self) -> Self:
        if self.grounder_learning_starts > self.grounder_buffer_size:
            raise ValueError("--grounder-learning-starts cannot exceed --grounder-buffer-size.")
        return self

    @property
    def has_tasks(self) -> bool:
        return [entry.lower() for entry in self.tasks[:2]] != ["none"]

    @property
    def has_grounder(self) -> bool:
        return True


class GrounderSettings(TaskSettings):
    """The grounder"""

    shuffle_tasks: bool = setting(False, "pair each episode with a wrong task: a control that must fail")


class LTLSettings(TaskSettings, ProximalSettings):
    """LTL instructions"""

    learner: Annotated[Literal["ppo", "a2c"], AnyCase] = setting("ppo", "ppo or a2c")
    progression: Annotated[Literal["full", "real", "none", "partial"], AnyCase] = setting(
        "full",
        "what the policy is told. full: the formula that it believes remains; real: the one that truly "
        "does; none: the first; partial: what each proposition would do next",
    )
    progress_bonus: Number = setting(0.0, "paid when the formula changes but is not done", live=True, ge=0)
    cycle_reward: Number = setting(0.25, "paid for each cycle of a task without an end", live=True, gt=0)
    action_hold: Count = setting(
        1, "the policy decides once in so many steps, and holds its action", ge=1, le=1000
    )
    break_loops: bool = setting(
        False, "at temperature 0, try the other actions in turn where it has been before in the episode"
    )
    one_task_per_rollout: bool = setting(False, "every rollout starts all envs anew, on the same task")
    evaluators: Evaluators = setting(
        (), "periodic evaluations, each TASKS[:EPISODES][:sampled]; the first picks the best checkpoint"
    )

    task_encoder: Annotated[
        Literal["rgcn", "gcn", "gru", "lstm", "reach-avoid", "compositional", "none"], AnyCase
    ] = setting(
        "rgcn", "rgcn, gcn, gru, lstm, reach-avoid, compositional, or none: the policy is not told its task"
    )
    task_foresight: bool = setting(True, "reach-avoid also tells the three steps after the next one")
    graph_rounds: Count = setting(8, "rounds of messages; deeper nodes are not seen", ge=1, le=64)
    graph_width: Count = setting(32, "width of a node's state", ge=1, le=1024)
    graph_shared: bool = setting(True, "every round has the same weights")
    graph_readout: Annotated[Literal["root", "mean"], AnyCase] = setting("root", "root, or the nodes' mean")
    bootcamp_steps: Budget = setting("10%", "pretraining of the task encoder, on top of --steps")
    task_encoder_from: RunPath = setting("", "a run whose task encoder to start from", pretrained=True)
    freeze_task_encoder: Switch = setting("auto", "on, off, or auto: if it is pretrained")

    lookahead: bool = setting(False, "also tell the policy what each proposition would do to the formula")
    gate_planes: Count = setting(
        8, "planes that the task picks from the image's features; 0: none", ge=0, le=256
    )
    gate_block: Count = setting(
        0,
        "a vector ends in so many numbers for each proposition, which the gate mixes",
        needs=("gate_planes", True),
        ge=0,
        le=10**4,
    )
    state_sizes: Sizes = setting((), "widths of the dense layers that actor and critic share", max_length=16)
    hidden_sizes: Sizes = setting((64, 64, 64), "widths of the actor's dense layers", max_length=16)
    activation: Activation = setting("relu", "activation of the actor's layers: relu or tanh")
    critic_sizes: Sizes = setting((64, 64), "widths of the critic's tanh layers", max_length=16)
    linear_heads: bool = setting(False, "actor and critic are linear")

    grounder: Annotated[Literal["learned", "oracle"], AnyCase] = setting(
        "learned", "learned from reward, or oracle: the env's own labels"
    )
    warmup_steps: Budget = setting("20%", "most steps of random play that the grounder learns from first")
    grounder_confirm: bool = setting(
        False, "act on what it reads only once it reads the same on the next step"
    )
    freeze_grounder: bool = setting(False, "the grounder does not go on learning beside the policy")
    grounder_every: Count = setting(8, "policy updates between its rounds", live=True, ge=1)

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.task_encoder == "compositional" and self.progression != "none":
            raise ValueError("--task-encoder compositional reads the first formula. Use --progression none.")
        if self.task_encoder == "compositional" and self.lstm:
            raise ValueError("--task-encoder compositional has its own RNN. Leave out --lstm.")
        if self.freeze_grounder and not (self.grounder_from or steps_in(self.warmup_steps, 100)):
            raise ValueError("--freeze-grounder needs a grounder: --grounder-from or --warmup-steps.")
        return self

    @property
    def has_grounder(self) -> bool:
        return self.has_tasks and self.grounder == "learned"

    @property
    def reads_formulas(self) -> bool:
        """Whether it has a task encoder that can be pretrained."""
        is_separate = self.task_encoder not in ("reach-avoid", "compositional", "none")
        return self.has_tasks and is_separate and self.progression != "partial"

    @property
    def is_told_its_goal(self) -> bool:
        return self.progression in ("full", "real") and self.task_encoder != "none"

    @property
    def has_bootcamp(self) -> bool:
        return self.reads_formulas and not self.task_encoder_from and steps_in(self.bootcamp_steps, 100) > 0

    @property
    def task_encoder_is_frozen(self) -> bool:
        is_pretrained = self.has_bootcamp or bool(self.task_encoder_from)
        return self.reads_formulas and {"auto": is_pretrained, "on": True}.get(
            self.freeze_task_encoder, False
        )

    def why_idle(self, name: str) -> str | None:
        is_graph = self.reads_formulas and self.task_encoder in ("rgcn", "gcn")
        has_vector = self.has_tasks and self.task_encoder not in ("compositional", "none")
        is_reach_avoid = self.task_encoder == "reach-avoid" and self.progression != "partial"
        # A reason, whether it holds, and how the names of the settings that it leaves idle begin.
        rules: list[tuple[str, object, tuple[str, ...]]] = [
            (
                "with --tasks none",
                not self.has_tasks,
                (
                    "task_",
                    "progress",
                    "one_",
                    "cycle_",
                    "break_",
                    "action_hold",
                    "overlap",
                    "evaluators",
                    "grounder",
                ),
            ),
            ("without a learned grounder", not self.has_grounder, _OF_THE_GROUNDER),
            ("without an rgcn, gcn, gru or lstm that reads formulas", not self.reads_formulas, _OF_FORMULAS),
            ("without an rgcn or gcn that reads formulas", not is_graph, GRAPH_SETTINGS),
            ("with --progression partial", has_vector and self.progression == "partial", ("task_encoder",)),
            ("without --task-encoder reach-avoid", not is_reach_avoid, ("task_foresight",)),
            ("without a task encoder", not has_vector, ("gate_",)),
            ("with --task-encoder-from", self.task_encoder_from, ("bootcamp_steps",)),
            ("with --grounder-from", self.grounder_from, ("warmup_", "walk_", "grounder_empty_bias")),
            ("with --freeze-grounder", self.freeze_grounder, ("grounder_every",)),
            (
                "with a pretrained, frozen grounder",
                self.grounder_from and self.freeze_grounder,
                _OF_ITS_LEARNING,
            ),
            ("without a warm-up", not steps_in(self.warmup_steps, 100), ("walk_steps", "walk_length")),
            ("on the rewards of tasks", self.has_tasks, ("clip_rewards",)),
            ("with linear heads", self.linear_heads, ("hidden_sizes", "critic_sizes", "activation")),
            ("with --learner a2c", self.learner == "a2c", _OF_PPO),
        ]
        reasons = (reason for reason, holds, starts in rules if holds and name.startswith(starts))
        unrolls_tree = name == "sequence_steps" and self.task_encoder == "compositional"
        return next(reasons, None if unrolls_tree else super().why_idle(name))


class TaskEvalSettings(Settings):
    """Evaluation of a run that follows instructions"""

    task: str = setting("", 'a formula to follow, such as "F(gem & F door)"')
    tasks: Tasks = setting((), f"{TASKS}; by default those held out from the run's")


class TaskExportSettings(Settings):
    """A run of ltl"""

    task: str = setting("", "the formula to build in")
