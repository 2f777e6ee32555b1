"""Parsing, progression and automata, against Spot's verdicts and a direct reading of the semantics."""

import gc
import itertools
import json
import random
import re
import subprocess
import sys

import pytest
from helpers import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st
from semantics import holds, text_of

import okulo
from okulo import UsageError
from okulo.ltl import check
from okulo.methods.ltl import formula
from okulo.methods.ltl.automaton import automaton_of, is_plain, is_surely_small, tells_apart
from okulo.methods.ltl.formula import FALSE, LETTERS, NOTHING, TRUE, decode, progress, show
from okulo.methods.ltl.samplers import parse_sampler
from okulo.methods.ltl.spelling import Alphabet
from okulo.methods.ltl.syntax import MAX_DEPTH, MAX_LENGTH, check_names, names_in, parse
from okulo.methods.ltl.task import as_meant, read_task, task_of

NAMES = ("gem", "door", "key")


def trees(unary="!XFG"):
    def grow(inner):
        return st.tuples(st.sampled_from(unary), inner) | st.tuples(st.sampled_from("&|U"), inner, inner)

    return st.recursive(st.sampled_from("abc"), grow, max_leaves=5)


traces = st.lists(st.sampled_from("abc_"), min_size=1, max_size=6)


def tree_of(f):
    if not f.operands:
        return {TRUE: ("|", "a", ("!", "a")), FALSE: ("&", "a", ("!", "a"))}.get(f) or show(f)
    operator = "???!XFGU&|"[f.token]
    *first, tree = map(tree_of, f.operands)
    for operand in reversed(first):
        tree = (operator, operand, tree)
    return tree if first else (operator, tree)


def symbol(letter):
    return NOTHING if letter == "_" else 1 << LETTERS.index(letter)


def test_verdicts_are_spots():
    cases = list(map(json.loads, (ROOT / "tests/data/ltl-verdicts.jsonl").read_text().splitlines()))
    found = [check(case["formula"], case["trace"]) for case in cases]
    assert len(cases) == 300
    assert [(x.verdict, x.step) for x in found] == [(case["verdict"], case["step"]) for case in cases]


@settings(max_examples=400)
@given(trees(), traces, traces)
def test_progression_keeps_the_meaning(tree, prefix, cycle):
    """A formula holds on a trace exactly if what remains of it holds on the rest."""
    remaining = parse(text_of(tree), LETTERS)
    for letter in prefix:
        remaining = progress(remaining, symbol(letter))
    assert holds(tree_of(remaining), cycle, 0) == holds(tree, prefix + cycle, len(prefix))


@settings(max_examples=300)
@given(trees("XF"), traces, traces)
def test_the_automaton_agrees_with_progression_and_the_semantics(tree, prefix, cycle):
    automaton = automaton_of(remaining := parse(text_of(tree), LETTERS))
    moves, state = automaton.moves_over(3), 0
    for letter in prefix:
        remaining, state = progress(remaining, symbol(letter)), moves[state, "abc_".index(letter)]
    assert automaton.states[state] is remaining
    is_true = holds(tree, prefix + cycle, len(prefix))
    assert automaton.verdicts[state] != (-1 if is_true else 1)
    # Whatever satisfies such a formula does so after finitely many steps.
    for letter in cycle * 20:
        state = moves[state, "abc_".index(letter)]
    assert (automaton.states[state] is TRUE) == is_true


@given(trees())
def test_printing_and_coding_lead_back_to_the_same_object(tree):
    f = parse(text_of(tree), LETTERS)
    assert parse(show(f), LETTERS) is parse(show(f, NAMES), NAMES) is decode(f.code) is f


