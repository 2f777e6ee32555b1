"""Zones (Vaezipoor et al., 2021): Safety Gym's point robot, among discs that it senses by lidar."""

import functools
from typing import Any, ClassVar

import gymnasium
import numpy as np
from PIL import Image, ImageDraw

from okulo.core.errors import UsageError
from okulo.core.settings.values import Count
from okulo.envs.worlds.world import World

EDGE = 2.5
RADIUS = 0.25
BINS = 16
COLOURS = {"black": (30, 30, 35), "white": (255, 255, 255), "red": (230, 50, 40), "yellow": (245, 205, 30)}
_COPIES = 2
_ZONE_KEEP_OUT = 0.55
_ROBOT_KEEP_OUT = 0.4
_ROBOT = 0.1
_FRAME_SKIP = 10
_STATE = 7  # MuJoCo's: the time; x, y and the heading; and their speeds
_SENSORS = 12
_PICTURE_SIDE = 336
_PLACES_A_SIDE = 20
# The walls are the limits of the two slides.
_MODEL = f"""
<mujoco>
  <option timestep="0.002"/>
  <default>
    <geom density="1" contype="0" conaffinity="0"/>
  </default>
  <worldbody>
    <body pos="0 0 {_ROBOT}">
      <joint type="slide" axis="1 0 0" damping="0.01" range="{_ROBOT - EDGE} {EDGE - _ROBOT}"/>
      <joint type="slide" axis="0 1 0" damping="0.01" range="{_ROBOT - EDGE} {EDGE - _ROBOT}"/>
      <joint name="heading" type="hinge" axis="0 0 1" damping="0.005"/>
      <geom type="sphere" size="{_ROBOT}"/>
      <geom type="box" size="0.05 0.05 0.05" pos="{_ROBOT} 0 0"/>
      <site name="robot"/>
    </body>
  </worldbody>
  <actuator>
    <motor site="robot" gear="0.3 0 0 0 0 0" ctrlrange="-1 1" forcerange="-0.05 0.05"/>
    <velocity joint="heading" gear="0.3" ctrlrange="-1 1" forcerange="-0.05 0.05"/>
  </actuator>
  <sensor>
    <accelerometer site="robot"/>
    <velocimeter site="robot"/>
    <gyro site="robot"/>
    <magnetometer site="robot"/>
  </sensor>
</mujoco>
"""


class Zones(World):
    """A layout is the discs' centres, [colour, copy] as complex numbers. A position is MuJoCo's state, and
    then the inertial sensors.
    """

    fps: ClassVar[int] = 50

    max_steps: Count = World.with_default("max_steps", 1000)

    @property
    def propositions(self) -> tuple[str, ...]:
        return tuple(COLOURS)

    def spaces(self) -> tuple[gymnasium.Space[Any], gymnasium.Space[Any]]:
        _simulator()
        box = gymnasium.spaces.Box
        return box(-np.inf, np.inf, (_SENSORS + BINS * len(COLOURS),), np.float32), box(
            -1, 1, (2,), np.float32
        )

    def deal(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        places = np.empty((count, 0), complex)
        keep_outs = np.array([_ROBOT_KEEP_OUT] + [_ZONE_KEEP_OUT] * _COPIES * len(COLOURS))
        while places.shape[1] < len(keep_outs):
            own = keep_outs[placed := places.shape[1]]
            tries = rng.uniform(own - EDGE, EDGE - own, (count, 1000, 2)).view(complex)
            is_free = (np.abs(tries - places[:, None]) >= own + keep_outs[:placed]).all(2)
            chosen = tries[np.arange(count), is_free.argmax(1)]
            places = np.concatenate([places, chosen], axis=1) if is_free.any(1).all() else places[:, :0]
        zones = rng.permuted(places[:, 1:], axis=1).reshape(count, len(COLOURS), _COPIES)
        return zones, _at_rest(places[:, 0], rng.uniform(0, 2 * np.pi, count))

    def move(self, positions: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return _simulated(positions[:, :_STATE], actions, _FRAME_SKIP)

    def symbols(self, layouts: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return (np.abs(_seen_from(layouts, positions)) <= RADIUS).any(2) @ (1 << np.arange(len(COLOURS)))

    def observe(self, layouts: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """A disc shows as exp(-distance) in the bin of its bearing, and fainter in the two beside it."""
        seen = _seen_from(layouts, positions)[..., None]
        bearings = np.angle(seen) * (BINS / (2 * np.pi))
        gaps = np.abs((np.arange(BINS) + 0.5 - bearings + BINS / 2) % BINS - BINS / 2)
        lidar = (np.exp(-np.abs(seen)) * (1.5 - gaps).clip(0, 1)).max(2)
        return np.concatenate(
            [positions[:, _STATE:], lidar.reshape(len(lidar), -1)], axis=1, dtype=np.float32
        )

    def picture(self, layout: np.ndarray, position: np.ndarray) -> np.ndarray:
        side = 2 * _PICTURE_SIDE  # drawn large and shrunk, for soft edges
        picture = Image.new("RGB", (side, side), (190, 200, 205))
        robot = complex(*position[1:3])
        discs = [
            (x, RADIUS, colour) for row, colour in zip(layout, COLOURS.values(), strict=True) for x in row
        ]
        discs += [
            (robot, _ROBOT, (50, 120, 240)),
            (robot + _ROBOT * np.exp(1j * position[3]), 0.05, (20, 60, 140)),
        ]
        scale = side / (2 * EDGE)
        for centre, radius, colour in discs:
            place = (EDGE + centre.real) * scale, (EDGE - centre.imag) * scale
            ImageDraw.Draw(picture).circle(place, radius * scale, colour)
        return np.array(picture.reduce(2))

    def everywhere(self) -> np.ndarray:
        line = np.linspace(_ROBOT - EDGE, EDGE - _ROBOT, _PLACES_A_SIDE)
        places = (line + 1j * line[:, None]).ravel()
        return _at_rest(places, np.arange(len(places), dtype=float))


def _seen_from(layouts: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The discs in the robot's own frame, in which it faces along the real axis."""
    x, y, heading = positions[:, 1:4].T[..., None, None]
    return (layouts - (x + 1j * y)) * np.exp(-1j * heading)


def _at_rest(places: np.ndarray, headings: np.ndarray) -> np.ndarray:
    states = np.zeros((len(places), _STATE))
    states[:, 1:4] = np.stack([places.real, places.imag, headings], axis=1)
    return _simulated(states, np.zeros((len(places), 2)), 1)


def _simulated(states: np.ndarray, actions: np.ndarray, frames: int) -> np.ndarray:
    """One call steps the whole batch, each row from its own state alone."""
    rollout, model, data = _simulator()
    later, sensors = rollout(model, data, states, np.repeat(actions[:, None], frames, axis=1))
    return np.concatenate([later[:, -1], sensors[:, -1]], axis=1)


@functools.cache
def _simulator() -> tuple[Any, Any, Any]:
    try:
        import mujoco.rollout
    except ImportError:
        raise UsageError(
            "Zones needs MuJoCo, which is okulo's extra `mujoco`. Run: pip install mujoco"
        ) from None
    model = mujoco.MjModel.from_xml_string(_MODEL)
    return mujoco.rollout.rollout, model, mujoco.MjData(model)
