"""What wrappers have gathered in training, such as a running mean, and how other envs get it."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TransformObservation

from okulo.core.errors import UsageError
from okulo.core.spaces import Normalizer
from okulo.core.state import State
from okulo.envs.attributes import LEFT_OUT, Attributes
from okulo.envs.layers import GymEnv, Layers, layers_of, recording, with_held
from okulo.envs.plain import GENERATORS, Node

Statistics = State
"""`layers`: each wrapper's own. `shaping`: the names of those that change observations. `normalizer`: what
does their work without an env, or None. Empty if there are none."""


@dataclass(frozen=True)
class Gatherers:
    """The wrappers of the user's that a probe has found to remember past episodes."""

    names: tuple[str, ...] = ()
    bounds: tuple[np.ndarray, np.ndarray] | None = None
    """If one NormalizeObservation has the last word on observations but for a clipping: those bounds."""
    undecided: tuple[str, ...] = ()
    """The user's other wrappers. One may start to use its data later, as after a warm-up."""


def running_moments(layer: GymEnv) -> Any:
    """Those of Gymnasium's own normalisers, or None."""
    if isinstance(layer, NormalizeObservation):
        return layer.obs_rms
    return layer.return_rms if isinstance(layer, NormalizeReward) else None


class ObservationCheck:
    """Finds out which of some wrappers change the observations that pass through them."""

    def __init__(self, layers: Layers, names: Sequence[str]) -> None:
        names_by_id = {id(layer): name for name, layer in layers.items()}
        self._layers = layers
        self._inner = {x: names_by_id[id(vars(layers[x])["env"])] for x in names if x in layers}
        self.changing: list[str] = []

    @contextlib.contextmanager
    def during_call(self) -> Iterator[None]:
        pairs = [pair for pair in self._inner.items() if pair[0] not in self.changing]
        with recording({name: self._layers[name] for pair in pairs for name in pair}, {}) as results:
            yield
        for name, inner in pairs:
            for method in ("reset", "step"):
                given = results[inner, method]
                made = results[name, method]
                if made and given and not is_same(given[-1][0], made[-1][0]):
                    self.changing.append(name)
                    break


def is_same(observation: Any, other: Any) -> bool:
    return data_equivalence(observation, other, exact=True)


class WrapperStatistics:
    """Of one env. Make it before the first reset."""

    def __init__(self, layers: Layers, names: Sequence[str]) -> None:
        self._layers = {x: layer for x, layer in layers.items() if x in names or running_moments(layer)}
        others = [name for name, layer in self._layers.items() if not running_moments(layer)]
        self._attributes = {name: Attributes({name: layers[name]}, layers) for name in others}

    def gather(self, without: Sequence[str] = ()) -> dict[str, State]:
        gathered = {x: _data_of(own) for x, own in self._attributes.items() if x not in without}
        for name, layer in self._layers.items():
            if moments := running_moments(layer):
                gathered[name] = {x: np.array(getattr(moments, x)) for x in ("mean", "var", "count")}
                gathered[name]["epsilon"] = getattr(layer, "epsilon")  # noqa: B009
            if name in gathered:
                gathered[name]["shapes_observations"] = not isinstance(layer, NormalizeReward)
        return gathered

    def freeze(self, statistics: Statistics) -> None:
        """Call it before every reset. A wrapper without Gymnasium's switch counts on until the next."""
        self.load(statistics)
        for name, layer in self._layers.items():
            if name in statistics["layers"] and hasattr(layer, "update_running_mean"):
                layer.update_running_mean = False

    def load(self, statistics: Statistics) -> None:
        for name, saved in statistics["layers"].items():
            if (layer := self._layers.get(name)) is None:
                continue
            if moments := running_moments(layer):
                moments.mean, moments.var, moments.count = (saved[x].copy() for x in ("mean", "var", "count"))
            else:
                self._attributes[name].load(saved)


def _data_of(attributes: Attributes) -> State:
    """Without its generators, or every episode would have the same noise."""
    entries = attributes.snapshot().entries.items()
    kept = {key: LEFT_OUT if _is_generator(x) else _keeping_generators(x) for key, x in entries}
    return attributes.changes(kept)


def _is_generator(node: Node) -> bool:
    return isinstance(node, tuple) and len(node) > 2 and node[0] in GENERATORS


def _keeping_generators(node: Node) -> Node:
    """The node, in which each generator that was there from the start is left as it is."""
    if _is_generator(node) and "#" in str(node[1]):
        return "same", node[1]
    return tuple(map(_keeping_generators, node)) if isinstance(node, tuple) else node


def pooled(of_envs: Sequence[Mapping[str, State]], gatherers: Gatherers) -> Statistics:
    """Gymnasium's moments are those of all envs together. Any other wrapper's data is the first env's."""
    layers = {
        name: first | _pooled_moments([own[name] for own in of_envs]) if "mean" in first else first
        for name, first in of_envs[0].items()
    }
    layers = {name: own for name, own in layers.items() if "mean" in own or holds_data(own)}
    shaping = [name for name, own in layers.items() if own["shapes_observations"]]
    normalizer = None
    if gatherers.bounds is not None and len(shaping) == 1:
        own = layers[shaping[0]]
        normalizer = Normalizer(own["mean"], np.sqrt(own["var"] + own["epsilon"]), *gatherers.bounds)
    return {"layers": layers, "shaping": shaping, "normalizer": normalizer} if layers else {}


def holds_data(changes: State) -> bool:
    return any(tuple(node) != LEFT_OUT if isinstance(node, list) else True for *_, node in changes["entries"])


def _pooled_moments(parts: Sequence[State]) -> State:
    means, variances, counts = (
        np.array([x[name] for x in parts], float) for name in ("mean", "var", "count")
    )
    mean = np.average(means, 0, counts)
    variance = np.average(variances + (means - mean) ** 2, 0, counts)
    dtype = parts[0]["mean"].dtype
    return {"mean": np.array(mean, dtype), "var": np.array(variance, dtype), "count": np.array(counts.sum())}


def normalizer_of(statistics: Statistics) -> Normalizer | None:
    return Normalizer(*statistics["normalizer"]) if statistics.get("normalizer") else None


def completed(env: GymEnv, statistics: Statistics) -> GymEnv:
    """An env that shows observations as they were in training, even if it lacks the normaliser."""
    missing = [name for name in statistics.get("shaping", ()) if name not in with_held(layers_of(env))]
    if not missing:
        return env
    if normalizer := normalizer_of(statistics):
        return TransformObservation(env, normalizer.apply, NormalizeObservation(env).observation_space)
    raise UsageError(
        f"The policy learned from what the wrapper {missing[0]} made of the observations, and this env has "
        "no such wrapper. Give the run's wrappers again, from Python."
    )


def freeze_in(env: GymEnv, statistics: Statistics) -> None:
    """Put them into the wrappers of a user's own env."""
    layers = with_held(layers_of(env))
    for name in statistics.get("shaping", ()):
        if name not in layers:
            raise UsageError(
                f"The run has statistics for the wrapper {name}, and this env has no such wrapper."
            )
    if statistics:
        WrapperStatistics(layers, list(statistics["layers"])).freeze(statistics)
