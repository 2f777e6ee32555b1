"""`okulo keypoints`: draw or list what runs find in fresh play, or in the user's pictures and videos."""

import contextlib
import itertools
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from okulo.config.run_config import Config
from okulo.core import devices, machine, media
from okulo.core.errors import UsageError
from okulo.core.layout import captioned, joined
from okulo.core.picture import Picture
from okulo.envs import pictures
from okulo.evaluation import saved, scoring, video
from okulo.methods.keypoints.drawing import panels
from okulo.methods.keypoints.loading import load_vision
from okulo.methods.keypoints.model import Vision
from okulo.methods.keypoints.settings import ShowSettings
from okulo.storage import checkpoints, folder, loading
from okulo.storage.files import write_table
from okulo.storage.outputs import footage_of, output_path

_PLAYED = 300
_ROWS = 6
MOST_ROWS = 200
_IN_A_REPORT = 3


class _Frame(NamedTuple):
    source: str
    pixels: np.ndarray
    fps: float


Frames = Iterable[_Frame]


def keypoints(run: list[str], out: str, **arguments: Any) -> str:
    return f"Wrote the keypoints of {show(run, out, **arguments):,} frames: {out}"


def for_report(path: Path, config: Config) -> Iterator[Picture]:
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "keypoints.png")
        show([str(path)], str(file), frames=_IN_A_REPORT, checkpoint="last")
        yield Picture("keypoints", "The keypoints that it finds in fresh play.", next(media.read(file)).frame)


def show(names: Sequence[str], out: str, env: str | None = None, device: str = "cpu", **given: Any) -> int:
    """Write the file, and return the number of frames in it. The last of `names` may be the input."""
    settings = ShowSettings.of(given)
    paths = [Path(x).expanduser() for x in names]
    source = paths.pop() if len(paths) > 1 and not (paths[-1] / folder.CONFIG).is_file() else None
    inputs = [source, env, *footage_of(map(folder.read_config, paths))]
    target = output_path(out, "--out", (".png", ".gif", ".mp4", ".csv"), inputs)
    kind = target.suffix.lower()
    if kind == ".png" and settings.frames > MOST_ROWS:
        raise UsageError(f"A .png holds at most {MOST_ROWS} frames. Write an .mp4.")
    device = devices.find_device(device)
    visions = {str(path): load_vision(path, settings.checkpoint)[0].to(device) for path in paths}

    frames: Frames
    if source is None:
        played = _PLAYED if kind == ".png" else settings.frames or _PLAYED
        frames = itertools.islice(_play(paths[0], env, settings), played)
    else:
        if env or {"seed", "bars"} & given.keys():
            raise UsageError(f"--env, --seed and --bars are for fresh play, and have no effect on {source}.")
        frames = (_Frame(str(shot.file), shot.frame, shot.fps) for shot in media.read(source))
        frames = frames if kind == ".png" else itertools.islice(frames, settings.frames or None)
    frames = _spread(frames, settings.frames or _ROWS) if kind == ".png" else frames
    counter = itertools.count()
    frames = (frame for frame, _ in zip(frames, counter, strict=False))

    with machine.torch_for_run(threads=1):
        if kind == ".csv":
            write_table(target, _table(visions, frames))
        elif kind == ".png":
            rows = [_row(visions, frame.pixels, is_top=not index) for index, frame in enumerate(frames)]
            video.write_picture(target, joined(rows, 0))
        else:
            opening = next(frames)
            video.write(target, _video_frames(visions, itertools.chain([opening], frames)), opening.fps)
    return min(next(counter), video.MAX_GIF_FRAMES) if kind == ".gif" else next(counter)


def _play(path: Path, env: str | None, settings: ShowSettings) -> Iterator[_Frame]:
    """An agent plays for itself. For a run that is only a vision, play is random."""
    (path, config) = folder.single(path)
    seed = saved.fresh_seed(settings.seed)
    if "encoder" in config.from_python:
        raise UsageError(
            f"{path} plays with an encoder from Python. Name a picture or video to look at instead."
        )
    job = saved.job_for(config, env, {}, ()).with_values(bars=settings.bars or config.envs.bars)
    policy, _ = loading.load_policy(
        config, checkpoints.required(path, settings.checkpoint), settings.checkpoint
    )
    job = saved.fit(policy, job)
    name, part = pictures.camera_of(policy.spaces)
    with contextlib.closing(job.source.for_evaluation(1, seed)) as envs:
        steps = scoring.play(policy, envs, seed, temperature=0)
        for _ in range(envs.length) if envs.length else itertools.count():
            yield _Frame(job.config.env, part.pictures(envs.observation[name])[0], envs.fps)
            next(steps)


def _spread(frames: Frames, count: int) -> Frames:
    """So many frames at even steps, from a stream of unknown length that may not fit in memory."""
    kept = []
    stride = 1
    for index, frame in enumerate(frames):
        if index % stride == 0:
            kept.append(frame)
        if len(kept) > 4 * count:
            kept = kept[::2]
            stride = 2 * stride
    return (
        [kept[(2 * row + 1) * len(kept) // (2 * count)] for row in range(count)]
        if len(kept) > count
        else kept
    )


def _row(visions: Mapping[str, Vision], frame: np.ndarray, is_top: bool) -> np.ndarray:
    drawn = {name: panels(vision, frame[None])[0] for name, vision in visions.items()}
    labels = {name: f"{name} ({vision.method})" for name, vision in visions.items()}
    return joined([captioned(x, labels[name]) if is_top else x for name, x in drawn.items()], 1)


def _video_frames(visions: Mapping[str, Vision], frames: Frames) -> Iterator[np.ndarray]:
    size = None
    for frame in frames:
        row = _row(visions, frame.pixels, is_top=True)
        size = size or row.shape[1::-1]  # a video has one size
        yield np.asarray(Image.fromarray(row).resize(size))


def _table(visions: Mapping[str, Vision], frames: Frames) -> Iterator[Sequence[Any]]:
    yield "run", "source", "frame", "keypoint", "y", "x"
    numbers: dict[str, int] = {}
    for source, frame, _ in frames:
        number = numbers[source] = numbers.get(source, -1) + 1
        for name, vision in visions.items():
            for index, (y, x) in enumerate(vision.locate(frame[None])[0].tolist()):
                yield name, source, number, index, round(y, 2), round(x, 2)
