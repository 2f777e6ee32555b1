"""Find the wrappers whose observations depend on what they have gathered in past episodes."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import NormalizeObservation

from okulo.core import seeding
from okulo.core.state import State
from okulo.envs.layers import Layers, Results, recording
from okulo.envs.resumable import EnvConfig, ResumableEnv
from okulo.envs.scorekeeper import Scorekeeper
from okulo.envs.statistics import Gatherers, WrapperStatistics, holds_data, is_same, running_moments
from okulo.envs.streams import globals_kept

_SEED = seeding.derive(0, "probe")


def find_gatherers(env_config: EnvConfig, steps: int, on_step: Callable[[], None]) -> Gatherers:
    """Those that show it within so many steps of a new env."""
    with (
        contextlib.suppress(Exception),
        globals_kept(),
        contextlib.closing(ResumableEnv(env_config, _SEED)) as env,
    ):
        layers = env.all_layers
        wrappers = [x for x, layer in layers.items() if isinstance(layer, gymnasium.Wrapper)]
        wrappers = [x for x in wrappers if not isinstance(layers[x], Scorekeeper)]
        if env.is_standard or not wrappers:
            return Gatherers()
        wrappers = [x for x in wrappers if not running_moments(layers[x])]

        def gather(statistics: WrapperStatistics) -> dict[str, State]:
            for time, action in enumerate(_actions(env, steps)):
                env.step(action)
                if time % 2:  # what it gathers may differ only between episodes
                    env.give_up()
                on_step()
            return statistics.gather()

        names, before = _compare(env, wrappers, gather)
        undecided = tuple(x for x in wrappers if x not in names and not _is_gymnasiums(layers[x]))
        normalizers = [x for x, layer in layers.items() if isinstance(layer, NormalizeObservation)]
        is_alone = len(normalizers) == 1 and normalizers[0] in env.layers and not names
        first = {name: calls[0][0] for (name, method), calls in before.items() if method == "reset" and calls}
        return Gatherers(names, _clipping(env.layers, normalizers[0], first) if is_alone else None, undecided)
    return Gatherers()


def statistics_of(env: ResumableEnv, env_config: EnvConfig) -> dict[str, State]:
    """An undecided wrapper counts if it has changed observations, and its data changes a new env's."""
    undecided = env_config.gatherers.undecided
    gathered = env.statistics.gather([x for x in undecided if x not in env.observation_check.changing])
    doubtful = {x: own for x, own in gathered.items() if x in undecided and holds_data(own)}
    used = _using(doubtful, replace(env_config, gatherers=Gatherers())) if doubtful else ()
    return {name: own for name, own in gathered.items() if name not in undecided or name in used}


def _using(gathered: dict[str, State], env_config: EnvConfig) -> tuple[str, ...]:
    with (
        contextlib.suppress(Exception),  # the env may allow one instance at a time
        globals_kept(),
        contextlib.closing(ResumableEnv(env_config, _SEED)) as env,
    ):
        return _compare(env, list(gathered), lambda _: gathered)[0]
    return ()


def _compare(
    env: ResumableEnv, names: Sequence[str], gather: Callable[[WrapperStatistics], dict[str, State]]
) -> tuple[tuple[str, ...], Results]:
    """The wrappers whose first reset or step changes with the gathered data, and the results without it.

    All else is the same both times: each layer's input, the generators, and the env's own data.
    """
    statistics = WrapperStatistics(env.all_layers, names)
    env.start(0)
    assert env.attributes
    at_start = env.attributes.changes(env.attributes.snapshot().entries)
    before = _first_results(env, {})
    inner = {name: vars(env.all_layers[name])["env"] for name in names}
    gathered = gather(statistics)
    env.attributes.load(at_start)
    statistics.freeze({"layers": gathered})
    after = _first_results(env, before)
    # One that has replaced its env has had another input.
    kept = [name for name in names if vars(env.all_layers[name])["env"] is inner[name]]
    return _differing(kept, before, after), before


def _first_results(env: ResumableEnv, earlier: Results) -> Results:
    with recording(env.all_layers, earlier) as results:
        env.start(0)
        env.step(next(_actions(env, 1)))
    return results


def _actions(env: ResumableEnv, count: int) -> Iterator[Any]:
    rng = seeding.stream(_SEED, "actions")
    spaces = env.spaces
    for _ in range(count):
        mask = env.observation[-1][None] if spaces.is_masked else None
        yield spaces.actions.to_env(spaces.actions.random(1, rng, mask))[0]


def _differing(names: Iterable[str], before: Results, after: Results) -> tuple[str, ...]:
    def differs(key: tuple[str, str]) -> bool:
        return not all(is_same(x[0], y[0]) for x, y in zip(before[key][:1], after[key], strict=False))

    return tuple(name for name in names if differs((name, "reset")) or differs((name, "step")))


def _is_gymnasiums(layer: object) -> bool:
    return type(layer).__module__.startswith("gymnasium.")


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
        low = through(-largest)
        high = through(largest)
    if low.shape != seen[normalizer].shape:
        return None
    pairs = [(np.full_like(low, x), through(x)) for x in (-3.0, -0.5, 0.25, 2.0)]
    pairs.append((seen[normalizer], seen[next(reversed(layers))]))
    only_clips = all(np.array_equal(np.clip(given, low, high), result) for given, result in pairs)
    return (low.astype(np.float32), high.astype(np.float32)) if only_clips else None
