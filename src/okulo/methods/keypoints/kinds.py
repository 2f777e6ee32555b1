"""Build a vision from its settings, or from what a checkpoint says of it."""

from collections.abc import Mapping
from typing import Any

from okulo.methods.keypoints.model import Shape, Vision
from okulo.methods.keypoints.permakey import PermaKey
from okulo.methods.keypoints.settings import PermaKeySettings, TransporterSettings, VisionSettings
from okulo.methods.keypoints.transporter import Transporter

_SETTINGS: dict[str, type[VisionSettings]] = {
    PermaKey.method: PermaKeySettings,
    Transporter.method: TransporterSettings,
}


def make_vision(settings: VisionSettings, shape: Shape) -> Vision:
    if isinstance(settings, PermaKeySettings):
        return PermaKey(settings, shape).eval()
    assert isinstance(settings, TransporterSettings)
    return Transporter(settings, shape).eval()


def described(about: Mapping[str, Any]) -> Vision:
    """An untrained vision like the one whose `about` this is."""
    settings = _SETTINGS[about["method"]]
    height, width, channels = about["shape"]
    return make_vision(settings.of(about["settings"]), (height, width, channels))
