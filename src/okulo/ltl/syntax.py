"""Read formulas as people write them."""

import functools
import re
from collections.abc import Sequence
from typing import NoReturn

import lark

from okulo.errors import UsageError, suggest
from okulo.ltl import formula as ltl
from okulo.ltl.formula import LETTERS, Formula

MAX_LENGTH = 5000
"""Characters."""
MAX_DEPTH = 64
"""Operators inside one another."""
KEYWORDS = frozenset(
    "true false not and or implies iff until next eventually finally always globally".split()  # noqa: SIM905
)
NAME = r"[^\W\d]\w*"

# F, G, X and U are operators in either case, and also letters: what follows decides. `Fa` and `GF a` are
# operators too, but `Flag` is a name.
_OPERAND_FOLLOWS = (
    r"(?=\s*(?:[(!~¬◇◊⋄♢□◻○◯]|<>|\[\])|\s+(?!(?i:u|until|and|or|implies|iff)\b)\w|\s+u\b(?!\s*[\w(!~¬]))"
)
_BOX = r"[□◻]|\[\]"
_JOINED = r"(?=[FGX]*[a-z](?:\b|U\w?\b)|[FGX]+\b)"


def _prefix(letter: str, words: str, signs: str) -> str:
    return rf"/(?i:{words})\b|{signs}|(?i:{letter}){_OPERAND_FOLLOWS}|{letter}{_JOINED}/"


_GRAMMAR = rf"""
?start: iff
?iff: implication (_IFF implication)?
?implication: or (_IMPLIES implication)?
?or: and (_OR and)*
?and: until (_AND until)*
?until: unary (_UNTIL until)?
?unary: _NOT unary -> not
    | _NEXT unary -> next
    | _EVENTUALLY unary -> eventually
    | _ALWAYS unary -> always
    | _OPEN iff _CLOSE
    | NAME -> name

_IFF.4: /<->|<=>|↔|⇔|(?i:iff)\b/
_IMPLIES.3: /->|=>|→|⇒|(?i:implies)\b/
_OR.3: /\|\|?|\\\/|\u2228|(?i:or)\b/
_AND.3: /&&?|\/\\|∧|(?i:and)\b/
_UNTIL.3: /(?i:until|u)\b|U(?=[FGX]*[a-z]\b)/
_NOT.3: /[!~¬]|(?i:not)\b/
_NEXT.3: {_prefix("X", "next", "[○◯]")}
_EVENTUALLY.3: {_prefix("F", "eventually|finally", "<>|[◇◊⋄♢]")}
_ALWAYS.3: {_prefix("G", "always|globally", _BOX)}
_OPEN: "("
_CLOSE: ")"
NAME: /[a-z](?=U[FGX]*[a-z]?\b)|[01]\b|{NAME}/
%ignore /[\s\u200b\ufeff]+/
"""
_CONSTANTS = {"true": ltl.TRUE, "1": ltl.TRUE, "false": ltl.FALSE, "0": ltl.FALSE}
_SHOWN = 70  # characters of a faulty formula


@functools.cache
def _parser() -> lark.Lark:
    return lark.Lark(_GRAMMAR, parser="lalr")


def parse(text: str, names: Sequence[str]) -> Formula:
    """`names` are the propositions, which may also be written as letters: a is the first."""
    return _build(_tree(text, names), text, names, MAX_DEPTH)


def names_in(text: str, known: Sequence[str] = ()) -> tuple[str, ...]:
    """The propositions of a formula that belongs to no env, sorted."""
    words = (
        str(node.children[0]).lower() for node in _tree(text, known).iter_subtrees() if node.data == "name"
    )
    names = sorted(set(words) - _CONSTANTS.keys())
    if len(names) > len(LETTERS):
        raise UsageError(f"The formula has {len(names)} propositions; the limit is {len(LETTERS)}.")
    return tuple(names)