@settings(max_examples=300)
@given(st.text("abFGXUu!&|()<>-[] _1\n\\/é\0", max_size=12) | st.text(max_size=8))
def test_any_text_is_a_formula_or_a_usage_error(text):
    try:
        f = parse(text, NAMES)
    except UsageError as error:
        f = str(error)
    assert isinstance(f, formula.Formula) or "at column" in f


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("F(gem && F door)", "F(a & F b)"),
        ("eventually (Gem AND eventually DOOR)", "F(a & F b)"),
        ("◇(gem ∧ ◇door)", "F(a & F b)"),
        ("<>(a /\\ <>b)", "F(a & F b)"),
        ("f(a & f b)", "F(a & F b)"),
        ("F(A&Fb)", "F(a & F b)"),
        ("\ufeffF\t(a &\nF\xa0b)", "F(a & F b)"),
        ("~a until b", "!a U b"),
        ("not a u b", "!a U b"),
        ("¬aUb", "!a U b"),
        ("a -> X b", "!a | X b"),
        ("a => next b", "!a | X b"),
        ("a || b or c", "a | b | c"),
        ("a <-> X b", "(a & X b) | (!a & X !b)"),
        ("[] a & always b", "G a & G b"),
        ("GF a", "G F a"),
        ("X[!] a & X[!]b", "X a & X b"),
        ("GX[!]Fa", "G X F a"),
        ("WX a | WX(b) | WXc", "X a | X b | X c"),
        ("aWXb", "G a | (a U X b)"),
        ("a xor X b", "(!a & X b) | (a & X !b)"),
        ("a ^ b -> c", "c | ((a | !b) & (b | !a))"),
        ('F"Gem" & !"door"U"key"', "F a & (!b U c)"),
        ("X c U a", "X c U a"),
        ("a U b U c", "a U (b U c)"),
        ("a | b & X c", "a | (b & X c)"),
        ("X a & b U c", "X a & (b U c)"),
        ("!(a | F b)", "!a & G !b"),
        ("true U a & 1", "F a"),
        ("F b & F a & F b", "F a & F b"),
        ("F a & F(b & F a)", "F(b & F a)"),
        ("F a | F(b & F a)", "F a"),
        ("f u u f w & (x u m)", "(x U m) & (F u U F w)"),
        ("F g & F f & F(x & F u)", "F f & F g & F(x & F u)"),
    ],
)
def test_spellings_and_simplification(text, meaning):
    assert show(parse(text, NAMES + LETTERS[3:])) == meaning


def test_a_name_may_start_like_an_operator():
    result = check("F(Flag & F(Gem & X Up)) & F(keyUp | Goal)", "flag,Gem,_,keyup,GOAL")
    assert result.formula == "F(goal | keyup) & F(flag & F(gem & X up))"
    assert show(parse("!keyUpUGoal & FFlag", ("Flag", "Goal", "keyUp"))) == "F a & (!c U b)"


def test_a_known_name_is_never_split():
    assert show(parse("F Fe & X Go", ("Go", "Fe", "c", "d", "e"))) == "X a & F b"
    assert check("F Go", "go").verdict == "satisfied"
    with pytest.warns(okulo.OkuloWarning, match="write F gem"):
        check("fgem", "gem")


@pytest.mark.parametrize(
    ("text", "trace", "meaning", "verdict"),
    [
        ("XFp1", "_ p1", "X F p1", "satisfied"),
        ("!p0Up1", "p0", "!p0 U p1", "violated"),
        ("aWb", "b", "G a | (a U b)", "satisfied"),
        ("aWb", "a c", "G a | (a U b)", "violated"),
        ("Fgem", "gem", "F gem", "satisfied"),
        ("!lavaUgem", "lava gem", "!lava U gem", "violated"),
        ("gem & XFgem", "_", "gem & X F gem", "violated"),
        ("(a)UXb", "a _ b", "a U X b", "satisfied"),
        ("Fp_1&XXtrue", "p_1", "F p_1", "satisfied"),
        ("F Fa", "fa a", "F fa", "satisfied"),
    ],
)
def test_joined_operators_are_read_as_meant(text, trace, meaning, verdict):
    result = check(text, trace)
    assert (result.formula, result.verdict) == (meaning, verdict)


