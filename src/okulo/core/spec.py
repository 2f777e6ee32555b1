"""What okulo is told about a method. Nothing here imports torch, so that help stays quick."""

import dataclasses
import functools
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic import create_model

from okulo.core.presets import Presets
from okulo.core.settings.base import Settings
from okulo.core.spaces import Spaces

Lazy = Callable[..., Any] | str
"""A class or function; or its `module:name`, which is imported when it is first needed."""

ANY_ACTIONS = ("discrete", "multi-discrete", "continuous", "unbounded continuous")

HELD_OUT = "held_out"
"""A periodic evaluation of this name gives a run's score in a report."""


def resolve(lazy: Lazy) -> Callable[..., Any]:
    return pkgutil.resolve_name(lazy) if isinstance(lazy, str) else lazy


class Workload(NamedTuple):
    """What a run asks of the machine."""

    memory_bytes: int = 0
    """The size that its stored experience will reach."""
    memory_flags: str = ""
    """The flags that lower it."""
    batch_products: int = 0
    """Multiplications in the dense layers, for one batch. Enough of them repay more threads."""
    updates_per_step: float | None = None
    """None if its update cannot be compiled."""
    compiles_on_cpu: bool = True
    bytes_per_step: int = 0
    """What each step of the run adds to `memory_bytes`, if it keeps them all."""
    compile_obstacle: str = ""
    """Why its settings rule out compiling, if they do."""


@dataclass(frozen=True)
class EvalOptions:
    """What a method or an add-on adds to `okulo eval`."""

    settings: type[Settings]
    agents: tuple[str, ...] = ()
    """Further values of `--agent`."""
    cases: Lazy | None = None
    """(path, config, cases, request) -> the cases to play instead."""
    instead_of_play: Lazy | None = None
    """(runs, request) -> an Evaluation. It is called if any of the settings is given."""


@dataclass(frozen=True)
class Command:
    """A further command of `okulo`."""

    name: str
    about: str
    run: Lazy
    """Takes the arguments by name, and returns the text of its result."""
    arguments: Mapping[str, Mapping[str, Any]]
    """Each name or flag, with the keywords of argparse's `add_argument`."""
    settings: type[Settings] | None = None
    usage: str | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class AddOn:
    """Settings that join those of a method, with the loss term, envs or encoder that they switch on."""

    settings: type[Settings] = Settings
    loss_term: Lazy | None = None
    """(settings, context) -> LossTerm"""
    wrap: Lazy | None = None
    """(method, settings, checkpoint) -> a MethodSpec that uses it. `checkpoint()` gives the run's, if any."""
    switch: str = ""
    """The setting that turns it on. Without one it is always on."""
    label: str = ""
    """What a report adds to the method's name while it is on."""
    presets: Presets = field(default_factory=Presets)
    """Its tuned settings override the method's."""
    check: Callable[[Any, Spaces], None] = lambda settings, spaces: None
    """Refuses settings that do not fit the env."""
    needs_images: Callable[[Any], bool] = lambda settings: False
    """Whether the agent must see the env's own images, so that no other add-on may replace them."""
    media: Lazy | None = None
    """(settings, envs) -> names and RGB pictures, for the folder of a new run."""
    pictures: Mapping[str, Lazy] = field(default_factory=dict)
    eval_options: EvalOptions | None = None

    def is_on(self, settings: Settings) -> bool:
        return not self.switch or bool(getattr(settings, self.switch))


@dataclass(frozen=True, kw_only=True, eq=False)
class MethodSpec:
    """A method. It needs a name, settings, a trainer and a policy; it supports only what it declares."""

    name: str
    settings: type[Settings]
    trainer: Lazy
    """(settings, context) -> Trainer"""
    policy: Lazy
    """(settings, spaces, encoder) -> an untrained Policy, into which the weights of the trainer's fit."""
    about: str = ""
    presets: Presets = field(default_factory=Presets)
    actions: tuple[str, ...] = ANY_ACTIONS
    add_ons: tuple[AddOn, ...] = ()
    evaluator: Lazy = "okulo.core.evaluator:Evaluator"
    criterion: Callable[[Any], str] = lambda settings: "mean"
    """The figure of the first periodic evaluation by which the best checkpoint is chosen."""
    criterion_is_loss: bool = False
    workload: Lazy = lambda settings, spaces, num_envs: Workload()

    takes_workers: bool = False
    """Whether its trainer averages gradients over `context.workers`."""
    takes_loss_terms: bool = False
    """Whether its trainer adds `context.loss_terms` to its loss."""
    takes_agent_add_ons: bool = False
    """Whether it is an agent that learns from any envs and encoder that an add-on puts in its way."""
    takes_action_masks: bool = False
    """Whether its policy and its loss keep to `spaces.mask_in(observations)`."""
    takes_init_from: bool = False
    """Whether its trainer has `start_from`, for a run that begins with another's weights."""
    encoder_setting: str = ""
    """If it takes an encoder from Python: the setting that then becomes `custom`."""
    needs_propositions: bool = False
    acts: bool = True
    """One that does not act only watches, and so can learn from footage too."""
    has_policy: bool = True
    """Whether it learns how to act, so that it can be tuned and exported."""
    plans_by_steps: bool = False
    """Whether `--steps` decides how its first steps are spent, whatever its settings are."""
    task_settings: tuple[str, ...] = ()
    """Settings that define the task. A report always says where they differ."""
    samples_actions: Callable[[Any], bool] = lambda settings: False
    """Whether its policy is a distribution, from which the protocol of envs with levels samples."""
    holds_out_tasks: Callable[[Any], bool] = lambda settings: False
    """If so, a report marks a score that was taken on the training tasks."""

    settle: Callable[[Any, Spaces], Settings] = lambda settings, spaces: settings
    """Checks the settings against the env, and puts what they read from files into them."""
    prepare_job: Lazy | None = None
    """(job, flags) -> the job, for checks that need more than its own settings."""
    eval_options: EvalOptions | None = None
    export: Lazy = "okulo.core.export:ExportPolicy"
    """(policy, **options) -> ExportPolicy"""
    export_settings: type[Settings] = Settings
    """Those options."""
    pictures: Mapping[str, Lazy] = field(default_factory=dict)
    """What a report shows of a run, each made by (path, config) -> Pictures."""

    source: str = ""
    """Set by okulo for a user's method: its `module:NAME`, or `python` if it has none."""
    problem: str = ""
    """Set by okulo for the method of a saved run: why its code cannot be had."""

    def with_add_on(self, name: str, add_on: AddOn) -> "MethodSpec":
        """A new method, which is this one with the add-on."""
        return dataclasses.replace(self, name=name, add_ons=(*self.add_ons, add_on), source="")

    @functools.cached_property
    def all_settings(self) -> type[Settings]:
        """Its own settings and those of its add-ons, as one class."""
        groups = [x.settings for x in self.add_ons if x.settings is not Settings]
        if not groups:
            return self.settings
        bases = (*groups, self.settings)
        return create_model(self.settings.__name__, __base__=bases, __doc__=self.settings.__doc__)

    def with_active_add_ons(self, settings: Settings) -> list["MethodSpec | AddOn"]:
        return [self, *self.active_add_ons(settings)]

    def active_add_ons(self, settings: Settings) -> list[AddOn]:
        return [add_on for add_on in self.add_ons if add_on.is_on(settings)]

    def settled(self, settings: Settings, spaces: Spaces) -> Settings:
        for add_on in self.active_add_ons(settings):
            add_on.check(settings, spaces)
        return self.settle(settings, spaces)
