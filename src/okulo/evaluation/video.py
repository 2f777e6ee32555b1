"""Watch a policy: in a video file, or in a window."""

import contextlib
import itertools
import math
import os
import sys
from collections.abc import Generator, Iterable, Iterator
from fractions import Fraction
from pathlib import Path

import numpy as np

from okulo.core.envs import Envs, Step
from okulo.core.errors import UsageError, warn
from okulo.core.evaluator import EvalSpec
from okulo.core.policy import Policy
from okulo.envs.source import EnvSource
from okulo.evaluation.scoring import epsilon_of, play, prepared
from okulo.storage.files import replacing
from okulo.storage.folder import PathLike
from okulo.storage.outputs import output_path

MAX_GIF_FRAMES = 1000  # a GIF is built in memory
_SHORTEST_VIDEO_SECONDS = 10
_SMALLEST_SIDE = 240

# pygame, with which Gymnasium also draws, would greet on stdout and complain of missing sound and screens.
os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
    os.environ.setdefault("SDL_VIDEODRIVER", "offscreen")


def check(source: EnvSource, video: Path | None, render: bool) -> None:
    """Refuse now what would fail only after the work."""
    if render:
        _open_display()
    if video or render:
        source.for_video(seed=0).close()


def path_of(given: PathLike, inputs: Iterable[PathLike | None], run: Path | None = None) -> Path:
    return output_path(given, "--video", (".mp4", ".gif"), inputs, run)


def record(policy: Policy, source: EnvSource, path: Path, eval_spec: EvalSpec, seed: int) -> None:
    """Record whole episodes until there are ten seconds of them, or the EvalSpec has no more."""
    with prepared(source.for_video(seed), eval_spec, seed, recording=True) as envs:
        steps = play(policy, envs, seed, eval_spec.temperature, epsilon_of(source, eval_spec))
        write(path, _frames(steps, envs, eval_spec.episodes, _SHORTEST_VIDEO_SECONDS * envs.fps), envs.fps)


def write(path: Path, frames: Iterator[np.ndarray], fps: float) -> None:
    with replacing(path) as partial:
        (_write_gif if path.suffix.lower() == ".gif" else _write_mp4)(partial, frames, fps)


def write_picture(path: Path, picture: np.ndarray) -> None:
    from PIL import Image

    with replacing(path) as partial:
        Image.fromarray(picture).save(partial, format="png")


def show(policy: Policy, source: EnvSource, eval_spec: EvalSpec, seed: int) -> None:
    """Play at natural speed in a window, until the episodes end or it is closed."""
    import pygame

    clock = pygame.time.Clock()
    with contextlib.closing(shown_frames(policy, source, eval_spec, seed)) as frames:
        for fps in frames:
            clock.tick(fps)


def shown_frames(
    policy: Policy, source: EnvSource, eval_spec: EvalSpec, seed: int
) -> Generator[float, None, bool]:
    """Each `next` puts one more frame into a window, and gives the natural rate of frames.

    It returns whether the user has closed the window.
    """
    import pygame

    with contextlib.ExitStack() as stack:
        envs = stack.enter_context(prepared(source.for_video(seed), eval_spec, seed, recording=True))
        stack.callback(pygame.display.quit)
        steps = play(policy, envs, seed, eval_spec.temperature, epsilon_of(source, eval_spec))
        for frame in _frames(steps, envs, eval_spec.episodes, math.inf):
            if not pygame.display.get_init():  # an env that draws with pygame quits it when it is closed
                _open_display()
            window = pygame.display.get_surface()
            if window is None or window.get_size() != frame.shape[1::-1]:
                window = pygame.display.set_mode(frame.shape[1::-1])
                pygame.display.set_caption(source.name)
            window.blit(pygame.surfarray.make_surface(frame.swapaxes(0, 1)), (0, 0))
            pygame.display.flip()
            if any(event.type == pygame.QUIT for event in pygame.event.get()):
                return True
            yield envs.fps
    return False


def _open_display() -> None:
    import pygame

    with contextlib.suppress(pygame.error):
        pygame.display.init()
    if not pygame.display.get_init() or pygame.display.get_driver() == "offscreen":
        raise UsageError("--render needs a display, and there is none. Use --video FILE instead.")


def _frames(steps: Iterator[Step], envs: Envs, episodes: int, enough: float) -> Iterator[np.ndarray]:
    count = 0
    for finished in (step.episodes for step in steps):
        frames = envs.frames()
        count = count + len(frames)
        episodes = episodes - len(finished)
        is_over = bool(finished) and (episodes == 0 or count >= enough)
        for frame in frames[:-1] if is_over else frames:  # the last opens an episode that is not played
            scale = math.ceil(_SMALLEST_SIDE / min(frame.shape[:2]))
            yield frame.repeat(scale, 0).repeat(scale, 1)
        if is_over:
            return


def _write_mp4(path: Path, frames: Iterable[np.ndarray], fps: float) -> None:
    import av

    with path.open("wb") as file, av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate=Fraction(fps).limit_denominator(1000))
        for index, frame in enumerate(frames):
            # Players expect 4:2:0 colour, which needs even sides.
            even = np.pad(frame, [(0, frame.shape[0] % 2), (0, frame.shape[1] % 2), (0, 0)], mode="edge")
            if index == 0:
                codec = stream.codec_context
                codec.height = even.shape[0]
                codec.width = even.shape[1]
                codec.pix_fmt = "yuv420p"
            container.mux(stream.encode(av.VideoFrame.from_ndarray(even, format="rgb24")))
        container.mux(stream.encode())


def _write_gif(path: Path, frames: Iterator[np.ndarray], fps: float) -> None:
    from PIL import Image

    pictures = (Image.fromarray(frame) for frame in itertools.islice(frames, MAX_GIF_FRAMES))
    duration = max(20, 10 * round(100 / fps))  # GIF counts in hundredths, and browsers ignore one
    next(pictures).save(path, format="gif", save_all=True, append_images=pictures, duration=duration, loop=0)
    if next(frames, None) is not None:
        warn(f"The GIF ends after {MAX_GIF_FRAMES} frames. An .mp4 holds the whole episode.")