@pytest.mark.parametrize(
    ("text", "trace", "remedy"),
    [
        ("Fgem", "door", "write fgem; for an operator, F gem"),
        ("F Goal", "", "write goal; for an operator, G oal"),
        ("!lavaUgem", "lava", "write lavaugem; for an operator, lava U gem"),
        ("F keyUp", "key", "write keyup; for an operator, key U p"),
        ("XP1", "_", "for an operator, X P1"),
        ("FGem", "gem em", "Write F G em or F Gem|Write F Gem or F G em"),
    ],
)
def test_a_word_with_two_readings_is_refused(text, trace, remedy):
    with pytest.raises(UsageError, match=f"can be read in two ways.*({remedy})"):
        check(text, trace)


def joined_text(rng, names, depth=3):
    """With a space around each letter that is an operator."""
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(names)
    one, other = (joined_text(rng, names, depth - 1) for _ in range(2))
    return rng.choice([f"{rng.choice('FGX!')} {one}", f"{one} {rng.choice('UUWRVM&|')} {other}", f"({one})"])


@pytest.mark.parametrize(
    "names",
    [("a", "b", "u", "f"), ("p0", "p1", "x12"), NAMES, ("Flag", "Goal", "keyUp", "lag", "key", "p", "Red")],
    ids=str,
)
def test_spaces_never_change_a_meaning(names):
    """Without them a formula is the same or refused, in an env and on a trace that names only some."""

    def meaning(text, known):
        try:
            return (
                show(parse(text, found := names_in(text, known)), found)
                if known is not None
                else parse(text, names)
            )
        except UsageError:
            return None

    rng, read = random.Random(0), 0
    for _ in range(500):
        text, some = joined_text(rng, names), {x.lower() for x in names if rng.random() < 0.7}
        tight = text.replace(" ", "")
        if "Flag" in names:  # a name that is known comes first
            if re.search("F lag|key U p", text):
                continue
            some |= {"flag", "goal", "keyup"}
        else:
            assert parse(tight, names) is parse(text, names)
        for known in (None, some):
            if (found := meaning(tight, known)) is not None:
                assert found == meaning(text, known and known | {x.lower() for x in names}), text
                read += 1
    assert read > 600


@given(st.sampled_from("WRVM"), trees(), trees(), traces, traces)
def test_weak_until_and_release_have_their_meaning(operator, f, g, prefix, cycle):
    release = ("!", ("U", ("!", f), ("!", g)))
    meant = {"W": ("!", ("U", ("!", g), ("&", ("!", f), ("!", g)))), "M": ("&", release, ("F", f))}
    found = tree_of(parse(f"({text_of(f)}){operator}({text_of(g)})", LETTERS))
    word = prefix + cycle
    assert holds(found, word, len(prefix)) == holds(meant.get(operator, release), word, len(prefix))


def test_a_plain_formula_needs_no_automaton():
    rng, plain = random.Random(0), 0

    def chain(rule, depth):
        goal = rng.choice([*"abcabc", "(a | b)", "(b | c)", "(a | d)", "!a", "(a & b)"])
        own = rule if rng.random() < 0.95 else "!a"
        return f"({own} U ({goal} & {chain(rule, depth - 1)}))" if depth else "true"

    for _ in range(1500):
        rule = rng.choice(["true", "true", "!d", "(!d & !e)", "d"])
        f = parse(" & ".join(chain(rule, rng.randint(1, 4)) for _ in range(rng.randint(1, 3))), LETTERS)
        if is_plain(f):
            automaton, plain = automaton_of(f), plain + 1
            assert (automaton.can_succeed[0], task_of(automaton).decided) == (True, {})
            assert max(len(state.code) for state in automaton.states) == len(f.code)
    assert plain > 300


def test_a_way_that_cannot_pay_gets_a_warning():
    with pytest.warns(okulo.OkuloWarning, match="No episode can finish G !gem"):
        read_task("F gem -> F door", Alphabet(NAMES))


def test_a_name_comes_before_a_letter():
    assert show(parse("b U a", ("b", "a"))) == "a U b"


