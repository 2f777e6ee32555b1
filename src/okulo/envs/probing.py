"""Play a few seeded steps in fresh envs, to learn what an env does and how it is built."""

import contextlib
import copy
import math
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.wrappers import NormalizeObservation

from okulo.core import seeding
from okulo.core.children import SECONDS_TO_START, Channel, Child
from okulo.core.errors import Died, OkuloError, UsageError
from okulo.envs.gym import GymEnvs
from okulo.envs.layers import Layers
from okulo.envs.resumable import EnvConfig, ResumableEnv
from okulo.envs.statistics import Gatherers
from okulo.envs.streams import globals_kept

STARTS, STEPS = 4, 24
"""A probe takes one step in each of so many episodes, and then so many more."""
UNKNOWN = "?"
"""What an env does that fails, or does not repeat itself. It agrees with everything."""
_SEED = seeding.derive(0, "probe")
_TOLERANCE = 1e-5  # other processors round differently
_REPEATS = 4
_FEWEST_LAYERS = 2  # an env, and the wrapper that keeps its score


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
    (ends, *ours), (other_ends, *theirs) = one.split(" "), other.split(" ")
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
    return Findings(alone.pop() if together == alone else UNKNOWN, _gatherers(env_config, on_step))


def _side_by_side(env_config: EnvConfig, count: int, on_step: Callable[[], None]) -> list[str]:
    """The behaviour of so many envs with the same seed, which take their steps in turn."""
    with contextlib.ExitStack() as stack:
        envs = [
            stack.enter_context(contextlib.closing(GymEnvs(env_config, _SEED, range(1))))
            for _ in range(count)
        ]
        sums, ends = np.zeros((count, 2, 2)), [bytearray() for _ in envs]
        for time, actions in enumerate(_actions(envs[0])):
            for index, own in enumerate(envs):
                before, step = own.observation, own.step(actions)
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


def _actions(envs: GymEnvs | ResumableEnv) -> Iterator[np.ndarray]:
    rng, actions = seeding.stream(_SEED, "actions"), envs.spaces.actions
    return (actions.to_env(actions.random(1, rng)) for _ in range(STARTS + STEPS))


def _weighed(values: np.ndarray, time: int) -> tuple[float, float]:
    """A sum that depends on the place of each value, and the scale of its rounding."""
    with np.errstate(all="ignore"):
        weights = np.sin(1 + time + math.sqrt(2) * np.arange(len(values)))
        return float((weights * values).sum()), float(abs(values.astype(float)).sum())


def _gatherers(env_config: EnvConfig, on_step: Callable[[], None]) -> Gatherers:
    """A wrapper remembers if it makes something else of the same first observation after some steps."""
    with (
        contextlib.suppress(Exception),
        globals_kept(),
        contextlib.closing(ResumableEnv(env_config, _SEED)) as env,
    ):
        layers = env.layers
        if env.is_standard or len(layers) == _FEWEST_LAYERS:
            return Gatherers()
        env.start(0)
        before = _first_observations(env, {})
        for time, actions in enumerate(_actions(env)):
            env.step(actions[0])
            if time % 2:  # what it gathers may differ only between episodes
                env.give_up()
            on_step()
        after = _first_observations(env, before)
        normalizers = [name for name, layer in layers.items() if isinstance(layer, NormalizeObservation)]
        wrappers = [name for name in list(layers)[1:] if name in before and name in after]
        names = tuple(x for x in wrappers if x not in normalizers and not _same(before[x], after[x]))
        is_alone = len(normalizers) == 1 and not names
        return Gatherers(names, _clipping(layers, normalizers[0], before) if is_alone else None)
    return Gatherers()


def _first_observations(env: ResumableEnv, earlier: dict[str, Any]) -> dict[str, Any]:
    """What each layer returns from a reset, if the layers inside it return what they did `earlier`."""
    seen: dict[str, Any] = {}

    def recording(name: str, reset: Callable[..., Any]) -> Callable[..., Any]:
        def record(**arguments: Any) -> Any:
            result = reset(**arguments)
            seen[name] = copy.deepcopy(result[0])
            return (copy.deepcopy(earlier[name]), result[1]) if name in earlier else result

        return record

    for name, layer in env.layers.items():
        vars(layer)["reset"] = recording(name, layer.reset)
    env.start(0)
    for layer in env.layers.values():
        del vars(layer)["reset"]
    return seen


def _same(one: Any, other: Any) -> bool:
    return data_equivalence(one, other, exact=True)


def _clipping(layers: Layers, normalizer: str, seen: dict[str, Any]) -> tuple[np.ndarray, np.ndarray] | None:
    """The bounds to which the wrappers outside the normaliser clip, if they do nothing else to its output."""
    outer = list(layers.values())[list(layers).index(normalizer) + 1 :]

    def through(value: float) -> np.ndarray:
        observation: Any = np.full_like(seen[normalizer], value)
        for layer in outer:
            if isinstance(layer, gymnasium.ObservationWrapper):
                observation = layer.observation(observation)
        return np.asarray(observation)

    largest = float(np.finfo(np.float32).max)
    with np.errstate(all="ignore"):
        low, high = through(-largest), through(largest)
    if low.shape != seen[normalizer].shape:
        return None
    pairs = [(np.full_like(low, x), through(x)) for x in (-3.0, -0.5, 0.25, 2.0)]
    pairs.append((seen[normalizer], seen[next(reversed(layers))]))
    only_clips = all(np.array_equal(np.clip(given, low, high), result) for given, result in pairs)
    return (low.astype(np.float32), high.astype(np.float32)) if only_clips else None
