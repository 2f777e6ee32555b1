"""Copy the plain data of a user's objects into nodes, and back. A node is a JSON value, bytes or a tuple.

    ("same", label)                  an object that came up before, or an original that is not copied
    ("tuple", items), ...            a value that cannot change
    ("list", label, items), ...      an object that can

An object that was there when `Codec.adopt` was called is an original. It is restored in place, since others
may hold it too. Any other is built anew, without calling its class. No class is imported.
"""

import collections
import enum
import random
import sys
import types
from collections.abc import Iterable
from typing import Any

import gymnasium
import numpy as np

from okulo.core.usercode import is_users
from okulo.envs.objects import attributes_of, has_attributes, is_stateless, set_attribute
from okulo.envs.streams import bit_generator_of, generator_state

Node = Any

BYTES_AN_ITEM = 128
"""Sizes are counted in items. So many bytes of an array count as one."""
GENERATORS = ("generator", "legacy generator", "python generator", "torch generator")
_DEEPEST = 32
_SCALARS = frozenset([type(None), bool, int, float, str])
_CONTAINERS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (list, set, dict, collections.deque, collections.OrderedDict, collections.Counter)
} | {"defaultdict": collections.defaultdict}
_DEFAULTS = {kind.__name__: kind for kind in (int, float, bool, list, set, dict)}


class NotPlain(Exception):
    """The value cannot be copied, or its class cannot be found again."""


class TooLarge(NotPlain):
    pass