@pytest.mark.parametrize(
    ("text", "column", "words"),
    [
        ("F(a & ", 6, "found the end"),
        ("F(a & F b", 10, r"or \)"),
        ("F a b", 5, "Expected an operator"),
        ("F(a $ b)", 5, r"found '\$'"),
        ("F a)", 4, "found '\\)'"),
        ("a & and b", 9, "Syntax error"),
        ("", 1, "Expected a proposition"),
        ("F(gem & F dor)", 11, r"Did you mean door\? The propositions are: gem \(a\), door \(b\), key \(c\)"),
        ("F d", 3, "Unknown proposition 'd'"),
    ],
)
def test_an_error_points_at_its_column(text, column, words):
    with pytest.raises(UsageError, match=words) as caught:
        parse(text, NAMES)
    first, shown, caret = str(caught.value).split("\n")
    assert (f"column {column}." in first, shown, caret) == (True, f"  {text}", " " * (column + 1) + "^")


@pytest.mark.parametrize(
    ("trace", "verdict", "step"),
    [
        ("b,c", "pending", None),
        ("b,c,a", "violated", 3),
        ("b,a,c", "violated", 3),
        ("b c b d", "satisfied", 4),
    ],
)
def test_an_until_chain_is_no_counter(trace, verdict, step):
    result = check("!a U (b & (!c U d))", trace)
    assert (result.verdict, result.step) == (verdict, step)


def test_check_shows_each_step_and_the_automaton():
    result = okulo.ltl.check("F(a & F b)", ["A", None, "other", "b", "a"])
    assert (result.verdict, result.step, result.remaining) == ("satisfied", 4, ("F b", "F b", "F b", "true"))
    assert result.automaton == {
        "F(a & F b)": {"a": "F b", "b": "F(a & F b)", "_": "F(a & F b)"},
        "F b": {"a": "F b", "b": "true", "_": "F b"},
    }


def test_verdicts_do_not_wait_for_progression():
    assert check("(a & X F(b & !b)) | (b & X b)", "a,_,_").step == 1
    assert check("a & X X(b | !b)", "a,_,_").step == 1


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("F b & G !a", "!a U b"),
        ("F b & !F a", "!a U b"),
        ("G !a & F(b & F c) & F d", "(!a U d) & (!a U (b & (!a U c)))"),
        ("F c & G !a & G !b", "(!a & !b) U c"),
        ("F(a & F b & G !c)", "F(a & (!c U b))"),
        ("(F b & G !a) | F c", "F c | (!a U b)"),
        ("always not a until b", "!a U b"),
        ("(G !a & G !c) U b", "(!a & !c) U b"),
        ("(!c U b) & G !a", "(!a & !c) U b"),
    ],
)
def test_always_beside_a_goal_means_until(text, meaning):
    assert show(read_task(text, Alphabet(LETTERS)).formula) == meaning


@given(trees("XF"), traces)
def test_the_until_form_succeeds_when_the_goal_does_with_nothing_forbidden(tree, trace):
    goal = parse(f"F({text_of(tree)})", LETTERS)
    both = as_meant(formula.all_of([goal, parse("G !d", LETTERS)]), overlap=False)
    spoiled = progress(both, symbol("d"))
    for letter in trace:
        goal, both = progress(goal, symbol(letter)), progress(both, symbol(letter))
    assert (both is TRUE, spoiled) == (goal is TRUE, FALSE)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("F(gem & door)", r"only one proposition holds at a time. .* F\(gem & F door\)"),
        ("F gem & G !gem", "contradict"),
        ("(!gem U door) & (!door U gem)", "contradict"),
        ("false", "contradict"),
        ("G F gem & F G !gem", "contradict"),
        ("G gem & G F door", "contradict one another, with one proposition a step"),
    ],
)
def test_a_task_that_can_never_succeed_is_refused(text, reason):
    with pytest.raises(UsageError, match=f"can never succeed: .*{reason}"):
        read_task(text, Alphabet(NAMES))


