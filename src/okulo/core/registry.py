"""The table of methods. It names each trainer without importing it, so that help needs no torch."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from okulo.core.errors import UsageError, suggest
from okulo.core.settings import agents
from okulo.core.settings.base import Settings
from okulo.core.spaces import Actions, Spaces
from okulo.methods.drac import checks as augmenting
from okulo.methods.drac import settings as drac
from okulo.methods.keypoints import settings as vision
from okulo.methods.ltl import requests
from okulo.methods.ltl import settings as ltl
from okulo.methods.simple import settings as dreams

if TYPE_CHECKING:
    from okulo.core.trainer import Trainer

_VISION = "methods.keypoints.trainer.VisionTrainer"
_ANY = ("discrete", "multi-discrete", "continuous", "unbounded continuous")


@dataclass(frozen=True)
class MethodSpec:
    name: str
    about: str
    settings: type[Settings]
    trainer_path: str
    actions: tuple[str, ...]
    labelled: bool = False
    """Whether it needs an env with propositions."""
    settle: Callable[[Any, Spaces], Settings] = lambda settings, spaces: settings
    """Checks the settings against the env, and puts what they read from files into them."""

    @property
    def plays(self) -> bool:
        """One that does not only watches, and so can learn from footage too."""
        return not issubclass(self.settings, vision.VisionSettings)

    @property
    def has_policy(self) -> bool:
        return self.plays and self.settings is not ltl.GrounderSettings

    @property
    def has_world_model(self) -> bool:
        return issubclass(self.settings, dreams.SimpleSettings)

    def __reduce__(self) -> tuple[Any, ...]:
        return find_method, (self.name,)  # so that another process has the table's row, not a copy

    @property
    def trainer(self) -> type["Trainer"]:
        module, _, name = self.trainer_path.rpartition(".")
        return getattr(importlib.import_module(f"okulo.{module}"), name)

    def settled(self, settings: Settings, spaces: Spaces) -> Settings:
        if isinstance(settings, drac.AugmentationSettings):
            augmenting.check(settings, spaces)
        return self.settle(settings, spaces)

    def check_fits(self, actions: Actions, env: str) -> None:
        kind = actions.kind if actions.bounded else f"unbounded {actions.kind}"
        if kind not in self.actions:
            others = ", ".join(
                x.name for x in METHODS.values() if kind in x.actions and x.plays and not x.labelled
            )
            raise UsageError(
                f"{self.name} needs {' or '.join(self.actions)} actions, but {env} has {kind} ones. "
                f"Use one of: {others}."
            )


METHODS = {
    method.name: method
    for method in (
        MethodSpec("ppo", "proximal policy optimisation", agents.PPOSettings, "methods.ppo.ppo.PPO", _ANY),
        MethodSpec("a2c", "advantage actor-critic", agents.A2CSettings, "methods.a2c.a2c.A2C", _ANY),
        MethodSpec(
            "reinforce",
            "Monte Carlo policy gradient",
            agents.ReinforceSettings,
            "methods.reinforce.reinforce.Reinforce",
            _ANY,
        ),
        MethodSpec("dqn", "deep Q-learning", agents.DQNSettings, "methods.dqn.dqn.DQN", ("discrete",)),
        MethodSpec(
            "drqn", "recurrent deep Q-learning", agents.DRQNSettings, "methods.drqn.drqn.DRQN", ("discrete",)
        ),
        MethodSpec(
            "ddpg",
            "deep deterministic policy gradient",
            agents.DDPGSettings,
            "methods.ddpg.ddpg.DDPG",
            ("continuous",),
        ),
        MethodSpec("td3", "twin delayed DDPG", agents.TD3Settings, "methods.td3.td3.TD3", ("continuous",)),
        MethodSpec("sac", "soft actor-critic", agents.SACSettings, "methods.sac.sac.SAC", ("continuous",)),
        MethodSpec(
            "drac",
            "PPO that learns to ignore an augmentation",
            drac.DrACSettings,
            "methods.ppo.ppo.PPO",
            _ANY,
        ),
        MethodSpec(
            "ltl",
            "follow LTL instructions",
            ltl.LTLSettings,
            "methods.ltl.trainer.LTLTrainer",
            _ANY,
            labelled=True,
            settle=requests.settle,
        ),
        MethodSpec(
            "grounder",
            "learn what symbols mean from reward",
            ltl.GrounderSettings,
            "methods.ltl.grounding.trainer.GrounderTrainer",
            _ANY,
            labelled=True,
            settle=requests.settle,
        ),
        MethodSpec(
            "permakey", "find keypoints where pixels surprise", vision.PermaKeySettings, _VISION, _ANY
        ),
        MethodSpec(
            "transporter", "find keypoints where things move", vision.TransporterSettings, _VISION, _ANY
        ),
        MethodSpec(
            "simple",
            "learn a model of the env, and learn to act inside it",
            dreams.SimpleSettings,
            "methods.simple.trainer.SimpleTrainer",
            ("discrete",),
        ),
    )
}


def find_method(name: str) -> MethodSpec:
    if method := METHODS.get(str(name).strip().lower()):
        return method
    hint = suggest(str(name), METHODS, f"Choose from: {', '.join(METHODS)}.")
    raise UsageError(f"Unknown method {name!r}. {hint}")
