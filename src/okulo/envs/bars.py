"""Distractors: bars that jump about, and mean nothing (Gopalakrishnan et al., 2021)."""

import math

import numpy as np

from okulo.core import images, seeding
from okulo.core.envs import Envs, Step
from okulo.core.spaces import Observations
from okulo.core.state import State
from okulo.envs.wrappers import Wrapper

COLOUR = np.array([128, 0, 255])
_THICKNESS = 5 / 84  # of the frame's side


def cover(places: np.ndarray, kind: str, height: int, width: int) -> np.ndarray:
    """[N, H, W] bool: the pixels under the bars that `places` [N, 2], each in 0..1, stand for."""
    covered = np.zeros((len(places), height, width), bool)
    for axis, (name, side) in enumerate([("horizontal", height), ("vertical", width)]):
        if kind in (name, "both"):
            thickness = math.ceil(_THICKNESS * side - 1e-9)
            offsets = np.arange(side) - (places[:, axis, None] * (side - thickness)).astype(int)
            covered |= np.expand_dims((offsets >= 0) & (offsets < thickness), 2 - axis)
    return covered


class Bars(Wrapper):
    """Paints over every image that is observed, at new places in each step."""

    def __init__(self, inner: Envs, kind: str, seed: int, recording: bool = False) -> None:
        super().__init__(inner)
        self._kind = kind
        self._rng = seeding.stream(seed, "bars")
        self._filmed: list[np.ndarray] | None = [] if recording else None
        self._move()
        self._look()

    def step(self, actions: np.ndarray) -> Step:
        step = self.inner.step(actions)
        self._move()
        self._look()
        if step.next_observation is self.inner.observation:
            return step._replace(next_observation=self.observation)
        return step._replace(next_observation=self._painted(step.next_observation, self._places))

    def restart(self, which: np.ndarray) -> None:
        self.inner.restart(which)
        self._look()

    def tour(self) -> tuple[Observations, np.ndarray] | None:
        if (tour := self.inner.tour()) is None:
            return None
        return self._painted(tour[0], self._rng.random((len(tour[1]), 2))), tour[1]

    def state_dict(self) -> State:
        return {
            "inner": self.inner.state_dict(),
            "places": self._places,
            "rng": self._rng.bit_generator.state,
        }

    def load_state_dict(self, state: State) -> None:
        self.inner.load_state_dict(state["inner"])
        self._places = state["places"].copy()
        self._rng.bit_generator.state = state["rng"]
        self._look()

    def frames(self) -> list[np.ndarray]:
        frames = [frame.copy() for frame in self.inner.frames()]
        places = self._filmed or [self._places[:1]]
        self._filmed = []
        for index, frame in enumerate(frames):  # an episode opens under the bars of the step before
            frame[cover(places[min(index, len(places) - 1)], self._kind, *frame.shape[:2])[0]] = COLOUR
        return frames

    def _move(self) -> None:
        self._places = self._rng.random((self.num_envs, 2))
        if self._filmed is not None:
            self._filmed.append(self._places[:1])

    def _look(self) -> None:
        self.observation = self._painted(self.inner.observation, self._places)
        self.first = self.inner.first

    def _painted(self, observations: Observations, places: np.ndarray) -> Observations:
        painted = dict(observations)
        for name, part in self.spaces.parts.items():
            if part.kind == "image":
                painted[name] = observations[name].copy()
                planes = np.moveaxis(part.planes(painted[name]), 1, 3)
                colours = {3: COLOUR} | ({4: np.append(COLOUR, 255)} if part.channels_last else {})
                colour = colours.get(planes.shape[-1], images.to_grey(COLOUR))
                planes[cover(places, self._kind, *planes.shape[1:3])] = colour * (part.scale / 255)
        return painted