@pytest.mark.parametrize("text", ["F(a & G !b)", "G F a | G F b", "G(a -> F G b)"])
def test_an_endless_formula_of_another_kind_can_be_checked_but_is_no_task(text):
    with pytest.warns(okulo.OkuloWarning, match="cannot serve as a task"):
        assert check(text, "_,b,a").verdict == "pending"
    with pytest.raises(UsageError, match="never ends, and is of no kind that can be rewarded"):
        read_task(text, Alphabet(NAMES))


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("a | " * MAX_LENGTH + "a", "characters"),
        ("X " * (MAX_DEPTH + 1) + "a", "nests"),
        ("!" * 4000 + "a", "nests"),
        (" & ".join(f"F {letter}" for letter in LETTERS[:16]), "2,000 states"),
        (" & ".join(f"F p{index}" for index in range(27)), "27 propositions"),
        ("".join(f"(X {a} <-> " for a in LETTERS[:20]) + "a" + ")" * 20, "1,024"),
        ("F(a & " + "X " * 30 + "b)", "2,000 states"),
    ],
    ids=range(7),
)
def test_limits(text, limit):
    with pytest.raises(UsageError, match=limit):
        check(text)


def test_what_is_within_the_limits_works():
    assert check("(" * 2000 + "X " * MAX_DEPTH + "a" + ")" * 2000, ["a"] * 70).step == MAX_DEPTH + 1


@pytest.mark.parametrize("trace", [["a", 3], ["a|b"], ["a b"], [["a", 3]], [[["a"]]], {"a"}, 5])
def test_a_bad_trace_is_refused(trace):
    with pytest.raises(UsageError, match="trace"):
        check("F a", trace)


@pytest.mark.parametrize("names", [["a,b"], [" a"], ["_"], ['"'], ["a\n"], [f"p{n}" for n in range(27)]])
def test_propositions_must_be_nameable(names):
    with pytest.raises(UsageError, match="proposition"):
        check_names(names)


def test_a_tree_does_not_depend_on_the_order_of_writing():
    parts = ["F(b & F a)", "F c", "(!d U e)", "F(a & F d)"]
    assert len({parse(" & ".join(order), LETTERS).code for order in itertools.permutations(parts)}) == 1


def test_tables_hold_only_what_is_in_use_or_remembered():
    def forget():
        for table in tables:
            table.cache_clear()
        gc.collect()
        return len(formula._interned)

    tables = [x for x in vars(formula).values() if hasattr(x, "cache_info")]
    assert all(table.cache_info().maxsize for table in tables)
    before, rng, draw = forget(), random.Random(0), parse_sampler("Eventually_5_9_3_4", 12)
    for _ in range(100):
        progress(draw(rng), 1)
    assert len(formula._interned) > before + 1000
    assert forget() == before


def test_shortcuts_and_sizes():
    both, ordered = parse("F a & F b", LETTERS), parse("F(a & F b)", LETTERS)
    assert [tells_apart(tasks, 1, 2) for tasks in ([both], [both, ordered])] == [False, True]
    assert [tells_apart([both], symbol, 8) for symbol in (2, 4)] == [True, False]
    assert is_surely_small(both)
    assert not is_surely_small(parse(" & ".join(f"F {x}" for x in LETTERS[:11]), LETTERS))


def test_the_command_shows_the_automaton_and_the_steps(cli):
    status, out, _ = cli("ltl", "F gem & G !lava", "--trace", "_,gem")
    assert status == 0
    assert out.split("\n") == [
        "Formula: !lava U gem",
        "",
        "state  gem  lava  _  remaining",
        "0      yes  no    0  !lava U gem",
        "",
        "step  symbol  state  remaining",
        "1     _       0      !lava U gem",
        "2     gem     yes    true",
        "",
        "Verdict: satisfied at step 2",
        "",
    ]
    assert json.loads(cli("ltl", "F a", "--trace", "_", "a", "--json")[1])["step"] == 2
    assert [cli("ltl", text)[0] for text in ("F(a & !a)", "F(", "true")] == [2, 2, 0]


def test_formulas_need_no_torch():
    script = "import sys; from okulo.cli import main; main(['ltl', 'F a']); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0
