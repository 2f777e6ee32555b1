"""The user's own names for groups and envs, and the order in which figures and tables show them."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from okulo.core.errors import UsageError, suggest
from okulo.reporting.groups import Group

Labels = Mapping[str, str] | Sequence[str]

_NUMBER = re.compile(r"((?:(?<==)-)?\d+\.?\d*(?:e[+-]?\d+)?)")


class Order(NamedTuple):
    envs: list[str]
    labels: list[str]


def renamed(groups: list[Group], given: Labels) -> tuple[list[Group], Order]:
    envs = list(dict.fromkeys(group.env for group in groups))
    labels = _by_value(list(dict.fromkeys(group.label for group in groups)))
    new = _new_names(given, [*labels, *envs])
    groups = [replace(x, env=new.get(x.env, x.env), label=new.get(x.label, x.label)) for x in groups]
    _check_apart("envs", ((new.get(env, env),) for env in envs))
    _check_apart("groups of one env", ((group.label, group.env) for group in groups))
    return groups, Order(_arranged(envs, new), _arranged(labels, new))


def _by_value(labels: list[str]) -> list[str]:
    """The values of a setting rise, whatever their folders are called. Methods stay as they were found."""
    stems = [label.partition("=")[0] for label in labels]

    def key(label: str) -> tuple[int, list[str | float]]:
        pieces = [float(x) if index % 2 else x for index, x in enumerate(_NUMBER.split(label))]
        return stems.index(label.partition("=")[0]), pieces

    return sorted(labels, key=key)


def _new_names(given: Labels, known: list[str]) -> dict[str, str]:
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        pairs = [_split(str(text), known) for text in ([given] if isinstance(given, str) else given)]
    names: dict[str, str] = {}
    for old, new in pairs:
        if old not in known:
            hint = suggest(str(old), map(repr, known), "")
            listed = f"The groups and envs are: {', '.join(map(repr, known))}."
            raise UsageError(
                f"--labels names {old!r}, which is no group or env. {hint} ".rstrip() + f" {listed}"
            )
        if old in names:
            raise UsageError(f"--labels names {old!r} twice.")
        if not (isinstance(new, str) and new.strip()):
            raise UsageError(f"--labels must give {old!r} a text as its new name; got {new!r}.")
        names[old] = " ".join(new.split())
    return names


def _split(text: str, known: list[str]) -> tuple[str, str]:
    """Either side may hold a `=`, as `ppo lr=0.1` does, so the known names decide where to split."""
    if "=" not in text or text in known:
        raise UsageError(f"--labels takes pairs OLD=NEW, each in quotes if it has spaces; got {text!r}.")
    matches = (name for name in known if text.startswith(f"{name}="))
    old = max(matches, key=len, default=text.rpartition("=")[0])
    return old, text[len(old) + 1 :]


def _check_apart(kind: str, names: Iterable[tuple[str, ...]]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise UsageError(f"With these --labels, {count} {kind} would be called {name[0]!r}.")


def _arranged(names: list[str], new: dict[str, str]) -> list[str]:
    """Those with a new name fill each other's places in the order in which the user gave them."""
    given = (text for old, text in new.items() if old in names)
    return list(dict.fromkeys(next(given) if name in new else name for name in names))
