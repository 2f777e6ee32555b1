"""Read formulas as people write them."""

import functools
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NoReturn

from okulo.core.errors import UsageError, suggest
from okulo.methods.ltl import formula as ltl
from okulo.methods.ltl import joined
from okulo.methods.ltl.formula import LETTERS, Formula
from okulo.methods.ltl.spelling import KEYWORDS, NAME, OPERATORS, QUOTED, quoted

MAX_LENGTH = 5000
"""Characters."""
MAX_DEPTH = 64
"""Operators inside one another."""

_CONSTANTS = {"true": ltl.TRUE, "1": ltl.TRUE, "false": ltl.FALSE, "0": ltl.FALSE}

_UNARY: dict[str, Callable[[Formula], Formula]] = {
    "!": ltl.negation,
    "X": ltl.next_,
    "F": ltl.eventually,
    "G": ltl.always,
}
_BINARY: dict[str, Callable[[Formula, Formula], Formula]] = {
    "U": ltl.until,
    "W": lambda f, g: ltl.any_of([ltl.until(f, g), ltl.always(f)]),
    "M": lambda f, g: ltl.until(g, ltl.all_of([f, g])),
    "R": lambda f, g: _BINARY["W"](g, ltl.all_of([f, g])),
    "->": lambda f, g: ltl.any_of([ltl.negation(f), g]),
    "xor": lambda f, g: _BINARY["<->"](f, ltl.negation(g)),
    "<->": lambda f, g: ltl.any_of([ltl.all_of([f, g]), ltl.all_of(map(ltl.negation, (f, g)))]),
}
_BINDING = {"(": 0, ")": 0, "<->": 1, "->": 2, "xor": 3, "|": 4, "&": 5} | dict.fromkeys("UWRM", 6)
_BINDING |= dict.fromkeys(_UNARY, 7)
_LEXEME = re.compile(QUOTED + r"|\w+|(?<=[Xx])\[!\]|<[-=]>|[-=<]>|\[\]|&&|\|\||/\\|\\/|[^\s\u200b\ufeff]")
_RESERVED = '"#,;+{}'  # they separate names in files, lists and traces
_SHOWN = 70  # characters of a faulty formula

_Item = tuple[str, str, int]
"""An operator, or "" for a proposition or constant; its text; and where that starts."""


def parse(text: str, names: Sequence[str]) -> Formula:
    """`names` are the propositions, which may also be written as letters: a is the first."""
    atoms = _atoms(tuple(names))
    stack: list[tuple[Formula, int]] = []  # each with its depth
    for (operator, word, position), count in _postfix(text, _items(text, atoms, is_open=False)):
        if not operator:
            if word.lower() not in atoms:
                if word.lower() in KEYWORDS:
                    _syntax_error(text, position)
                _refuse(text, position, f"Unknown proposition {word[:40]!r}", unknown(word, names))
            stack.append((atoms[word.lower()], 0))
            continue
        operands, depths = zip(*stack[-count:], strict=True)
        if (depth := max(depths) + 1) > MAX_DEPTH:
            raise UsageError(f"The formula nests more than {MAX_DEPTH} operators inside one another.")
        if operator in ("&", "|"):
            result = (ltl.all_of if operator == "&" else ltl.any_of)(operands)
        else:
            result = _UNARY[operator](*operands) if count == 1 else _BINARY[operator](*operands)
        stack[-count:] = [(result, depth)]
    return stack[0][0]


def names_in(text: str, known: Collection[str] = ()) -> tuple[str, ...]:
    """The propositions of a formula that belongs to no env, sorted. `known` are some, in lower case."""
    _check_text(text)
    plain = {word.lower() for word in re.findall(NAME, re.sub(QUOTED, " ", text)) if not joined.guess(word)}
    known = {*known, *plain} - KEYWORDS | {"true", "false"}
    postfix = _postfix(text, _items(text, known, is_open=True))
    words = {word.lower() for (_, word, _), count in postfix if not count} - {*KEYWORDS, *_CONSTANTS}
    names = sorted({word.strip('"') for word in words})
    if len(names) > len(LETTERS):
        raise UsageError(f"The formula has {len(names)} propositions; the limit is {len(LETTERS)}.")
    check_names(names)
    return tuple(names)


def index_of(word: str, names: Sequence[str]) -> int | None:
    """The proposition that a name, in any case, or else a letter stands for."""
    for known in ([name.lower() for name in names], LETTERS[: len(names)]):
        if word.lower() in known:
            return known.index(word.lower())
    return None


def unknown(word: str, names: Sequence[str]) -> str:
    pairs = zip(names, LETTERS, strict=False)
    known = ", ".join(name if name == letter else f"{quoted(name)} ({letter})" for name, letter in pairs)
    return f"{suggest(word, names, '')} The propositions are: {known}.".strip()


def check_names(names: Sequence[str]) -> None:
    """Refuse propositions that a formula could not name."""
    if len(names) > len(LETTERS):
        raise UsageError(f"The env has {len(names)} propositions; the limit is {len(LETTERS)}.")
    for name in names:
        if (
            name.strip() in ("", "_", "-")
            or name != name.strip()
            or not name.isprintable()
            or {*name} & {*_RESERVED}
        ):
            raise UsageError(
                f"A formula cannot name the proposition {name!r}. A name is not _ or -, has no space at "
                f"either end, and has none of the signs {' '.join(_RESERVED)}."
            )


