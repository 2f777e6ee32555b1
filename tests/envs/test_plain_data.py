"""Whatever plain data an env holds comes back from a checkpoint as it was."""

import collections
import dataclasses
import json
import random

import gymnasium
import numpy as np
import pydantic
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from okulo.envs.attributes import Attributes
from okulo.storage import serial

Point = collections.namedtuple("Point", "x y")
START = np.zeros(2)


@dataclasses.dataclass
class Thing:
    content: object


@dataclasses.dataclass(slots=True, frozen=True)
class Slotted:
    content: object


class Model(pydantic.BaseModel):
    content: object


class ByAttribute(dict):
    __getattr__ = dict.__getitem__


class OwnDict(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


class History(collections.deque):
    def __init__(self, content):
        super().__init__([1, 2], maxlen=2)
        self.content = content


KEYS = st.recursive(
    st.none() | st.integers() | st.text(max_size=3) | st.binary(max_size=3),
    lambda x: st.tuples(x, x),
    max_leaves=3,
)
DTYPES = st.sampled_from(["bool", "uint8", "int64", "float16", "complex64", "U2"])
VALUES = st.recursive(
    KEYS
    | st.floats()
    | st.booleans()
    | arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=2))
    | st.floats(width=32).map(np.float32)
    | st.sets(st.integers(0, 7)),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(KEYS, inner, max_size=3)
        | st.lists(inner, max_size=3).map(lambda x: collections.deque(x, maxlen=3))
        | st.builds(Point, inner, inner)
        | st.builds(Thing, inner)
    ),
    max_leaves=6,
)


def moved(build, change):
    """An env that was built and changed, and one that was built and given the first one's checkpoint."""
    envs = gymnasium.Env(), gymnasium.Env()
    for env in envs:
        vars(env).update(build())
    old, new = (Attributes({"Env": env}, {}) for env in envs)
    change(envs[0])
    packed = json.dumps(serial.pack(old.changes(old.snapshot().entries), tensors := {}, None))
    assert new.load(serial.unpack(json.loads(packed), serial.from_bytes(serial.to_bytes(tensors)), None))
    return envs


@given(VALUES)
def test_any_value_comes_back(value):
    _, env = moved(lambda: {"held": [Thing(0)]}, lambda env: vars(env).update(held=value))
    assert repr(env.held) == repr(value)


@pytest.mark.parametrize("kind", [Slotted, Model, ByAttribute, OwnDict, History])
def test_the_users_own_classes_come_back_whether_changed_or_new(kind):
    def change(env):
        env.old.content.append(1)
        env.new = kind(content=[2])

    one, other = moved(lambda: {"old": kind(content=[])}, change)
    assert (other.old.content, other.new.content) == ([1], [2])
    assert (type(other.new), repr(other.new)) == (kind, repr(one.new))
    assert kind is not OwnDict or vars(other.new) is other.new


def test_the_objects_under_a_large_attribute_are_left_to_the_whole_snapshot():
    env = gymnasium.Env()
    env.many = [Thing(Thing(index)) for index in range(5000)]
    env.wide = [Thing([Thing(0) for _ in range(50)]) for _ in range(50)]
    env.grid = Thing([Thing(0) for _ in range(200)])
    env.chosen = env.many[7]
    attributes = Attributes({"Env": env}, {})
    attributes.quick_snapshot()
    quick = attributes.quick_snapshot()
    assert len(quick) == 4 + 1 + 2  # the env's, the grid's and the chosen one's
    assert not attributes.lacks_changes(quick, attributes.snapshot().entries)
    env.many[8].content.content = -1
    assert attributes.lacks_changes(quick, attributes.snapshot().entries)


def test_generators_go_on_from_where_they_were():
    def build():
        return {
            "all": [np.random.default_rng(), np.random.RandomState(), random.Random(), torch.Generator()],
            "sum": torch.zeros(2),
        }

    def draw(env):
        env.sum += 1
        last = torch.rand((), generator=env.all[3])
        return env.all[0].normal(), env.all[1].normal(), env.all[2].gauss(), last, env.sum.tolist()

    one, other = moved(build, draw)
    assert draw(one) == draw(other)


def test_what_was_one_object_stays_one_and_a_constant_stays_untouched():
    def build():
        grid = np.zeros((2, 2))
        return {"place": START, "grid": grid, "row": grid[0], "things": []}

    def change(env):
        env.place, env.grid[:] = env.place + 1, 7
        env.things.append(Thing(env.things))
        env.chosen = env.things[0]

    _, env = moved(build, change)
    assert (env.place.tolist(), START.tolist()) == ([1, 1], [0, 0])
    assert env.row.base is env.grid
    assert env.row.tolist() == [7, 7]
    assert env.chosen is env.things[0]
    assert env.chosen.content is env.things


def test_a_checkpoint_cannot_name_a_class_of_a_library():
    env = gymnasium.Env()
    entries = [["Env", "held", ["object", "label", "subprocess:Popen", []]]]
    assert not Attributes({"Env": env}, {}).load({"entries": entries})
    assert not hasattr(env, "held")
