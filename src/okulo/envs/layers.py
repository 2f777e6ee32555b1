"""A Gymnasium env as its layers: the env itself, and each wrapper around it."""

import contextlib
import copy
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
from gymnasium import wrappers

from okulo.core.usercode import is_users
from okulo.envs.objects import attributes_of

GymEnv = gymnasium.Env[Any, Any]
EnvFactory = Callable[[], GymEnv]
EnvWrapper = Callable[[GymEnv], GymEnv]
Layers = dict[str, GymEnv]
"""Innermost first, by the names of their classes. A second layer of one class is `Name 2`."""
Results = dict[tuple[str, str], list[tuple[Any, ...]]]
"""What each call returned, by the name of a layer and that of its method."""

_DEEPEST = 3
_LONGEST = 256
_ADDED_BY_MAKE = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
_LIMITS = ("max_episode_steps", "_max_episode_steps", "max_steps", "_max_steps", "horizon")


def chain_of(env: GymEnv) -> list[GymEnv]:
    """Outermost first."""
    chain = [env]
    while isinstance(chain[-1], gymnasium.Wrapper):
        chain.append(chain[-1].env)
    return chain


def layers_of(env: GymEnv) -> Layers:
    layers = {}
    counts = Counter[str]()
    for layer in reversed(chain_of(env)):
        name = type(layer).__name__
        counts[name] += 1
        layers[name if counts[name] == 1 else f"{name} {counts[name]}"] = layer
    return layers


def with_held(layers: Layers) -> Layers:
    """These, and the layers of every env that they hold, with names such as `TimeLimit in Maze.game`."""
    found = list(layers.items())
    known = {id(layer) for layer in layers.values()}
    for name, layer in found:  # it grows
        for path, env in _envs_in(layer, name, _DEEPEST):
            inner = {f"{x} in {path}": y for x, y in layers_of(env).items() if id(y) not in known}
            known.update(map(id, inner.values()))
            found += inner.items()
    return dict(found)


def _envs_in(thing: object, path: str, depth: int) -> Iterator[tuple[str, GymEnv]]:
    members: list[Any] = []
    if isinstance(thing, dict | list | tuple):
        if len(thing) <= _LONGEST:  # a longer one is data
            members = list(enumerate(thing.values() if isinstance(thing, dict) else thing))
    elif isinstance(thing, gymnasium.Env) or is_users(type(thing).__module__):
        members = list(attributes_of(thing).items())
    for name, value in members:
        if isinstance(value, gymnasium.Env):
            yield f"{path}.{name}", value
        elif depth > 1:
            yield from _envs_in(value, f"{path}.{name}", depth - 1)


@contextlib.contextmanager
def recording(layers: Layers, earlier: Results) -> Iterator[Results]:
    """Record the layers' resets and steps. Each then passes on what it returned `earlier`, if anything."""
    results: Results = defaultdict(list)

    def recorded(key: tuple[str, str], method: Callable[..., Any]) -> Callable[..., Any]:
        def record(*arguments: Any, **options: Any) -> Any:
            result = method(*arguments, **options)
            if not isinstance(result, tuple):  # the caller says what is wrong
                return result
            index = len(results[key])
            results[key].append(_copied(result))
            return _copied(earlier[key][index]) if index < len(earlier.get(key, ())) else result

        return record

    with contextlib.ExitStack() as stack:
        for name, layer in layers.items():
            for method in ("reset", "step"):
                own = vars(layer)
                if method in own:
                    stack.callback(own.__setitem__, method, own[method])
                else:
                    stack.callback(own.pop, method)
                own[method] = recorded((name, method), getattr(layer, method))
        yield results


def _copied(result: tuple[Any, ...]) -> tuple[Any, ...]:
    """A wrapper may change the observation in place."""
    return copy.deepcopy(result[0]), *result[1:]


def is_standard(layers: Layers) -> bool:
    """Whether all are known to draw from `np_random` alone, and to carry nothing between episodes."""
    return all(
        (type(layer) in _ADDED_BY_MAKE or type(layer).__module__.startswith(("gymnasium.envs.", "okulo.")))
        and not hasattr(type(layer), "has_hidden_state")
        for layer in layers.values()
    )


def time_limit(layers: Layers) -> int | None:
    """The longest limit on an episode's steps that a layer declares, under one of the usual names."""
    limits = [getattr(layer, name, None) for layer in layers.values() for name in _LIMITS]
    return max((int(x) for x in limits if isinstance(x, int | float) and 0 < x < 2**63), default=None)