@functools.lru_cache(16)
def _atoms(names: tuple[str, ...]) -> dict[str, Formula]:
    indices = {word.lower(): index_of(word, names) for word in (*names, *LETTERS)}
    atoms = {word: ltl.PROPOSITIONS[index] for word, index in indices.items() if index is not None}
    return (
        {quoted(word): x for word, x in atoms.items()}
        | {f'"{word}"': x for word, x in atoms.items()}
        | _CONSTANTS
    )


def _items(text: str, known: Collection[str], is_open: bool) -> Iterator[_Item]:
    """`is_open`: a word that is not `known` may be a proposition too."""
    _check_text(text)
    # A trace has no last step, so the strong next X[!] and the weak one WX are both X.
    lexemes = [x for x in _LEXEME.finditer(text) if x[0] != "[!]"]
    words = [lexeme[0].lower() for lexeme in lexemes]
    after_operand = False
    for index, (lexeme, lower) in enumerate(zip(lexemes, words, strict=True)):
        word = lexeme[0]
        position = lexeme.start()
        operator = OPERATORS.get(lower, "")
        may_be_joined = not operator and word != lower and len(word) > 1 and word[0] != '"'
        if may_be_joined and (after_operand or lower not in known):
            for piece in _cut(text, word, position, known, is_open, after_operand):
                is_operator = piece == joined.WEAK_NEXT or (piece.isupper() and len(piece) == 1)
                operator = OPERATORS[piece[-1].lower()] if is_operator else ""
                yield operator, piece, position
                position += len(piece)
        else:
            # F, G, X, U, W, R, V and M are operators in either case, and also letters: their place decides.
            if operator and not after_operand and word.isalpha():
                is_unary = operator in _UNARY and (len(word) > 1 or _operand_follows(words, index + 1))
                operator = operator if is_unary else ""
            yield operator, word, position
        after_operand = operator in ("", ")")


def _operand_follows(words: list[str], start: int) -> bool:
    """In a row of letters such as `u`, operands and operators take turns, so count back from its end."""
    end = start
    while end < len(words) and len(words[end]) == 1 and words[end].upper() in joined.BINARY:
        end += 1
    operator = OPERATORS.get(words[end], "") if end < len(words) else ")"
    return (operator in ("", "(") or operator in _UNARY) == ((end - start) % 2 == 0)


def _cut(
    text: str, word: str, position: int, known: Collection[str], is_open: bool, after_operand: bool
) -> joined.Reading:
    """The operators and propositions that a word is made of. It is refused unless only one reading fits."""
    found = joined.readings(word, known, after_operand)
    if is_open and not found:
        found = joined.readings(word, joined.short_names_in(word), after_operand)
    remedy = ""
    if len(found) > 1:
        remedy = f"Write {' '.join(found[0])[:80]} or {' '.join(found[1])[:80]}."
    elif is_open and not found and not after_operand and (spaced := joined.guess(word)):
        remedy = f"For a proposition, write {word.lower()[:80]}; for an operator, {spaced[:80]}."
    if remedy:
        _refuse(text, position, f"{word[:40]!r} can be read in two ways", remedy)
    return found[0] if found else (word,)


def _postfix(text: str, items: Iterator[_Item]) -> list[tuple[_Item, int]]:
    """Each operand, and after them each operator, with the number of its operands."""
    output: list[tuple[_Item, int]] = []
    waiting: list[tuple[_Item, int]] = []
    after_operand = False
    unclosed = 0
    for item in items:
        operator, word, position = item
        if not after_operand:
            if operator == "(" or operator in _UNARY:
                waiting.append((item, 1))
                unclosed += operator == "("
            elif operator or not (
                word[0].isalpha() or word in _CONSTANTS or re.fullmatch(f"{NAME}|{QUOTED}", word)
            ):
                _syntax_error(text, position, after_operand, unclosed)
            else:
                output.append((item, 0))
                after_operand = True
            continue
        if operator in ("", "(") or operator in _UNARY or (operator == ")" and not unclosed):
            _syntax_error(text, position, after_operand, unclosed)
        while waiting and _BINDING[waiting[-1][0][0]] > _BINDING[operator]:  # so equals group to the right
            output.append(waiting.pop())
        if operator == ")":
            waiting.pop()
            unclosed -= 1
            continue
        joins_on = operator in ("&", "|") and waiting and waiting[-1][0][0] == operator
        waiting.append((item, waiting.pop()[1] + 1 if joins_on else 2))
        after_operand = False
    if unclosed or not after_operand:
        _syntax_error(text, len(text.rstrip()), after_operand, unclosed)
    return output + waiting[::-1]


def _check_text(text: str) -> None:
    if not isinstance(text, str):
        raise UsageError(f'A formula is text, such as "F(a & F b)"; got {type(text).__name__}.')
    if len(text) > MAX_LENGTH:
        raise UsageError(f"The formula has {len(text):,} characters; the limit is {MAX_LENGTH:,}.")


def _syntax_error(text: str, position: int, after_operand: bool = False, unclosed: int = 0) -> NoReturn:
    rest = re.match(r"\w{1,40}|.", text[position:].strip())
    expected = "a proposition, F, G, X, ! or ("
    if after_operand:
        expected = "an operator such as &, | or U" + (", or )" if unclosed else "")
    _refuse(
        text, position, "Syntax error", f"Expected {expected}; found {repr(rest[0]) if rest else 'the end'}."
    )


def _refuse(text: str, position: int, problem: str, remedy: str) -> NoReturn:
    start = max(0, position - _SHOWN + 20)
    shown = "".join(x if x.isprintable() else " " for x in text[start : start + _SHOWN])
    raise UsageError(
        f"{problem} at column {position + 1}. {remedy}\n  {shown}\n  {' ' * (position - start)}^"
    )
