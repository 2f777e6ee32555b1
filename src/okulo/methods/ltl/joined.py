"""Words in which operators are joined to propositions, as in `XFp1` and `gemUdoor`."""

import re
from collections.abc import Collection

UNARY = "FGX"
BINARY = "UWRVM"
"""Within a word, only capitals are operators."""
WEAK_NEXT = "WX"

_SHORT_NAME = re.compile(r"[a-z](?:_?[0-9]+)?")
_MAY_HOLD_AN_OPERATOR = re.compile(rf"^{WEAK_NEXT}|^[{UNARY}].|.[{BINARY}].")

Reading = tuple[str, ...]


def readings(word: str, names: Collection[str], after_operand: bool) -> list[Reading]:
    """Up to two ways to cut a word into operators and `names`, which are in lower case."""
    lengths = sorted(set(map(len, names)))
    # By position and by whether an operand ends there.
    ways: dict[tuple[int, bool], list[Reading]] = {(0, after_operand): [()]}
    for start, letter in enumerate(word):
        for has_operand in (False, True):
            if not (before := ways.pop((start, has_operand), None)):
                continue
            pieces = [(letter, False)] if letter in (BINARY if has_operand else UNARY) else []
            pieces += [(WEAK_NEXT, False)] if not has_operand and word.startswith(WEAK_NEXT, start) else []
            for length in () if has_operand else lengths:
                piece = word[start : start + length]
                if len(piece) == length and piece.lower() in names and (length > 1 or piece.islower()):
                    pieces.append((piece, True))
            for piece, is_name in pieces:
                after = ways.setdefault((start + len(piece), is_name), [])
                after += [(*way, piece) for way in before[: 2 - len(after)]]
    return [way for found in ways.values() for way in found][:2]


def short_names_in(word: str) -> set[str]:
    """Such as `a` and `p1`, which nobody would take for the rest of a longer name."""
    return set(_SHORT_NAME.findall(word))


def guess(word: str) -> str | None:
    """The word with a space around the first letter that may be an operator, if it has any."""
    if not (match := _MAY_HOLD_AN_OPERATOR.search(word)):
        return None
    if word.startswith(WEAK_NEXT):
        return f"{WEAK_NEXT} {word.removeprefix(WEAK_NEXT)}".strip()
    at = 0 if word[0] in UNARY else match.start() + 1
    return f"{word[:at]} {word[at]} {word[at + 1 :]}".strip()
