"""Read a rule that is always to hold as one that holds until the goals beside it are met."""

from okulo.methods.ltl import formula as ltl
from okulo.methods.ltl.formula import Formula, Token


def as_until(f: Formula) -> Formula:
    """Read `F b & G !a` as `!a U b`: what is always to hold must hold until the goals beside it are met.

    This applies where those goals finish the task, and to a G without temporal operators inside it.
    """
    operands = list(f.operands)
    if f.token == Token.AND:
        for choice in operands:  # such as `p W q`, which is `(p U q) | G p`
            rest = [x for x in operands if x is not choice]
            if choice.token == Token.OR and any(map(is_rule, choice.operands)) and any(map(_is_goal, rest)):
                return ltl.any_of(as_until(ltl.all_of([option, *rest])) for option in choice.operands)
        rules = list(filter(is_rule, operands))
        goals = [x for x in operands if x not in rules]
        waiting = sum(goal.is_temporal for goal in goals)
        if waiting == 1:
            goals = [as_until(goal) for goal in goals]
        if not (rules and waiting):
            return ltl.all_of(goals + rules)
        return keeping(ltl.all_of(rule.operands[0] for rule in rules), ltl.all_of(goals))
    if f.token == Token.OR:
        return ltl.any_of(map(as_until, operands))
    if f.token == Token.UNTIL and not (meanwhile := _while_it_lasts(operands[0])).is_temporal:
        operands[0] = meanwhile
    if f.token in (Token.NEXT, Token.EVENTUALLY, Token.UNTIL):
        return ltl.rebuild(f.token, [*operands[:-1], as_until(operands[-1])])
    return f


def is_rule(f: Formula) -> bool:
    return f.token == Token.ALWAYS and not f.operands[0].is_temporal


def _is_goal(f: Formula) -> bool:
    return f.is_temporal and Token.ALWAYS not in f.code


def _while_it_lasts(f: Formula) -> Formula:
    """The left side of "always p until q", without its G."""
    if f.token == Token.AND:
        return ltl.all_of(map(_while_it_lasts, f.operands))
    return f.operands[0] if f.token == Token.ALWAYS else f


def keeping(rule: Formula, f: Formula) -> Formula:
    """`f`, with `rule` holding on every step that it takes."""
    if not f.is_temporal or f.token == Token.ALWAYS:
        return ltl.all_of([rule, f])
    operands = [keeping(rule, operand) for operand in f.operands]
    if f.token == Token.EVENTUALLY:
        return ltl.until(rule, operands[0])
    if f.token == Token.NEXT:
        return ltl.all_of([rule, ltl.next_(operands[0])])
    return ltl.rebuild(f.token, operands)
