"""Read a function's bytecode: a checksum of what it does, and the values that it takes from outside."""

import dis
import hashlib
import types
from collections.abc import Iterator
from typing import Any

import torch

from okulo.core.usercode import is_users

_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
_MISSING = object()


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def checksum(code: types.CodeType) -> str:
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
    return hashlib.sha256("\0".join(words).encode(errors="replace")).hexdigest()


def inputs_of(function: types.FunctionType) -> Iterator[tuple[str, object]]:
    """Its defaults, and the globals and captured variables that it reads, as far as `args.size` goes."""
    code = function.__code__
    defaults = function.__defaults__ or ()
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
            name = f"{name}.{step.argval}"
            value = inner
        elif step.opname == "LOAD_CONST" and following and following[0].argrepr in ("", "[]"):
            is_lookup = following[0].opname in ("BINARY_SUBSCR", "BINARY_OP") and type(value) is dict
            if not (is_lookup and isinstance(step.argval, str) and step.argval in value):
                break
            name = f"{name}[{step.argval}]"
            value = value[step.argval]
            following = following[1:]
        else:
            break
    return name, value
