"""Save and restore what an env and its wrappers hold."""

import contextlib
import io
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from okulo.core.state import State
from okulo.core.usercode import is_users
from okulo.envs import plain
from okulo.envs.layers import Layers
from okulo.envs.objects import attributes_of, delete_attribute, is_stateless, set_attribute
from okulo.envs.plain import Codec, Node, NotPlain, TooLarge

MOST_ITEMS = 2**17
"""In one attribute: so many values, or 16 MiB of arrays."""
_FEW_ITEMS = 128
_FEW_ATTRIBUTES = 512
"""In all the objects under one attribute."""
_ANY_SIZE = 2**62
_OWN_STATE = "state_dict()"
LEFT_OUT: Node = ("left out",)
"""An attribute that is not saved. Loading leaves it as it is."""

Key = tuple[str, str]
"""The label of an object and the name of its attribute."""
Entries = dict[Key, Node]


def saves_itself(layer: object) -> bool:
    return all(hasattr(type(layer), name) for name in ("state_dict", "load_state_dict"))


class Snapshot(NamedTuple):
    entries: Entries
    is_whole: bool
    """Whether nothing was met, such as a simulator, that may hide a state."""
    iterators: list[str]
    """The attributes that hold an iterator from the start. Its place cannot be saved."""
    opaque: list[str]
    """Those that hold, from the start, an object of the user's own class that cannot be read."""
    left_out: list[str]
    """Those that are too large, or have since been given something that is not plain."""


class Attributes:
    """The plain data of some layers, and of the user's objects that they hold.

    Only what has changed since this was made is saved. Constants, such as a data set or a port's number,
    thus take no room, and a resumed env keeps its own.
    """

    def __init__(self, layers: Layers, others: Mapping[str, object]) -> None:
        """`others` are parts of the same env that are to be left alone."""
        packages = {type(layer).__module__.partition(".")[0] for layer in layers.values()}
        self._codec = Codec(packages)
        self._packages = packages
        for label, layer in {**others, **layers}.items():
            self._codec.register(label, layer, is_owner=True)
        self._others = others.keys() - layers.keys()
        self._layers = layers
        self._large: set[Key] = set()
        self._holders: dict[str, Key] = {}
        """For each object, the attribute in which it was first found."""
        self._at_start = self._take(MOST_ITEMS, adopting=True).entries
        self._mark_large_holders()
        self._small_owners = self._owners_outside_large()

    def quick_snapshot(self) -> Entries:
        """Without the large attributes and their objects, so that it can be taken at every episode."""
        return self._take(_FEW_ITEMS).entries

    def snapshot(self) -> Snapshot:
        return self._take(MOST_ITEMS)

    def changes(self, entries: Entries) -> State:
        """What `load` needs to bring those entries back."""
        changed = [(*key, node) for key, node in entries.items() if self._at_start.get(key, ...) != node]
        return {"entries": plain.to_state(tuple(changed))}

    def lacks_changes(self, quick: Entries, whole: Entries) -> bool:
        """Whether an attribute has changed that was too large for the quick snapshot."""
        owners = {label for label, _ in quick}
        skipped = [key for key in whole if key[0] not in owners or quick.get(key) == LEFT_OUT]
        return any(self._at_start.get(key) != whole[key] for key in skipped)

    def load(self, changes: State) -> bool:
        """Returns whether all of them could be restored."""
        saved = {(owner, name): node for owner, name, node in plain.from_state(changes["entries"])}
        now = self.snapshot().entries
        is_complete = True
        wanted = {key: x for key, x in self._at_start.items() if now.get(key) != LEFT_OUT} | saved
        for label, name in now.keys() - wanted.keys():
            if now[label, name] != LEFT_OUT:
                delete_attribute(self._codec.owners[label], name)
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
                    set_attribute(owner, name, self._codec.decode(node))
            except (NotPlain, KeyError):
                is_complete = is_complete and (label, name) not in saved
            else:
                if name == _OWN_STATE:
                    owner.load_state_dict(state)
        return is_complete

    def _take(self, most_items: int, adopting: bool = False) -> Snapshot:
        codec = self._codec
        is_quick = most_items == _FEW_ITEMS
        large_before = len(self._large)
        taken = Snapshot({}, True, [], [], [])
        codec.begin()
        for key, value in self._attributes(self._small_owners if is_quick else list(codec.owners)):
            taken.entries[key] = LEFT_OUT
            if is_quick and key in self._large:
                continue
            opaque_before = len(codec.opaque)
            met_before = len(codec.met)
            try:
                taken.entries[key] = self._encode(key, value, most_items, adopting)
            except NotPlain as error:
                if isinstance(error, TooLarge):
                    self._large.add(key)
                if isinstance(error, TooLarge) or not is_stateless(value):
                    taken.left_out.append(".".join(key))
            for thing in codec.opaque[opaque_before:]:
                if isinstance(thing, Iterator) and not isinstance(thing, io.IOBase):
                    taken.iterators.append(".".join(key))
                elif is_users(type(thing).__module__):
                    taken.opaque.append(".".join(key))
            for label in codec.met[met_before:] if adopting else ():
                if label not in self._layers and label not in self._others:
                    self._holders.setdefault(label, key)
        if len(self._large) > large_before:
            self._small_owners = self._owners_outside_large()
        return taken._replace(is_whole=not (taken.left_out or codec.opaque))

    def _mark_large_holders(self) -> None:
        """An attribute's size includes that of its objects, apart from their own large attributes."""
        sizes = Counter[Key]()
        for key in reversed(self._at_start):  # an object comes after its holder
            if sizes[key] > _FEW_ATTRIBUTES:
                self._large.add(key)
            if holder := self._holders.get(key[0]):
                sizes[holder] += 1 if key in self._large else 1 + sizes[key]

    def _owners_outside_large(self) -> list[str]:
        labels = dict.fromkeys(self._layers)
        for label, holder in self._holders.items():
            if holder[0] in labels and holder not in self._large:
                labels[label] = None
        return list(labels)

    def _encode(self, key: Key, value: Any, most_items: int, adopting: bool) -> Node:
        if key[1] != _OWN_STATE:
            return self._codec.encode(".".join(key), value, most_items, adopting)
        with contextlib.suppress(NotPlain):
            return Codec(self._packages).encode("", value, _ANY_SIZE)
        raise TypeError(
            f"{key[0]}.state_dict() must return plain data: numbers, text, arrays, and lists or dicts of them"
        )

    def _attributes(self, labels: list[str]) -> Iterator[tuple[Key, Any]]:
        """Of these owners, and of those that are met while the attributes are encoded."""
        done = set(self._others)
        for label in itertools.chain(labels, self._codec.met):
            if label not in done:
                done.add(label)
                yield from (((label, name), x) for name, x in self._held_by(label).items())

    def _held_by(self, label: str) -> Mapping[str, Any]:
        owner = self._codec.owners[label]
        if label in self._layers and saves_itself(owner):
            return {"_np_random": vars(owner).get("_np_random"), _OWN_STATE: owner.state_dict()}
        return attributes_of(owner)
