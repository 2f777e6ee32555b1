"""The user's pictures and videos in the place of an env."""

import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np

from okulo.core import images, media
from okulo.core.actions import Actions
from okulo.core.envs import Envs, Episode, Step
from okulo.core.errors import UsageError, warn
from okulo.core.spaces import Part, Spaces
from okulo.core.state import State

FEWEST_FRAMES = 3
MOST_FRAMES = 100_000
MOST_BYTES = 3 * 10**9
LONGEST_SIDE = 512
_HELD_OUT = 0.1
_LEEWAY = 0.5  # a cut may move by half of that share, to fall between two clips


class FrameSequence(NamedTuple):
    """Frames in the order in which they happened."""

    frames: np.ndarray
    """[N, H, W, 1 or 3] bytes."""
    first: np.ndarray
    """[N] bool: the frame opens a clip."""

    def split(self) -> list["FrameSequence"]:
        """Training, validation and test: the first four fifths, and then a tenth each."""
        count = len(self.first)
        starts = np.flatnonzero(self.first)
        share = max(1, round(_HELD_OUT * count))
        cuts = [0]
        for wanted in (count - 2 * share, count - share):
            nearest = int(starts[np.abs(starts - wanted).argmin()])
            cuts.append(nearest if abs(nearest - wanted) < _LEEWAY * share else wanted)
        return [
            FrameSequence(self.frames[start:end], np.r_[True, self.first[start + 1 : end]])
            for start, end in itertools.pairwise([*cuts, count])
        ]


class Footage:
    """A file, or a folder of them. It is read once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._reels: dict[int, FrameSequence] = {}

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return Footage, (self.path,)  # another process reads for itself

    def read(self, side: int) -> FrameSequence:
        """Every frame takes the size of the first, shrunk to `side`. Colourless footage is grey."""
        if side not in self._reels:
            self._reels[side] = self._read(side or LONGEST_SIDE)
        return self._reels[side]

    def _read(self, side: int) -> FrameSequence:
        shots = media.read(self.path)
        opening = next(shots)
        height, width, _ = opening.frame.shape
        frames = []
        clips = []
        size = images.fitted(height, width, side)
        odd = None
        for shot in itertools.chain([opening], shots):
            frames.append(images.resize(shot.frame, *size))
            clips.append(shot.clip)
            odd = odd or (shot.file if shot.frame.shape != opening.frame.shape else None)
            if len(frames) > MOST_FRAMES or len(frames) * frames[0].nbytes > MOST_BYTES:
                raise UsageError(
                    f"{self.path} has more than {MOST_FRAMES:,} frames or {MOST_BYTES / 1e9:g} GB of them. "
                    "Give a part of it, or lower --screen-size."
                )
        if len(frames) < FEWEST_FRAMES:
            raise UsageError(
                f"{self.path} has {len(frames)} of the {FEWEST_FRAMES} frames needed to hold some out."
            )
        if odd:
            warn(
                f"The frames differ in size, as in {odd}. All take that of {opening.file}, {width}x{height}."
            )
        channels = 1 if all((frame == frame[..., :1]).all() for frame in frames) else 3
        first = [True, *(one != other for one, other in itertools.pairwise(clips))]
        return FrameSequence(np.stack([frame[..., :channels] for frame in frames]), np.array(first))


class FootageEnvs(Envs):
    """Plays a reel, or its test part, round and round. A clip is an episode, and actions change nothing."""

    fps = media.FPS

    def __init__(self, sequence: FrameSequence, num_envs: int, held_out: bool) -> None:
        self._sequence = sequence.split()[-1] if held_out else sequence
        self.num_envs = num_envs
        self.length = len(self._sequence.first)
        part = Part("image", sequence.frames.shape[1:], "uint8", channels_last=True, scale=255.0)
        self.spaces = Spaces({"observation": part}, Actions("discrete", (), "int64", (0,), (0,)))
        starts = np.flatnonzero(self._sequence.first)
        self.load_state_dict(
            {"at": starts[np.arange(num_envs) % len(starts)], "played": np.zeros(num_envs, int)}
        )

    def step(self, actions: np.ndarray) -> Step:
        before = self.observation["observation"]
        played = self._played + 1
        self.load_state_dict({"at": (self._at + 1) % len(self._sequence.first), "played": played})
        ended = self.first
        episodes = [Episode(int(env), 0.0, int(played[env])) for env in np.flatnonzero(ended)]
        self._played[ended] = 0
        reached = np.where(ended[:, None, None, None], before, self.observation["observation"])
        return Step(
            {"observation": reached}, np.zeros(self.num_envs, np.float32), ended & False, ended, episodes
        )

    def state_dict(self) -> State:
        return {"at": self._at, "played": self._played}

    def load_state_dict(self, state: State) -> None:
        self._at = state["at"].copy()
        self._played = state["played"].copy()
        self.observation = {"observation": self._sequence.frames[self._at]}
        self.first = self._sequence.first[self._at]

    def frames(self) -> list[np.ndarray]:
        return [images.to_colour(self.observation["observation"][0])]
