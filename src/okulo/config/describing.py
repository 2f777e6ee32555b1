"""Describe a user's function, class or object, so that another with the same name can be told from it."""

import argparse
import dataclasses
import enum
import functools
import hashlib
import os
import re
import sys
import types
from collections.abc import Mapping
from numbers import Number
from typing import Any

import gymnasium
import numpy as np
import pydantic
import torch

from okulo.config import bytecode
from okulo.config.parts import THE_RUNS, UNKNOWN
from okulo.core.settings.run import RunSettings
from okulo.core.usercode import is_users

PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"
_MOST_ITEMS = 200_000
_DEEPEST = 16
_LONGEST = 40
_RECORDS = (argparse.Namespace, types.SimpleNamespace, pydantic.BaseModel)
_MOST_FIELDS = 64
# Text under such a name says where output goes or what the run is called, and often holds the time.
_LABEL = re.compile(
    r"(?<![a-z])((run|exp|experiment|job)_?(name|id|dir|path)|log(s|dir|file)?|out(put)?s?|save|videos?|monitor"
    r"|tensorboard|wandb|checkpoints?|results?)(?![a-z])"
)
_OF_LENGTH = re.compile(r"[.\[]((total|train(ing)?|num|n)_)?(time_?)?steps\]?$")


def digest(*parts: str | bytes) -> str:
    data = b"\0".join(x.encode(errors="replace") if isinstance(x, str) else x for x in parts)
    return "#" + hashlib.sha256(data).hexdigest()[:8]