class Codec:
    def __init__(self, packages: Iterable[str]) -> None:
        self.owners: dict[str, Any] = {}
        """Originals with attributes. A node only refers to them, so each attribute is copied by itself."""
        self._originals: dict[str, Any] = {}
        self._labels: dict[int, str] = {}
        self._classes: dict[str, type] = {}
        self._packages = frozenset(packages)
        self.begin()

    def begin(self) -> None:
        """Start on a set of values, within which an object that is held twice stays one object."""
        self._seen: dict[int, tuple[str, Any]] = {}
        self._built: dict[str, Any] = {}
        self.opaque: list[Any] = []
        """The originals met since then that may hide a state."""
        self.met: list[str] = []
        """The owners met since then."""

    def register(self, label: str, thing: Any, is_owner: bool = False) -> None:
        self._originals[label] = thing
        self._labels[id(thing)] = label
        if is_owner:
            self.owners[label] = thing

    def adopt(self, name: str, value: Any, most_items: int) -> Node:
        """Encode, and take every object on the way as an original."""
        return self.encode(name, value, most_items, adopting=True)

    def encode(self, name: str, value: Any, most_items: int, adopting: bool = False) -> Node:
        if type(value) in _SCALARS:
            return value
        self._name = name
        self._room = most_items
        self._adopting = adopting
        self._first = len(self._seen)
        try:
            return self._encode(value, _DEEPEST)
        except NotPlain:
            while len(self._seen) > self._first:
                self._seen.popitem()
            raise

    def _encode(self, value: Any, depth: int) -> Node:
        kind = type(value)
        if kind in _SCALARS:
            return value
        if depth == 0:
            raise NotPlain
        if isinstance(value, enum.Enum):
            return "enum", self._class_name(kind), self._encode(value.value, depth - 1)
        if isinstance(value, np.generic) and not value.dtype.hasobject:
            return "number", value.dtype.str, value.tobytes()
        if kind is bytes:
            self._spend(len(value) // BYTES_AN_ITEM)
            return "bytes", value
        if kind in (tuple, frozenset):
            return kind.__name__, self._items(value, depth)
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return "named", self._class_name(kind), self._items(value, depth)
        if id(value) in self._seen:
            return "same", self._seen[id(value)][0]
        return self._encode_object(value, depth)

    def _encode_object(self, value: Any, depth: int) -> Node:
        label = self._labels.get(id(value))
        if label in self.owners:
            self.met.append(label)
            return "same", label
        is_original = label is not None or self._adopting
        if label is None:
            label = f"{self._name}{'#' if self._adopting else '+'}{len(self._seen) - self._first}"
            if self._adopting:
                self.register(label, value)
        self._seen[id(value)] = label, value
        if contents := self._contents(value, depth):
            return contents[0], label, *contents[1:]
        if self._has_plain_attributes(value):
            name = self._class_name(type(value))
            if not is_original:
                return "object", label, name, self._flat(attributes_of(value).items(), depth)
            self.owners[label] = value
            self.met.append(label)
        elif not is_original:
            raise NotPlain
        elif not is_stateless(value):
            self.opaque.append(value)
        return "same", label

    def _contents(self, value: Any, depth: int) -> tuple[Any, ...] | None:
        kind = type(value)
        if kind is np.ndarray and (value.flags.writeable or id(value) not in self._labels):
            if value.dtype.hasobject:
                return "objects", value.shape, self._items(value.ravel(), depth)
            return None if value.dtype.names else ("array", *self._array(value))
        if _CONTAINERS.get(kind.__name__) is kind:
            return self._container(kind, value, depth)
        if isinstance(value, list | set | dict | collections.deque):
            return self._subclass(value, depth)
        if kind is np.random.Generator:
            return "generator", generator_state(value.bit_generator)
        if kind is np.random.RandomState:
            _, keys, *rest = value.get_state()
            return "legacy generator", keys.tobytes(), *rest
        if kind is random.Random:
            version, words, spare = value.getstate()
            return "python generator", version, np.array(words, np.uint32).tobytes(), spare
        torch = sys.modules.get("torch")
        if kind is getattr(torch, "Generator", None) and value.device.type == "cpu":
            return "torch generator", value.get_state().numpy().tobytes()
        if kind is getattr(torch, "Tensor", None) and value.is_cpu and not value.requires_grad:
            try:
                return "tensor", *self._array(value.numpy())
            except TypeError:  # NumPy has no such type or layout
                return None
        return None

    def _container(self, kind: Any, value: Any, depth: int) -> tuple[Any, ...]:
        """Through the methods of `kind`, which a subclass may have replaced."""
        option = value.maxlen if kind is collections.deque else None
        option = value.default_factory if kind is collections.defaultdict else option
        if not (option is None or isinstance(option, int) or option in _DEFAULTS.values()):
            if id(value) not in self._labels:
                raise NotPlain
            option = None  # an original keeps its own
        if isinstance(value, dict):
            items = self._flat(kind.items(value), depth)
        else:
            items = self._items(value if type(value) is kind else kind(kind.__iter__(value)), depth)
        return kind.__name__, getattr(option, "__name__", option), items

    def _subclass(self, value: Any, depth: int) -> tuple[Any, ...] | None:
        """A library's counts only if it holds nothing but its items."""
        kind = type(value)
        attributes = attributes_of(value)
        is_bare = not attributes or (isinstance(value, dict) and attributes.keys() <= dict.keys(value))
        if not (self._is_known(kind.__module__) or (is_bare and has_attributes(kind))):
            return None
        base = next(x for x in kind.__mro__ if x in _CONTAINERS.values())
        own = None if attributes is value else self._flat(attributes.items(), depth)  # `self.__dict__ = self`
        return "subclass", self._class_name(kind), own, *self._container(base, value, depth)

    def _flat(self, pairs: Any, depth: int) -> tuple[Node, ...]:
        self._spend(len(pairs))
        return self._items([x for pair in pairs for x in pair], depth)

    def _array(self, array: np.ndarray) -> tuple[Any, ...]:
        self._spend(array.nbytes // BYTES_AN_ITEM)
        return array.dtype.str, array.shape, array.tobytes()

    def _items(self, items: Any, depth: int) -> tuple[Node, ...]:
        self._spend(len(items))
        nodes = [self._encode(item, depth - 1) for item in items]
        return tuple(sorted(nodes, key=repr) if isinstance(items, set | frozenset) else nodes)

    def _spend(self, items: int) -> None:
        self._room -= items
        if self._room < 0:
            raise TooLarge

    def _has_plain_attributes(self, value: Any) -> bool:
        """A library's object counts only as a mere record, since others hold handles of files or servers."""
        kind: Any = type(value)
        if kind is types.SimpleNamespace:
            return True
        if kind.__new__ is not object.__new__ or not has_attributes(kind) or is_stateless(value):
            return False
        if isinstance(value, gymnasium.Env) or self._is_known(kind.__module__):
            return True
        values = attributes_of(value).values()
        is_record = all(isinstance(x, int | float | np.ndarray | np.generic) for x in values)
        return is_record and kind.__module__.partition(".")[0] not in sys.stdlib_module_names

    def _is_known(self, module: str) -> bool:
        return is_users(module) or module.partition(".")[0] in self._packages

    def _class_name(self, kind: type) -> str:
        name = f"{kind.__module__}:{kind.__qualname__}"
        self._classes[name] = kind
        return name

    def _class(self, name: str) -> Any:
        """One that this env has held, or that a module of its own has defined."""
        module, _, path = name.partition(":")
        found: Any = sys.modules.get(module) if self._is_known(module) else None
        for word in path.split("."):
            found = getattr(found, "__dict__", {}).get(word)
        if name not in self._classes and not (isinstance(found, type) and found.__module__ == module):
            raise NotPlain
        return self._classes.get(name, found)

    def decode(self, node: Node) -> Any:
        match node:
            case ("same", label):
                if label not in self._built and label not in self._originals:
                    raise NotPlain
                return self._built.get(label, self._originals.get(label))
            case ("enum", name, value):
                return self._class(name)(self.decode(value))
            case ("number", dtype, data):
                return np.frombuffer(data, dtype)[0] if data else np.dtype(dtype).type()
            case ("bytes", data):
                return data
            case ("tuple" | "frozenset" as kind, items):
                return (tuple if kind == "tuple" else frozenset)(map(self.decode, items))
            case ("named", name, items):
                return tuple.__new__(self._class(name), map(self.decode, items))
            case (kind, label, *contents):
                return self._built[label] if label in self._built else self._fill(kind, label, contents)
        return node

    def _fill(self, kind: str, label: str, contents: list[Any]) -> Any:
        def target(new: Any) -> Any:
            """The original if there is one that fits, and else `new`."""
            old = self._originals.get(label)
            fits = type(old) is type(new)
            if fits and kind in ("array", "tensor", "objects"):
                fits = all(getattr(old, name) == getattr(new, name) for name in ("shape", "dtype"))
            self._built[label] = old if fits else new
            return self._built[label]

        node: Any = kind, *contents
        match node:
            case "array" | "tensor", dtype, shape, data:
                array = np.frombuffer(data, dtype).reshape(shape).copy()
                values = array if kind == "array" else sys.modules["torch"].from_numpy(array)
                target(values)[...] = values
            case "objects", shape, items:
                cells = target(np.empty(shape, object))
                for index, item in zip(np.ndindex(shape), items, strict=True):
                    cells[index] = self.decode(item)
            case "generator", text:
                bits = bit_generator_of(text)
                target(np.random.Generator(bits)).bit_generator.state = bits.state
            case "legacy generator", keys, *rest:
                target(np.random.RandomState(0)).set_state(("MT19937", np.frombuffer(keys, np.uint32), *rest))
            case "python generator", version, words, spare:
                state = version, tuple(np.frombuffer(words, np.uint32).tolist()), spare
                target(random.Random(0)).setstate(state)
            case "torch generator", data:
                torch = sys.modules["torch"]
                target(torch.Generator()).set_state(torch.frombuffer(bytearray(data), dtype=torch.uint8))
            case "object", name, items:
                is_namespace = name == "types:SimpleNamespace"
                thing = target(types.SimpleNamespace() if is_namespace else object.__new__(self._class(name)))
                self._set_attributes(thing, items)
            case "subclass", name, attributes, base, option, items:
                thing = target(_empty(self._class(name), base, option))
                self._refill(_CONTAINERS[base], thing, items)
                if attributes is None:
                    object.__setattr__(thing, "__dict__", thing)
                self._set_attributes(thing, attributes or ())
            case _, option, items:
                self._refill(_CONTAINERS[kind], target(_empty(_CONTAINERS[kind], kind, option)), items)
        return self._built[label]

    def _set_attributes(self, thing: object, items: tuple[Node, ...]) -> None:
        for name, value in self._pairs(items).items():
            set_attribute(thing, name, value)

    def _refill(self, kind: Any, container: Any, items: tuple[Node, ...]) -> None:
        values: Any = self._pairs(items) if isinstance(container, dict) else [self.decode(x) for x in items]
        kind.clear(container)
        if isinstance(container, dict):
            for key, value in values.items():
                kind.__setitem__(container, key, value)
        else:
            (kind.update if kind is set else kind.extend)(container, values)

    def _pairs(self, items: tuple[Node, ...]) -> dict[Any, Any]:
        values = [self.decode(item) for item in items]
        return dict(zip(values[::2], values[1::2], strict=True))


def _empty(kind: type, base: str, option: Any) -> Any:
    """A container of the class `kind`, which is or extends `base`."""
    if not issubclass(kind, _CONTAINERS[base]):
        raise NotPlain
    arguments = {"deque": ((), option), "defaultdict": (_DEFAULTS.get(option),)}.get(base, ())
    container = _CONTAINERS[base].__new__(kind)
    _CONTAINERS[base].__init__(container, *arguments)
    return container


def to_state(node: Node) -> Any:
    """As a checkpoint holds it."""
    if isinstance(node, tuple):
        return [to_state(item) for item in node]
    return np.frombuffer(node, np.uint8) if isinstance(node, bytes) else node


def from_state(state: Any) -> Node:
    if isinstance(state, list | tuple):
        return tuple(map(from_state, state))
    return state.tobytes() if isinstance(state, np.ndarray) else state
