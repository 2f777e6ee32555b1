"""Each method's own pictures: keypoints, dreams, the grounder's confusion, a population's lineage."""

import io
import itertools
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from okulo.core import machine, media
from okulo.core.errors import OkuloError, warn
from okulo.core.layout import joined
from okulo.evaluation import saved
from okulo.methods.keypoints import command
from okulo.methods.ltl.grounding.scores import confusion_of
from okulo.methods.ltl.settings import TaskSettings
from okulo.reporting import figures
from okulo.reporting.records import Record
from okulo.storage.journal import Journal
from okulo.tuning import lineage

_KEYPOINT_FRAMES, _DREAM_FRAMES, _DREAM_ROWS = 3, 12, 3


class Picture(NamedTuple):
    name: str
    caption: str
    image: Figure | bytes
    """The bytes are a PNG."""


def of_run(record: Record) -> Iterator[Picture]:
    """One that cannot be made, say for want of the env, leaves a note."""
    for name, make in _MAKERS.items():
        try:
            yield from make(record)
        except (OkuloError, OSError) as error:
            warn(f"The report has no picture of the {name} of {record.path}. {error}")


def _keypoints(record: Record) -> Iterator[Picture]:
    if record.config.vision or not record.config.method.plays:
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, "keypoints.png")
            command.show([str(record.agent)], str(file), frames=_KEYPOINT_FRAMES, checkpoint="last")
            yield Picture("keypoints", "The keypoints that it finds in fresh play.", file.read_bytes())


def _dreams(record: Record) -> Iterator[Picture]:
    films = {
        int(match[1]): file
        for file in (record.agent / "media").glob("*.mp4")
        if (match := re.fullmatch(r"round-(\d{1,9})", file.stem))
    }
    if films:
        frames = [shot.frame for shot in itertools.islice(media.read(films[max(films)]), _DREAM_FRAMES)]
        rows = [frames[index] for index in np.linspace(0, len(frames) - 1, _DREAM_ROWS).round().astype(int)]
        caption = f"A dream of round {max(films)}, beside what really followed the same actions."
        yield Picture("dream", caption, _png(joined(rows, 0)))


def _grounder(record: Record) -> Iterator[Picture]:
    config = record.config
    if isinstance(config.agent, TaskSettings) and getattr(config.agent, "has_grounder", True):
        policy, seed = saved.stored_policy(record.agent, "last"), saved.fresh_seed(0)
        source = saved.fit(policy, saved.job_for(config, None, {}, ())).source
        with machine.torch_for_run(threads=1):
            counts = confusion_of(
                policy.grounder,  # type: ignore[arg-type]
                config.agent,
                lambda count: source.for_evaluation(count, seed),
                seed,
            )
        picture = figures.confusion(counts, [*policy.spaces.propositions, "none"])
        yield Picture("confusion", "Its grounder on frames of fresh maps, by the true labels.", picture)


def _population(record: Record) -> Iterator[Picture]:
    if record.config.tuning and (journal := Journal.read(record.path)) and journal.rounds:
        drawn = lineage.figures(journal, record.config.tuning.space)
        yield Picture("lineage", "Its population: who copied whom.", drawn["lineage"])
        yield Picture("settings", "The settings that its members tried.", drawn["settings"])


def _augmentations(record: Record) -> Iterator[Picture]:
    if (file := record.agent / "media" / "augmentations.png").is_file():
        yield Picture(
            "augmentations", "The augmentations, on its frames.", _png(next(media.read(file)).frame)
        )


def _png(pixels: np.ndarray) -> bytes:
    """Encoded anew, so that nothing but pixels gets from a stranger's run into the page."""
    Image.fromarray(pixels).save(file := io.BytesIO(), format="png")
    return file.getvalue()


_MAKERS = {
    "keypoints": _keypoints,
    "dreams": _dreams,
    "grounder": _grounder,
    "population": _population,
    "augmentations": _augmentations,
}
