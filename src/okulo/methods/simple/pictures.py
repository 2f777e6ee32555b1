"""Frames of a run's last video of dreams, for a report."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from okulo.config.run_config import Config
from okulo.core import media
from okulo.core.layout import joined
from okulo.core.picture import Picture

_FRAMES = 12
_ROWS = 3


def for_report(path: Path, config: Config) -> Iterator[Picture]:
    files = {
        int(match[1]): file
        for file in (path / "media").glob("*.mp4")
        if (match := re.fullmatch(r"round-(\d{1,9})", file.stem))
    }
    if files:
        frames = [shot.frame for shot in itertools.islice(media.read(files[max(files)]), _FRAMES)]
        rows = [frames[index] for index in np.linspace(0, len(frames) - 1, _ROWS).round().astype(int)]
        caption = f"A dream of round {max(files)}, beside what really followed the same actions."
        yield Picture("dream", caption, joined(rows, 0))
