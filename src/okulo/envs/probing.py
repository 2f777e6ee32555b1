"""Play a few seeded steps in fresh envs, to learn what an env does and how it is built."""

import contextlib
import math
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from okulo.core import seeding
from okulo.core.children import SECONDS_TO_START, Channel, Child
from okulo.core.errors import Died, OkuloError, UsageError
from okulo.envs.gatherers import find_gatherers
from okulo.envs.gym import GymEnvs
from okulo.envs.resumable import EnvConfig
from okulo.envs.statistics import Gatherers

STARTS = 4
STEPS = 24
"""A probe takes one step in each of so many episodes, and then so many more."""
UNKNOWN = "?"
"""What an env does that fails, or does not repeat itself. It agrees with everything."""
_SEED = seeding.derive(0, "probe")
_TOLERANCE = 1e-5  # other processors round differently
_REPEATS = 4


class Findings(NamedTuple):
    behaviour: str = UNKNOWN
    gatherers: Gatherers = Gatherers()


def probe(env_config: EnvConfig, in_child: bool, patience: float) -> Findings:
    """An env that fails here is left to fail in training, which says where. `in_child` contains a crash."""
    if not in_child:
        return _probe(env_config)
    child = Child("the probe of the env", _serve, env_config)
    with contextlib.closing(child), contextlib.suppress(Died):
        child.receive(max(patience, SECONDS_TO_START))
        while (message := child.receive(patience)) is None:
            pass
        return message
    return Findings()


def agree(one: str, other: str) -> bool:
    """Whether two behaviours are the same, up to rounding."""
    if one == other or UNKNOWN in (one, other):
        return True
    (ends, *ours) = one.split(" ")
    (other_ends, *theirs) = other.split(" ")
    with contextlib.suppress(ValueError):
        pairs = np.array([ours, theirs], float).reshape(2, 2, 2)
        return ends == other_ends and bool((abs(pairs[0] - pairs[1]) <= _TOLERANCE * pairs[0, :, 1:]).all())
    return False


def _serve(channel: Channel, env_config: EnvConfig) -> None:
    channel.send(None)
    channel.send(_probe(env_config, lambda: channel.send(None)))


def _probe(env_config: EnvConfig, on_step: Callable[[], None] = lambda: None) -> Findings:
    def played(count: int) -> set[str]:
        try:
            return set(_side_by_side(env_config, count, on_step))
        except OkuloError:
            return {UNKNOWN}

    if (alone := played(1)) == {UNKNOWN}:
        return Findings()
    together = played(2)
    if together == {UNKNOWN}:  # it may allow one instance at a time
        together = played(1)
    repeats = together == alone or all(played(1) == alone for _ in range(2 * _REPEATS))
    if repeats and together != alone and all(played(2) not in (alone, {UNKNOWN}) for _ in range(_REPEATS)):
        raise UsageError(
            "Two of these envs disturb each other: each plays differently beside the other than alone. They "
            "share a simulator, a global or an attribute of their class. Make it anew in each env's __init__."
        )
    gatherers = find_gatherers(env_config, STARTS + STEPS, on_step)
    return Findings(alone.pop() if together == alone else UNKNOWN, gatherers)


def _side_by_side(env_config: EnvConfig, count: int, on_step: Callable[[], None]) -> list[str]:
    """The behaviour of so many envs with the same seed, which take their steps in turn."""
    with contextlib.ExitStack() as stack:
        envs = [
            stack.enter_context(contextlib.closing(GymEnvs(env_config, _SEED, range(1))))
            for _ in range(count)
        ]
        sums = np.zeros((count, 2, 2))
        ends = [bytearray() for _ in envs]
        for time, actions in enumerate(_actions(envs[0])):
            for index, own in enumerate(envs):
                before = own.observation
                step = own.step(actions)
                seen = [x.ravel() for batch in (before, step.next_observation) for x in batch.values()]
                sums[index] += [_weighed(np.concatenate(seen), time), _weighed(step.reward, time)]
                ends[index] += bytes([step.terminated[0] + 2 * step.truncated[0]])
                if time < STARTS:
                    own.restart(np.ones(1, bool))
                on_step()
    texts = [
        " ".join([f"{zlib.crc32(x):08x}", *(f"{y:.9g}" for y in z.flat)])
        for x, z in zip(ends, sums, strict=True)
    ]
    return texts if np.isfinite(sums).all() else [UNKNOWN]


def _actions(envs: GymEnvs) -> Iterator[np.ndarray]:
    rng = seeding.stream(_SEED, "actions")
    spaces = envs.spaces
    return (
        spaces.actions.to_env(spaces.random_actions(envs.observation, rng)) for _ in range(STARTS + STEPS)
    )


def _weighed(values: np.ndarray, time: int) -> tuple[float, float]:
    """A sum that depends on the place of each value, and the scale of its rounding."""
    with np.errstate(all="ignore"):
        weights = np.sin(1 + time + math.sqrt(2) * np.arange(len(values)))
        return float((weights * values).sum()), float(abs(values.astype(float)).sum())
