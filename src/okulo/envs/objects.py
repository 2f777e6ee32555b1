"""Read and write the attributes of a user's object, without calling its code."""

import contextlib
import csv
import functools
import io
import logging
import pathlib
import re
import types
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

_CODE = (type, types.ModuleType, types.MethodType, np.ufunc)
_CONSTANTS = (gymnasium.Space, EnvSpec, np.dtype, range, pathlib.PurePath, re.Pattern)
_LOGS = (logging.Logger, logging.LoggerAdapter, logging.Handler, csv.DictWriter)
_STATELESS = (*_CODE, *_CONSTANTS, *_LOGS, type(csv.writer(io.StringIO())))


def is_stateless(value: Any) -> bool:
    """Whether nothing in it can change what an env does later."""
    if isinstance(value, io.IOBase):
        try:
            return not value.readable()
        except ValueError:  # closed
            return True
    is_function = isinstance(value, types.FunctionType) and not value.__closure__
    is_constant = isinstance(value, np.ndarray) and not value.flags.writeable
    return is_function or isinstance(value, _STATELESS) or is_constant


@functools.lru_cache(1024)
def _slots(kind: type) -> dict[str, Any]:
    members = [x for base in reversed(kind.__mro__) if "__slots__" in vars(base) for x in vars(base).items()]
    return {name: x for name, x in members if isinstance(x, types.MemberDescriptorType)}


def has_attributes(kind: type) -> bool:
    return bool(kind.__dictoffset__ or _slots(kind))


def attributes_of(thing: object) -> dict[str, Any]:
    """Those in its `__dict__` and in its slots."""
    kind: type = type(thing)
    found = vars(thing) if kind.__dictoffset__ else {}
    for name, slot in _slots(kind).items():
        with contextlib.suppress(AttributeError):  # not set
            found = found | {name: slot.__get__(thing)}
    return found


def set_attribute(thing: object, name: str, value: Any) -> None:
    kind: type = type(thing)
    if slot := _slots(kind).get(name):
        slot.__set__(thing, value)
    elif kind.__dictoffset__:  # else its class has lost that slot since
        vars(thing)[name] = value


def delete_attribute(thing: object, name: str) -> None:
    kind: type = type(thing)
    if slot := _slots(kind).get(name):
        slot.__delete__(thing)
    else:
        vars(thing).pop(name, None)
