"""Describe a user's function, class or object, so that another with the same name can be told from it."""

import argparse
import dataclasses
import dis
import enum
import functools
import hashlib
import os
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
import pydantic
import torch

from okulo.core.usercode import is_users

RUN_SEED = "the run's seed"
PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"
_MOST_ITEMS, _DEEPEST, _LONGEST = 200_000, 16, 40
_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
_RECORDS = (argparse.Namespace, types.SimpleNamespace, pydantic.BaseModel)
_MISSING = object()


def digest(*parts: str | bytes) -> str:
    data = b"\0".join(x.encode(errors="replace") if isinstance(x, str) else x for x in parts)
    return "#" + hashlib.sha256(data).hexdigest()[:8]


class Description:
    """The values that some code is given, captures or reads from globals; and a checksum of that code.

    Code that was installed as a library counts by its name alone. Text is kept only as a checksum, since it
    may be a password. Comments, docstrings and the place of code in its file do not count.
    """

    def __init__(self, seed: int) -> None:
        self.values: dict[str, str] = {}
        self._seed, self._room = seed, _MOST_ITEMS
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

    def add(self, name: str, value: object) -> None:
        """A name that is taken by another value gets a prime."""
        text = _brief(self._text(name, value, _DEEPEST))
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
            self._code.add(f"{thing.__qualname__} {_checksum(thing.__code__)}")
            for name, value in _inputs(thing):
                self._refer(name, value)
        elif isinstance(inner := getattr(thing, "__wrapped__", None), types.FunctionType):
            self.follow(inner)

    def _follow_class(self, kind: type) -> None:
        if not is_users(kind.__module__):
            return
        self._code.add(f"{kind.__qualname__}({', '.join(base.__qualname__ for base in kind.__bases__)})")
        for name, member in list(vars(kind).items()):
            inner = [getattr(member, x, None) for x in ("__func__", "fget", "func", "__wrapped__")]
            if functions := [x for x in (member, *inner) if isinstance(x, types.FunctionType)]:
                self.follow(functions[0])
            elif not (name.startswith("__") or name == "metadata" or hasattr(member, "__get__")):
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
        if type(value) is int and value == self._seed and "seed" in name.lower():
            return RUN_SEED
        if value is None or isinstance(value, bool | int | float | complex | enum.Enum):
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
            slots = {x: getattr(value, x, None) for x in getattr(kind, "__slots__", ()) if x[:2] != "__"}
            return f"{kind.__name__}({listed((slots | getattr(value, '__dict__', {})).items())})"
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


def _brief(text: str) -> str:
    return text if len(text) <= _LONGEST else digest(text)


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def _checksum(code: types.CodeType) -> str:
    def shown(value: object) -> str:
        if isinstance(value, frozenset):
            return repr(sorted(map(repr, value)))
        return "" if isinstance(value, types.CodeType) else repr(value)

    words = []
    for own in _codes(code):
        for x in dis.get_instructions(own):
            # In Python 3.11, `dis` does not look up the names of a call's keywords.
            words.append(
                f"{x.opname} {shown(own.co_consts[x.arg or 0] if x.opname == 'KW_NAMES' else x.argval)}"
            )
    return digest(*words)


def _inputs(function: types.FunctionType) -> Iterator[tuple[str, object]]:
    """Its defaults, and the globals and captured variables that it reads, as far as `args.size` goes."""
    code, defaults = function.__code__, function.__defaults__ or ()
    named = zip(code.co_varnames[: code.co_argcount][::-1], defaults[::-1], strict=False)
    owner = "" if function.__name__ == "<lambda>" else f" in {function.__qualname__.rpartition('>.')[2]}"
    yield from ((name + owner, value) for name, value in [*named, *(function.__kwdefaults__ or {}).items()])
    scope = dict(function.__globals__)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            scope[name] = cell.cell_contents
        except ValueError:  # not assigned yet
            scope.pop(name, None)
    for own in _codes(code):
        instructions = list(dis.get_instructions(own))
        for index, load in enumerate(instructions):
            is_outer = "DEREF" not in load.opname or load.argval in code.co_freevars
            if load.opname in _LOADS and is_outer and load.argval in scope and load.argval[:2] != "__":
                yield _narrowed(load.argval, scope[load.argval], instructions[index + 1 : index + 9])


def _narrowed(name: str, value: Any, following: list[dis.Instruction]) -> tuple[str, object]:
    """Follow `.attribute` and `["key"]`, so that the rest of a script's settings may change."""
    while following:
        step, *following = following
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            is_library = isinstance(value, types.ModuleType) and not is_users(value.__name__)
            inner = getattr(value, "__dict__", {}).get(step.argval, _MISSING)
            if is_library or inner is _MISSING or isinstance(value, type | torch.nn.Module):
                break
            name, value = f"{name}.{step.argval}", inner
        elif step.opname == "LOAD_CONST" and following and following[0].argrepr in ("", "[]"):
            is_lookup = following[0].opname in ("BINARY_SUBSCR", "BINARY_OP") and type(value) is dict
            if not (is_lookup and isinstance(step.argval, str) and step.argval in value):
                break
            name, value, following = f"{name}[{step.argval}]", value[step.argval], following[1:]
        else:
            break
    return name, value
