"""Suites of envs that other packages bring: how their ids are registered, and what each needs of okulo."""

import contextlib
import ctypes.util
import functools
import importlib
import importlib.util
import io
import os
import re
import sys
import warnings
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from okulo.core.errors import UsageError
from okulo.core.usercode import explain
from okulo.envs.layers import GymEnv
from okulo.envs.spaces import Sentence

_MISSION_WORDS = 48
_ATARI_100K = """
Alien Amidar Assault Asterix BankHeist BattleZone Boxing Breakout ChopperCommand CrazyClimber DemonAttack
Freeway Frostbite Gopher Hero Jamesbond Kangaroo Krull KungFuMaster MsPacman Pong PrivateEye
Qbert RoadRunner Seaquest UpNDown
"""
ENV_SETS = {"atari100k": [f"ALE/{game}-v5" for game in _ATARI_100K.split()]}
"""Names that a sweep takes in place of many ids."""


class Suite(NamedTuple):
    name: str
    pattern: str
    """What its ids start with, in any letter case."""
    extra: str
    requirements: str
    modules: tuple[str, ...]
    """All must be installed. Importing the last registers the ids."""
    example: str


SUITES = (
    Suite("MiniGrid", "MiniGrid-|BabyAI-", "minigrid", "minigrid", ("minigrid",), "MiniGrid-DoorKey-5x5-v0"),
    Suite("MinAtar", "MinAtar[/-]", "minatar", "minatar", ("minatar",), "MinAtar/Breakout-v1"),
    Suite(
        "Gymnasium-Robotics",
        "Fetch|Hand(Reach|Manipulate)|(Point|Ant)Maze|AdroitHand|FrankaKitchen",
        "robotics",
        "gymnasium-robotics 'mujoco<3.12'",
        ("gymnasium_robotics",),
        "FetchReach-v4",
    ),
    Suite(
        "DeepMind Control",
        "dm_control/",
        "dmc",
        "'shimmy[dm-control]'",
        ("dm_control", "shimmy"),
        "dm_control/cartpole-swingup-v0",
    ),
    Suite(
        "Box2D",
        "LunarLander|BipedalWalker|CarRacing",
        "box2d",
        "box2d",
        ("Box2D",),
        "LunarLander-v3",
    ),
    Suite(
        "MuJoCo",
        r"(Ant|HalfCheetah|Hopper|Humanoid|HumanoidStandup|Inverted\w*Pendulum|Pusher|Reacher|Swimmer|Walker2d)\b",
        "mujoco",
        "'gymnasium[mujoco]'",
        ("mujoco",),
        "Hopper-v5",
    ),
)


def suite_named_by(env_id: str) -> Suite | None:
    return next((x for x in SUITES if re.match(x.pattern, env_id, re.IGNORECASE)), None)


def is_installed(suite: Suite) -> bool:
    return all(importlib.util.find_spec(module) for module in suite.modules)


def load(suite: Suite, env_id: str) -> None:
    if not is_installed(suite):
        raise UsageError(
            f"{env_id} needs {suite.name} (okulo's extra `{suite.extra}`). "
            f"Run: pip install {suite.requirements}"
        )
    if suite.example in gymnasium.registry:
        return
    if suite.extra == "dmc":  # it chooses its renderer when it is imported
        _choose_mujoco_renderer()
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            importlib.import_module(suite.modules[-1])
            if suite.extra == "minatar":
                importlib.import_module("minatar.gym").register_envs()
    except Exception as error:
        raise UsageError(f"{suite.name} is installed, but cannot be imported: {explain(error)}.") from error


def is_gymnasiums(spec: EnvSpec) -> bool:
    return str(spec.entry_point).startswith("gymnasium.envs.")


@functools.cache
def _choose_mujoco_renderer() -> None:
    """Its default needs a display."""
    is_headless = sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    if is_headless and ctypes.util.find_library("OSMesa"):
        os.environ.setdefault("MUJOCO_GL", "osmesa")


def start_rendering(env: GymEnv, side: int = 0) -> None:
    """Make `render` give arrays. MuJoCo draws in software, so it is asked for no more pixels than `side`."""
    game: Any = env.unwrapped
    game.render_mode = "rgb_array"  # a factory takes no such argument
    size = {"height": side, "width": side} if side else {}
    if type(game).__module__.startswith("shimmy.dm_control"):
        camera = {"camera_id": 0} if game.physics.model.ncam else {}
        game.render_kwargs = camera | size | game.render_kwargs
    elif "mujoco_renderer" in vars(game):
        _choose_mujoco_renderer()
        vars(game.mujoco_renderer).update(size)


def observation_space(env: GymEnv) -> spaces.Space[Any]:
    """The env's own, except for MiniGrid's, whose `image` holds symbols and whose mission is text."""
    space = env.observation_space
    if not (isinstance(space, spaces.Dict) and "MissionSpace" in type(space.get("mission")).__name__):
        return space
    from minigrid.core import constants
    from minigrid.wrappers import DictObservationSpaceWrapper

    game: Any = env.unwrapped
    parts: dict[str, Any] = dict(space)
    image = parts.get("image")
    grids = [(game.agent_view_size, game.agent_view_size, 3), (game.width, game.height, 3)]
    if isinstance(image, spaces.Box) and image.dtype == np.uint8 and image.shape in grids:
        # A cell's state is a door's, or the direction of the agent in it.
        counts = [len(constants.OBJECT_TO_IDX), len(constants.COLOR_TO_IDX), len(constants.DIR_TO_VEC)]
        parts["image"] = spaces.MultiDiscrete(np.broadcast_to(counts, image.shape))
    mission = parts.pop("mission")
    if mission.ordered_placeholders or type(mission).__name__ != "MissionSpace":  # else it never changes
        parts["mission"] = Sentence(list(DictObservationSpaceWrapper.get_minigrid_words()), _MISSION_WORDS)
    return spaces.Dict(parts)