class Description:
    """The values that some code is given, captures or reads from globals; and a checksum of that code.

    Code that was installed as a library counts by its name alone. Text is kept only as a checksum, since it
    may be a password. Comments, docstrings and the place of code in its file do not count.
    """

    def __init__(self, run: RunSettings) -> None:
        self.values: dict[str, str] = {}
        self._run = run
        self._room = _MOST_ITEMS
        self._code: set[str] = set()
        self._followed: dict[int, object] = {}

    @property
    def code(self) -> str:
        """Each version of Python compiles differently, so it names the version."""
        return f"{digest(*sorted(self._code))} {PYTHON}"

    def add_callable(self, thing: object, prefix: str = "") -> None:
        """A factory, a wrapper or an encoder. Its arguments each get an entry."""
        while isinstance(thing, functools.partial):
            for name, value in (*enumerate(thing.args, 1), *thing.keywords.items()):
                self.add(f"{prefix}{name if isinstance(name, str) else f'argument {name}'}", value)
            thing = thing.func
        if isinstance(thing, types.FunctionType) and is_users(thing.__module__):
            numbers = [x for x in thing.__code__.co_consts if type(x) in (int, float, bool)]
            self.add(f"{prefix}numbers", numbers[0] if len(numbers) == 1 else numbers)
            self.follow(thing)
        else:
            self.add(f"{prefix}callable", thing)

    def add(self, name: str, value: object, depth: int = 2) -> None:
        """Each field of a group of settings gets an entry. A name that is already taken gets a prime."""
        if depth and 0 < len(fields := self._fields(name, value)) <= _MOST_FIELDS:
            for field, inner in fields.items():
                self.add(field, inner, depth - 1)
            return
        if _is_label(name, value):
            return
        if self._is_the_runs(name, value):
            text = f"{value}{THE_RUNS}"
        else:
            try:
                text = _brief(self._text(name, value, _DEEPEST))
            except (TypeError, ValueError, RuntimeError):  # such as a tensor that NumPy cannot hold
                text = UNKNOWN
        while self.values.setdefault(name, text) != text:
            name += "'"

    def follow(self, thing: type | types.FunctionType) -> None:
        """Take in the user's code, and whatever it refers to."""
        if id(thing) in self._followed:
            return
        self._followed[id(thing)] = thing
        if isinstance(thing, type):
            for base in thing.__mro__:
                self._follow_class(base)
        elif is_users(thing.__module__):
            self._code.add(f"{thing.__qualname__} {bytecode.checksum(thing.__code__)}")
            for name, value in bytecode.inputs_of(thing):
                self._refer(name, value)
        elif isinstance(inner := getattr(thing, "__wrapped__", None), types.FunctionType):
            self.follow(inner)

    def _fields(self, name: str, value: Any) -> dict[str, object]:
        if isinstance(value, Mapping):
            is_plain = all(isinstance(key, str) and key.isidentifier() for key in value)
            return {f"{name}[{key}]": x for key, x in value.items()} if is_plain else {}
        if isinstance(value, _RECORDS) or (dataclasses.is_dataclass(value) and not isinstance(value, type)):
            self.follow(type(value))
            return {f"{name}.{key}": x for key, x in _attributes(value).items()}
        return {}

    def _is_the_runs(self, name: str, value: object) -> bool:
        """Whether it is the run's seed or length, which a script's settings often hand to the env too."""
        if type(value) is not int:
            return False
        is_seed = value == self._run.seed and "seed" in name.lower()
        return is_seed or (value == self._run.steps and bool(_OF_LENGTH.search(name.lower())))

    def _follow_class(self, kind: type) -> None:
        if not is_users(kind.__module__):
            return
        self._code.add(f"{kind.__qualname__}({', '.join(base.__qualname__ for base in kind.__bases__)})")
        for name, member in list(vars(kind).items()):
            inner = [getattr(member, x, None) for x in ("__func__", "fget", "func", "__wrapped__")]
            if functions := [x for x in (member, *inner) if isinstance(x, types.FunctionType)]:
                self.follow(functions[0])
            elif not (name.startswith(("__", "_abc_")) or name == "metadata" or hasattr(member, "__get__")):
                self._refer(f"{kind.__name__}.{name}", member)

    def _refer(self, name: str, value: object) -> None:
        """Code that is called by its own name needs no entry."""
        is_code = isinstance(value, type | types.FunctionType | types.ModuleType) or (
            callable(value) and not is_users(getattr(value, "__module__", "builtins"))
        )
        if is_code and getattr(value, "__name__", "").rpartition(".")[2] == name.rpartition(".")[2]:
            self._text(name, value, _DEEPEST)
        elif not isinstance(value, types.ModuleType):
            self.add(name, value)

    def _text(self, name: str, value: Any, depth: int) -> str:
        self._room -= 1
        if self._is_the_runs(name, value) or _is_label(name, value):
            return THE_RUNS
        if value is None or isinstance(value, Number | enum.Enum):
            return str(value)
        if isinstance(value, str | bytes | os.PathLike):
            return digest(os.fspath(value))
        if depth == 0 or self._room < 0:
            return "..."

        def listed(pairs: Any) -> str:
            return ", ".join(f"{key}={self._text(str(key), x, depth - 1)}" for key, x in pairs)

        if isinstance(value, type | types.FunctionType):
            self.follow(value)
            return value.__name__
        if isinstance(value, types.MethodType):
            return f"{self._text(name, value.__self__, depth - 1)}.{self._text(name, value.__func__, depth)}"
        if isinstance(value, functools.partial):
            return f"partial({listed([('', value.func), *enumerate(value.args), *value.keywords.items()])})"
        if isinstance(value, torch.nn.Module):
            return self._module(value)
        if isinstance(value, Mapping):
            keyed = (
                (self._text("", key, depth - 1), self._text(str(key), x, depth - 1))
                for key, x in value.items()
            )
            return f"{{{', '.join(sorted(f'{key}: {x}' for key, x in keyed))}}}"
        if isinstance(value, list | tuple | set | frozenset):
            items = [self._text(name, x, depth - 1) for x in list(value)[: max(0, self._room)]]
            return f"[{', '.join(items if isinstance(value, list | tuple) else sorted(items))}]"
        if isinstance(value, gymnasium.Space | range):
            return repr(value)
        if hasattr(type(value), "__array__"):
            return self._array(name, value, depth)
        self.follow(kind := type(value))
        if is_users(kind.__module__) or isinstance(value, _RECORDS) or dataclasses.is_dataclass(value):
            return f"{kind.__name__}({listed(_attributes(value).items())})"
        return str(value) if isinstance(value, gymnasium.Env) else getattr(value, "__name__", kind.__name__)

    def _array(self, name: str, value: Any, depth: int) -> str:
        array = np.asarray(value.detach().cpu().double() if isinstance(value, torch.Tensor) else value)
        if array.dtype.hasobject or array.size <= 4:
            return self._text(name, array.tolist(), depth - 1)
        checksum = hashlib.sha256(np.ascontiguousarray(array).view(np.uint8).data).hexdigest()[:8]
        return f"{list(array.shape)} #{checksum}"

    def _module(self, module: torch.nn.Module) -> str:
        """Weights that will be trained may be drawn anew by each call, so only frozen ones count."""
        layers = []
        for layer in module.modules():
            self.follow(type(layer))
            own = {x: y for x, y in vars(layer).items() if x[0] != "_" and is_users(type(layer).__module__)}
            layers.append(f"{type(layer).__name__}({layer.extra_repr()}) {self._text('', own, 4)}")
        weights = {name: x for name, x in module.named_parameters() if not torch.nn.parameter.is_lazy(x)}
        shapes = [f"{name} {list(x.shape)}" for name, x in weights.items()]
        frozen = [self._array("", x, 4) for x in weights.values() if not x.requires_grad]
        count = sum(x.numel() for x in weights.values())
        return f"{count:,} weights {digest(*layers, *shapes, *frozen)}"


def _attributes(value: object) -> dict[str, object]:
    slots = {x: getattr(value, x, None) for x in getattr(type(value), "__slots__", ()) if x[:2] != "__"}
    return slots | getattr(value, "__dict__", {})


def _is_label(name: str, value: object) -> bool:
    own = re.split(r"[.\[]", name.partition(" in ")[0].lower())[-1]
    return isinstance(value, str | os.PathLike) and bool(_LABEL.search(own))


def _brief(text: str) -> str:
    return text if len(text) <= _LONGEST else digest(text)