def index_of(word: str, names: Sequence[str]) -> int | None:
    """The proposition that a name, in any case, or else a letter stands for."""
    for known in ([name.lower() for name in names], LETTERS[: len(names)]):
        if word.lower() in known:
            return known.index(word.lower())
    return None


def unknown(word: str, names: Sequence[str]) -> str:
    pairs = zip(names, LETTERS, strict=False)
    known = ", ".join(name if name == letter else f"{name} ({letter})" for name, letter in pairs)
    return f"{suggest(word, names, '')} The propositions are: {known}.".strip()


def check_names(names: Sequence[str]) -> None:
    """Refuse propositions that a formula could not name."""
    if len(names) > len(LETTERS):
        raise UsageError(f"The env has {len(names)} propositions; the limit is {len(LETTERS)}.")
    for name in names:
        if not re.fullmatch(NAME, name) or name.lower() in KEYWORDS or name == "_":
            raise UsageError(
                f"A formula cannot name the proposition {name!r}. Use letters, digits and underscores, "
                "and no operator's word."
            )


def _tree(text: str, known: Sequence[str]) -> lark.Tree[lark.Token]:
    if not isinstance(text, str):
        raise UsageError(f'A formula is text, such as "F(a & F b)"; got {type(text).__name__}.')
    if len(text) > MAX_LENGTH:
        raise UsageError(f"The formula has {len(text):,} characters; the limit is {MAX_LENGTH:,}.")
    names = {name.lower() for name in known if len(name) > 1}  # so that a name such as Fe is not read as F e
    try:
        return _parser().parse(re.sub(NAME, lambda x: x[0].lower() if x[0].lower() in names else x[0], text))
    except lark.UnexpectedInput as error:
        token = getattr(error, "token", None)
        position = len(text.rstrip()) if token is not None and token.type == "$END" else error.pos_in_stream
        _syntax_error(text, position or 0)


def _syntax_error(text: str, position: int) -> NoReturn:
    before, rest = text[:position], text[position:].strip()
    found = repr(re.match(r"\w+|.", rest)[0]) if rest else "the end"  # type: ignore[index]
    is_open = before.count("(") > before.count(")")
    try:
        _parser().parse(before + ")" * (before.count("(") - before.count(")")))
        expected = "an operator such as &, | or U" + (", or )" if is_open else "")
    except lark.UnexpectedInput:
        expected = "a proposition, F, G, X, ! or ("
    _refuse(text, position, "Syntax error", f"Expected {expected}; found {found}.")


def _refuse(text: str, position: int, problem: str, remedy: str) -> NoReturn:
    start = max(0, position - _SHOWN + 20)
    shown = "".join(x if x.isprintable() else " " for x in text[start : start + _SHOWN])
    raise UsageError(
        f"{problem} at column {position + 1}. {remedy}\n  {shown}\n  {' ' * (position - start)}^"
    )


def _build(node: lark.Tree[lark.Token], text: str, names: Sequence[str], room: int) -> Formula:
    if isinstance(word := node.children[0], lark.Token):
        if word.lower() in _CONSTANTS:
            return _CONSTANTS[word.lower()]
        if word.lower() in KEYWORDS:
            _syntax_error(text, word.start_pos or 0)
        if (index := index_of(word, names)) is None:
            _refuse(text, word.start_pos or 0, f"Unknown proposition {word[:40]!r}", unknown(word, names))
        return ltl.PROPOSITIONS[index]
    if room == 0:
        raise UsageError(f"The formula nests more than {MAX_DEPTH} operators inside one another.")
    operands = [_build(child, text, names, room - 1) for child in node.children]  # type: ignore[arg-type]
    f, g = operands[0], operands[-1]
    if node.data == "implication":
        return ltl.any_of([ltl.negation(f), g])
    if node.data == "iff":
        return ltl.any_of([ltl.all_of([f, g]), ltl.all_of([ltl.negation(f), ltl.negation(g)])])
    return ltl.rebuild(ltl.Token[node.data.upper()], operands)
