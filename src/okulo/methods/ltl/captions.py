"""Videos with the instruction beside the frame."""

import functools
import math
import textwrap

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from okulo.core.envs import Step
from okulo.envs.wrappers import Wrapper
from okulo.methods.ltl.cycles import Cycle
from okulo.methods.ltl.formula import FALSE, TRUE, show
from okulo.methods.ltl.progression import ProgressionWrapper
from okulo.methods.ltl.spelling import spelled
from okulo.methods.ltl.task import TaskState, remaining_of, told_of

_LEAST_HEIGHT = 336
_WIDTH = 400
_MARGIN = 18
_PAPER = "#f3f4f6"
_FAINT = "#6b7280"
_INK = "#111827"
_GOOD = "#15803d"
_BAD = "#b91c1c"
_SECONDS_AT_THE_END = 1


class Captioned(Wrapper):
    """Shows the first env's task, what remains of it, and the symbol that was believed or given."""

    inner: ProgressionWrapper

    def __init__(self, progression_wrapper: ProgressionWrapper, is_believed: bool) -> None:
        super().__init__(progression_wrapper)
        self._heading = "BELIEVED SYMBOL" if is_believed else "TRUE SYMBOL"
        self._film: list[np.ndarray] = []
        self._open(progression_wrapper.frames()[-1])

    def step(self, actions: np.ndarray) -> Step:
        step = super().step(actions)
        frames = self.inner.frames()
        (symbol, remaining) = self.inner.latest[0]
        name = spelled(symbol, self.spaces.propositions) or "none"
        if not self.first[0]:
            cycles = f"Cycles: {remaining.completed}" if isinstance(remaining, Cycle) else ""
            self._film.append(self._caption(frames[0], remaining, name, (cycles, _INK)))
            return step
        if isinstance(remaining, Cycle) and step.reward[0] >= 0:
            outcome = f"Ended after {remaining.completed} cycles", _GOOD if remaining.completed else _BAD
        elif step.reward[0]:
            outcome = ("Done: +1", _GOOD) if step.reward[0] > 0 else ("Failed: -1", _BAD)
        else:
            outcome = "Wrongly believed over" if remaining.is_constant else "Ended unfinished", _BAD
        self._film += [self._caption(frames[0], remaining, name, outcome)] * math.ceil(
            self.fps * _SECONDS_AT_THE_END
        )
        self._open(frames[-1])
        return step

    def frames(self) -> list[np.ndarray]:
        frames = self._film
        self._film = []
        return frames

    def _open(self, frame: np.ndarray) -> None:
        self._task = remaining_of(self.inner.remaining[0])
        self._film.append(self._caption(frame, self.inner.remaining[0], ""))

    def _caption(
        self, frame: np.ndarray, state: TaskState, symbol: str, outcome: tuple[str, str] = ("", _INK)
    ) -> np.ndarray:
        scale = math.ceil(_LEAST_HEIGHT / len(frame))
        frame = frame.repeat(scale, 0).repeat(scale, 1)
        panel = Image.new("RGB", (_WIDTH, len(frame)), _PAPER)
        pen = ImageDraw.Draw(panel)
        names = self.spaces.propositions
        remaining = told_of(state, self.inner.inner.alphabet.overlap)
        left = {TRUE: "nothing", FALSE: "impossible"}.get(remaining) or show(remaining, names)
        room = (len(frame) - 2 * _MARGIN - 80) // 2
        for row, (heading, text) in enumerate({"TASK": show(self._task, names), "REMAINING": left}.items()):
            _write(pen, _MARGIN + row * room, heading, text, room - 24)
        _write(pen, _MARGIN + 2 * room, self._heading, symbol, 24)
        pen.text((_MARGIN, len(frame) - _MARGIN), outcome[0], outcome[1], _font(22), "ls")
        return np.concatenate([frame, np.array(panel)], axis=1)


def _write(pen: ImageDraw.ImageDraw, top: int, heading: str, text: str, height: int) -> None:
    """In the largest type that fits. What does not fit in the smallest is left out."""
    pen.text((_MARGIN, top), heading, _FAINT, _font(12))
    for size in (20, 16, 13, 11):
        columns = int((_WIDTH - 2 * _MARGIN) * len(text) / max(pen.textlength(text, _font(size)), 1) * 0.92)
        lines = textwrap.wrap(text, max(columns, 8), max_lines=height // (size + 3), placeholder=" ...")
        if not (lines and lines[-1].endswith("...")):
            break
    for row, line in enumerate(lines):
        pen.text((_MARGIN, top + 17 + row * (size + 3)), line, _INK, _font(size))


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
