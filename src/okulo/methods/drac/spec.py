"""What okulo is told about DrAC: it is PPO with the augmentation add-on, which other methods may take too."""

from dataclasses import replace

from okulo.core import AddOn, Presets
from okulo.methods.drac import checks
from okulo.methods.drac.settings import AugmentationSettings, DrACSettings
from okulo.methods.ppo.spec import PPO_SPEC

AUGMENTATION = AddOn(
    settings=AugmentationSettings,
    loss_term="okulo.methods.drac.loss:AugmentationLoss",
    check=checks.check,
    needs_images=lambda settings: settings.augmentation != "none",
    media="okulo.methods.drac.pictures:of_new_run",
    pictures={"augmentations": "okulo.methods.drac.pictures:for_report"},
)

METHODS = [
    replace(
        PPO_SPEC.with_add_on("drac", AUGMENTATION),
        about="PPO that learns to ignore an augmentation",
        settings=DrACSettings,
        presets=Presets.beside(__file__, base=PPO_SPEC.presets),
    )
]
