"""Read the runs from which a new run takes pretrained parts."""

from pathlib import Path

from okulo.config.run_config import Config
from okulo.core.errors import UsageError
from okulo.core.settings.base import flag
from okulo.core.settings.values import checkpoint_named_by
from okulo.core.trainer import Pretrained
from okulo.storage import checkpoints, folder, loading


def read_all(config: Config) -> dict[str, Pretrained]:
    """The checkpoint of every run that a setting names."""
    pretrained = {}
    for name, run in config.pretrained.items():
        if name == "init_from":  # the trainer does not read that one itself
            continue
        try:
            path, which = checkpoint_named_by(run)
            pretrained[name] = _read(*folder.single(path), which)
        except UsageError as error:
            raise UsageError(f"{flag(name)}: {error}") from None
    return pretrained


def _read(path: Path, config: Config, which: int | str) -> Pretrained:
    checkpoint = checkpoints.required(path, which)
    try:
        about = checkpoint.about_policy()
        if stage := about.get("stage"):
            raise UsageError(
                f"{path} is still in its {stage}. To finish it: okulo resume {folder.quoted(path)}"
            )
        weights = checkpoint.weights(loading.weights_named(about, which))
        return Pretrained(
            str(path),
            dict(config.agent),
            checkpoint.spaces(),
            weights,
            lambda: loading.load_policy(config, checkpoint, which)[0],
            about["step"],
            lambda: {} if isinstance(which, int) else checkpoint.state_dict(0)["trainer"],
        )
    except (KeyError, TypeError) as error:
        raise checkpoint.misfit(error) from error
