"""Settings of DrAC, and of the methods that can take its loss."""

from typing import Annotated, Literal, Self, get_args

from pydantic import BeforeValidator, model_validator

from okulo.core.settings.base import Settings, setting
from okulo.core.settings.values import AnyCase, Count, Number
from okulo.methods.ppo.settings import PPOSettings

PublishedName = Literal[
    "crop", "random-conv", "grayscale", "flip", "rotate", "cutout", "cutout-color", "color-jitter"
]
"""Those of the DrAC paper, which are the arms of its bandit."""
AugmentationName = Literal[PublishedName, "overlay"]
_Choice = Annotated[
    Literal[AugmentationName, "ucb", "none"],
    BeforeValidator(lambda x: str(x).strip().lower().replace("_", "-").replace("colour", "color")),
]
_UCB = ("augmentation", "ucb")


class AugmentationSettings(Settings):
    augmentation: _Choice = setting(
        "none",
        f"{', '.join(get_args(PublishedName))}; ucb, which picks among those; overlay; none is plain PPO",
        live=True,
    )
    objective: Annotated[Literal["drac", "rad"], AnyCase] = setting(
        "drac", "drac: policy and value are to ignore it; rad: PPO sees only augmented images", live=True
    )
    aug_coef: Number = setting(0.1, "weight of DrAC's loss", live=True, needs=("objective", "drac"), ge=0)
    aug_share: Number = setting(
        1.0,
        "share of each batch that its second pass sees",
        live=True,
        needs=("objective", "drac"),
        gt=0,
        le=1,
    )
    aug_symmetric: bool = setting(
        False, "its gradient also flows through the clean side", live=True, needs=("objective", "drac")
    )
    ucb_exploration: Number = setting(0.1, "weight of an augmentation's rarity", live=True, needs=_UCB, ge=0)
    ucb_window: Count = setting(10, "its latest updates that count", live=True, needs=_UCB, ge=1, le=10_000)

    def why_idle(self, name: str) -> str | None:
        if self.augmentation == "none" and name in ("objective", "aug_coef", "aug_share", "aug_symmetric"):
            return "without --augmentation"
        return super().why_idle(name)


class DrACSettings(PPOSettings):
    """DrAC"""

    @model_validator(mode="after")
    def _bandit_sees_its_effect(self) -> Self:
        if self.async_rollouts and dict(self)["augmentation"] == "ucb":
            raise ValueError(
                "--augmentation ucb judges an update by the next rollout, and --async-rollouts has "
                "collected that before the update ends. Leave one of them out."
            )
        return self
