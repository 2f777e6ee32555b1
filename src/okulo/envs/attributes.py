"""Save and restore what an env and its wrappers hold."""

import contextlib
import io
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from okulo.core.state import State
from okulo.envs import plain
from okulo.envs.layers import Layers
from okulo.envs.plain import Codec, Node, NotPlain, TooLarge

MOST_ITEMS = 2**17
"""In one attribute: so many values, or 16 MiB of arrays."""
_FEW_ITEMS = 128
_ANY_SIZE = 2**62
_OWN_STATE = "state_dict()"
LEFT_OUT: Node = ("left out",)
"""An attribute that is not saved. Loading leaves it as it is."""

Entries = dict[tuple[str, str], Node]
"""By the label of an object and the name of its attribute."""


def saves_itself(layer: object) -> bool:
    return all(hasattr(type(layer), name) for name in ("state_dict", "load_state_dict"))


class Snapshot(NamedTuple):
    entries: Entries
    is_whole: bool
    """Whether nothing was met, such as a simulator, that may hide a state."""
    iterators: list[str]
    """The attributes that hold an iterator from the start. Its place cannot be saved."""


class Attributes:
    """The plain data of some layers, and of the user's objects that they hold.

    Only what has changed since this was made is saved. Constants, such as a data set or a port's number,
    thus take no room, and a resumed env keeps its own.
    """

    def __init__(self, layers: Layers, others: Layers) -> None:
        """`others` are layers of the same env that are to be left alone."""
        packages = {type(layer).__module__.partition(".")[0] for layer in layers.values()}
        self._codec, self._packages = Codec(packages), packages
        for label, layer in (others | layers).items():
            self._codec.register(label, layer, is_owner=True)
        self._others, self._layers = others.keys() - layers.keys(), layers
        self._large: set[tuple[str, str]] = set()
        self._at_start = self._take(MOST_ITEMS, adopting=True).entries

    def quick_snapshot(self) -> Entries:
        """Without the large attributes, so that it can be taken at every episode."""
        return self._take(_FEW_ITEMS).entries

    def snapshot(self) -> Snapshot:
        return self._take(MOST_ITEMS)

    def changes(self, entries: Entries) -> State:
        """What `load` needs to bring those entries back."""
        changed = [(*key, node) for key, node in entries.items() if self._at_start.get(key, ...) != node]
        return {"entries": plain.to_state(tuple(changed))}

    def lacks_changes(self, quick: Entries, whole: Entries) -> bool:
        """Whether an attribute has changed that was too large for the quick snapshot."""
        return any(quick.get(key) == LEFT_OUT and self._at_start.get(key) != x for key, x in whole.items())

    def load(self, changes: State) -> bool:
        """Returns whether all of them could be restored."""
        saved = {(owner, name): node for owner, name, node in plain.from_state(changes["entries"])}
        now, is_complete = self.snapshot().entries, True
        wanted = {key: x for key, x in self._at_start.items() if now.get(key) != LEFT_OUT} | saved
        for label, name in now.keys() - wanted.keys():
            if now[label, name] != LEFT_OUT:
                vars(self._codec.owners[label]).pop(name, None)
        wanted = {key: x for key, x in wanted.items() if x != LEFT_OUT}
        if all(now.get(key, ...) == x for key, x in wanted.items()):  # it keeps the very objects that it has
            return True
        self._codec.begin()
        for (label, name), node in wanted.items():
            try:
                owner = self._codec.owners[label]
                if name == _OWN_STATE:
                    state = Codec(self._packages).decode(node)
                else:
                    vars(owner)[name] = self._codec.decode(node)
            except (NotPlain, KeyError):
                is_complete = is_complete and (label, name) not in saved
            else:
                if name == _OWN_STATE:
                    owner.load_state_dict(state)
        return is_complete

    def _take(self, most_items: int, adopting: bool = False) -> Snapshot:
        codec, entries, iterators, is_whole = self._codec, {}, [], True
        codec.begin()
        for key, value in self._attributes():
            entries[key] = LEFT_OUT
            if most_items == _FEW_ITEMS and key in self._large:
                continue
            try:
                entries[key] = self._encode(key, value, most_items, adopting)
            except NotPlain as error:
                is_whole = is_whole and plain.is_stateless(value) and not isinstance(error, TooLarge)
                if isinstance(error, TooLarge):
                    self._large.add(key)
            else:
                if codec.opaque and isinstance(value, Iterator) and not isinstance(value, io.IOBase):
                    iterators.append(".".join(key))
        return Snapshot(entries, is_whole and not codec.opaque, iterators)

    def _encode(self, key: tuple[str, str], value: Any, most_items: int, adopting: bool) -> Node:
        if key[1] != _OWN_STATE:
            return self._codec.encode(".".join(key), value, most_items, adopting)
        with contextlib.suppress(NotPlain):
            return Codec(self._packages).encode("", value, _ANY_SIZE)
        raise TypeError(
            f"{key[0]}.state_dict() must return plain data: numbers, text, arrays, and lists or dicts of them"
        )

    def _attributes(self) -> Iterator[tuple[tuple[str, str], Any]]:
        done = set(self._others)
        while waiting := [label for label in self._codec.owners if label not in done]:  # adopting adds some
            for label in waiting:
                done.add(label)
                yield from (((label, name), x) for name, x in self._held_by(label).items())

    def _held_by(self, label: str) -> Mapping[str, Any]:
        owner = self._codec.owners[label]
        if label in self._layers and saves_itself(owner):
            return {"_np_random": vars(owner).get("_np_random"), _OWN_STATE: owner.state_dict()}
        return vars(owner)
