"""The frames that a vision learns from: recorded once, and then part of the run."""

import copy
import functools
import zlib
from typing import Any

import numpy as np

from okulo.core.envs import Envs
from okulo.core.errors import UsageError
from okulo.core.policy import Policy
from okulo.core.state import Chunk, State
from okulo.core.trainer import Pretrained
from okulo.envs import pictures
from okulo.envs.footage import FrameSequence
from okulo.methods.keypoints.model import Vision

_CHUNK_BYTES = 2**25


def record(
    envs: Envs, vision: Vision, pretrained: Pretrained | None, rng: np.random.Generator
) -> FrameSequence:
    """Play at random or with `pretrained`, and keep each env's frames, one env after another."""
    settings = vision.settings
    (name, part) = pictures.camera_of(envs.spaces)
    count = envs.num_envs
    steps = -(-settings.frames // count)
    frames = np.empty((count, steps, *vision.shape), np.uint8)
    first = np.empty((count, steps), bool)
    policies = [] if pretrained is None else _policies(pretrained, envs)
    for time in range(steps):
        frames[:, time] = vision.fit(pictures.of(part, envs.observation[name]))
        first[:, time] = envs.first
        actions = envs.spaces.actions.to_env(envs.spaces.actions.random(count, rng))
        for env, policy in enumerate(policies):
            if envs.first[env]:
                policy.reset(seed=int(rng.integers(2**63)))
            try:
                action = policy.act(_raw(envs, env))
            except UsageError as error:
                raise UsageError(f"--policy {settings.policy} cannot play this env: {error}") from None
            actions[env] = actions[env] if rng.random() < settings.epsilon else action
        envs.step(actions)
    sequence = FrameSequence(frames.reshape(-1, *vision.shape), first.ravel())
    if all((frame == frame[0, 0]).all() for frame in sequence.split()[0].frames):
        raise UsageError("The frames are blank: each is one flat colour, so there is nothing to find.")
    return sequence


def _policies(pretrained: Pretrained, envs: Envs) -> list[Policy]:
    if pretrained.spaces.actions != envs.spaces.actions:
        raise UsageError(
            f"--policy {pretrained.run} is for {pretrained.spaces}, and this env has {envs.spaces}."
        )
    policy = pretrained.policy()
    return [copy.deepcopy(policy) for _ in range(envs.num_envs)]


def _raw(envs: Envs, env: int) -> Any:
    """One env's observation, nested as the env itself gave it."""
    holder: dict[Any, Any] = {}
    for name, part in envs.spaces.parts.items():
        *outer, last = "root", *part.path
        level = holder
        for key in outer:
            level = level.setdefault(key, {})
        level[last] = envs.observation[name][env]
    return holder["root"]


def pack(sequence: FrameSequence) -> State:
    def squeezed(start: int) -> dict[str, np.ndarray]:
        return {
            "frames": np.frombuffer(zlib.compress(sequence.frames[start : start + rows].data, 1), np.uint8)
        }

    rows = max(1, _CHUNK_BYTES // sequence.frames[0].nbytes)
    starts = range(0, len(sequence.first), rows)
    return {
        "first": sequence.first,
        "chunks": [Chunk(f"frames-{x}", functools.partial(squeezed, x)) for x in starts],
    }


def unpack(state: State, shape: tuple[int, ...]) -> FrameSequence | None:
    """None if a chunk is lost."""
    if not all(state["chunks"]):
        return None
    frames = np.empty((len(state["first"]), *shape), np.uint8)
    start = 0
    for chunk in state["chunks"]:
        rows = np.frombuffer(zlib.decompress(chunk.read()["frames"]), np.uint8).reshape(-1, *shape)
        frames[start : start + len(rows)] = rows
        start += len(rows)
    return FrameSequence(frames, state["first"].copy())
