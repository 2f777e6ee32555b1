"""Give each env its own share of the random streams that are global, or belong to a space."""

import contextlib
import json
import random
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from okulo.core import seeding
from okulo.core.state import State
from okulo.core.usercode import is_users


def _torch_generator() -> Any:
    """None in a process that has not imported torch, where no env can draw from it."""
    return getattr(sys.modules.get("torch"), "default_generator", None)


class _Globals:
    """The states of `random`, `np.random` and torch, as they are now."""

    def __init__(self) -> None:
        generator = _torch_generator()
        self.python = random.getstate()
        self.numpy = get_bit_generator()
        self.torch = generator and generator.get_state()

    def install(self) -> None:
        random.setstate(self.python)
        set_bit_generator(self.numpy)
        if self.torch is not None:
            _torch_generator().set_state(self.torch)


@contextlib.contextmanager
def globals_kept() -> Iterator[None]:
    """Whoever uses `RandomStreams` does it inside this. One call serves a whole batch of envs."""
    before = _Globals()
    try:
        yield
    finally:
        before.install()


@contextlib.contextmanager
def numpy_state_kept() -> Iterator[None]:
    """For a whole call. `globals_kept` is quick because it drops the spare normal that NumPy keeps."""
    before = np.random.get_state(legacy=False)
    try:
        yield
    finally:
        np.random.set_state(before)


class RandomStreams:
    """Inside `with`, the global streams and the `sample` of the env's spaces are this env's own.

    An episode then follows its seed whichever of them it draws from, and whatever other envs do meanwhile.
    """

    def __init__(self, seed: int) -> None:
        self._spaces: list[spaces.Space[Any]] = []
        self._seed = seed
        self.unseeded = seeding.stream(seed, "unseeded")
        """What Gymnasium gives to a space or an env for which it would take a seed from the system."""
        set_bit_generator(np.random.MT19937(0))
        self.reseed(seed)
        self._globals = _Globals()
        self._generators = list[Any]()

    def __enter__(self) -> None:
        self._globals.install()
        self._swap_generators()
        self._gymnasiums_own = gymnasium.utils.seeding.np_random
        gymnasium.utils.seeding.np_random = self._np_random

    def __exit__(self, *_: object) -> None:
        gymnasium.utils.seeding.np_random = self._gymnasiums_own
        self._globals = _Globals()
        self._swap_generators()

    def _np_random(self, seed: int | None = None) -> tuple[np.random.Generator, int]:
        if seed is None:
            return self.unseeded, int(self.unseeded.integers(2**63))
        return self._gymnasiums_own(seed)

    def add_spaces(self, owners: Iterable[object]) -> None:
        """Those that these objects hold, or their classes and modules, which all envs share."""
        holders = [holder for owner in owners for holder in (owner, *type(owner).__mro__)]
        modules = [x.__module__ for x in holders if isinstance(x, type) and is_users(x.__module__)]
        holders += [sys.modules.get(name) for name in dict.fromkeys(modules)]
        values = [value for holder in holders for value in getattr(holder, "__dict__", {}).values()]
        found = {id(x): x for value in values if isinstance(value, spaces.Space) for x in _nested(value)}
        self._spaces = list(found.values())
        self._generators = [seeding.stream(self._seed, "spaces")] * len(found)

    def reseed(self, seed: int) -> None:
        """Inside `with`."""
        random.seed(seeding.derive(seed, "random"))
        np.random.seed(seeding.derive(seed, "numpy") >> 32)
        if generator := _torch_generator():
            generator.manual_seed(seeding.derive(seed, "torch"))
        self.unseeded.bit_generator.state = seeding.stream(seed, "unseeded").bit_generator.state
        shared = seeding.stream(seed, "spaces")
        for space in self._spaces:
            space._np_random = shared

    def state_dict(self) -> State:
        """Outside `with`, like `restore`."""
        own = self._globals
        (version, words, spare) = self._globals.python
        generators = list({id(x): x for x in self._generators}.values())
        return {
            "python": [version, np.array(words, np.uint32), spare],
            "numpy": generator_state(own.numpy),
            "torch": None if own.torch is None else own.torch.numpy(),
            "unseeded": generator_state(self.unseeded.bit_generator),
            "spaces": [generator_state(x.bit_generator) for x in generators],
            "shares": [generators.index(x) for x in self._generators],
        }

    def load_state_dict(self, state: State) -> None:
        own = self._globals
        (version, words, spare) = state["python"]
        own.python = version, tuple(words.tolist()), spare
        own.numpy = bit_generator_of(state["numpy"])
        if own.torch is not None and state["torch"] is not None:
            own.torch.numpy()[:] = state["torch"]
        if "unseeded" in state:
            self.unseeded.bit_generator.state = bit_generator_of(state["unseeded"]).state
        generators = [np.random.Generator(bit_generator_of(text)) for text in state["spaces"]]
        if len(state["shares"]) == len(self._spaces):  # else the env was changed on purpose
            self._generators = [generators[index] for index in state["shares"]]

    def _swap_generators(self) -> None:
        for index, space in enumerate(self._spaces):
            space._np_random, self._generators[index] = self._generators[index], space._np_random


def generator_state(generator: np.random.BitGenerator) -> str:
    """As text, which `seeding.reseeded` leaves alone: a copy of a run must still repeat its episodes."""
    return json.dumps(generator.state, default=np.ndarray.tolist)


def bit_generator_of(text: str) -> np.random.BitGenerator:
    state = json.loads(text)
    kinds = {kind.__name__: kind for kind in np.random.BitGenerator.__subclasses__()}
    generator = kinds[state["bit_generator"]](0)
    generator.state = state
    return generator


def _nested(space: spaces.Space[Any]) -> Iterator[spaces.Space[Any]]:
    yield space
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for inner in space.values() if isinstance(space, spaces.Dict) else space:
            yield from _nested(inner)
