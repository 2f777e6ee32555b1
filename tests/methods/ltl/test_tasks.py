"""Samplers, named sets and files of tasks."""

import random
import re
import statistics
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from okulo import OkuloWarning, UsageError
from okulo.config import config_file
from okulo.config.planning import plan
from okulo.methods.ltl import task_sets
from okulo.methods.ltl.automaton import automaton_of
from okulo.methods.ltl.formula import LETTERS, Token, show
from okulo.methods.ltl.requests import MAX_FORMULAS
from okulo.methods.ltl.samplers import parse_sampler
from okulo.methods.ltl.spelling import Alphabet
from okulo.methods.ltl.split import stored
from okulo.methods.ltl.task import task_of
from okulo.methods.ltl.task_sets import source_of

GRID, FIVE = "okulo/GridWorld-v1", Alphabet(LETTERS[:5])
LINES = ["F(gem & F door)", "!lava U key", "F apple & G !lava", "F door"]


def draws(name, letters=5, count=300):
    rng, sampler = random.Random(0), parse_sampler(name, letters)
    return [sampler(rng) for _ in range(count)]


def chains(f):
    return f.operands if f.token == Token.AND else [f]


def goals(chain):
    return [set(re.findall("[a-z]", part)) for part in show(chain).split("F")[1:]]


def tasks_of(tasks, method="ltl", **settings):
    return plan(method, GRID, {"tasks": tasks} | settings).config.agent.tasks


def test_eventually_chains():
    steps = [goals(f) for f in draws("Eventually_2_5_1_1", count=1000)]
    assert {len(chain) for chain in steps} == {2, 3, 4, 5}
    assert not any(one & other for chain in steps for one, other in zip(chain, chain[1:], strict=False))  # noqa: RUF007
    assert statistics.fmean(len(x) == 2 for chain in steps for x in chain) == pytest.approx(0.25, abs=0.03)
    assert {len(chains(f)) for f in draws("Until_1_1_2_4", 12)} == {2, 3, 4}
    assert {tuple(map(len, goals(f))) for f in draws("Sequence_1_2")} == {(1,), (1, 1)}


def test_until_chains_use_each_letter_once():
    for f in draws("Until_1_3_1_2", 12):
        letters = re.findall("[a-z]", show(f))
        assert len(letters) == len(set(letters)) == 2 * show(f).count("U") == 2 * show(f).count("!")
    assert all(re.fullmatch(r"!\w U \(\w & \(!\w U \w\)\)", show(f)) for f in draws("Default"))


def test_global_avoidance_avoids_the_same_letters_throughout():
    counts = set()
    for f in draws("GlobalAvoidance_1_3_1_2_1_2"):
        avoided = set(re.findall(r"!(\w)", text := show(f)))
        assert text.count("!") == len(avoided) * text.count("U")
        assert not avoided & set(re.findall(r"(?<!!)([a-z])", text))
        counts.add(len(avoided))
    assert counts == {1, 2}


def test_or_joins_two_draws():
    f = draws("Sequence_2_2_OR_Until_1_1_1_1", 12)[0]
    assert (f.token, {part.token for part in f.operands}) == (Token.OR, {Token.EVENTUALLY, Token.UNTIL})


@pytest.mark.parametrize(
    "name", ["Eventually_1_5_1_3", "Until_1_3_1_2", "GlobalAvoidance_1_3_1_2_1_2", "Sequence_1_3_OR_Default"]
)
def test_progression_is_never_late_for_a_sampler_and_stays_within_its_bound(name):
    for f in draws(name, 12, 40):
        automaton = automaton_of(f)
        assert automaton.can_succeed[0]
        assert not task_of(automaton).decided
        assert max(len(state.code) for state in automaton.states) <= parse_sampler(name, 12).largest


def test_the_stored_lists():
    distinct, dup, test = ([x.formula for x in tasks] for tasks in stored("Eventually_1_5_1_4", 5, "shared"))
    assert [len(x) for x in (distinct, dup, test)] == [10_000, 10_000, 1000]
    assert len(set(distinct)) == 10_000 > len(set(dup))
    assert not set(test) & {*distinct, *dup}
    sizes = [statistics.fmean(len(f.code) for f in x) for x in (test, draws("Eventually_1_5_1_4", 5, 2000))]
    assert sizes[0] == pytest.approx(sizes[1], rel=0.1)


@pytest.mark.parametrize("name", ["ga211", "ga211online", "GlobalAvoidance_1_2_1_1_1_1_"])
def test_a_small_family_has_a_test_set_too(name):
    sources = (source_of([x], FIVE, 0) for x in (name.rstrip("_"), f"{name}test"))
    train, test = ({source(n).formula for n in range(2000)} for source in sources)
    assert (len(train), len(test), len(train | test)) == (71, 9, 80)


def test_a_list_is_cycled_and_reshuffled():
    tasks = [task.formula for task in stored("GlobalAvoidance_1_2_1_1_1_1", 5, "shared").distinct]

    def laps(name):
        source = source_of([name], FIVE, seed=1)
        return [[source(len(tasks) * lap + n).formula for n in range(len(tasks))] for lap in range(2)]

    one, two = laps("ga211")
    assert (one != two, set(one)) == (True, set(two))
    assert laps("Dataset_ga211_no-shuffle") == [tasks] * 2


def test_sources_take_turns():
    source = source_of(["Sequence_2_2", "Default", "X a", "X b"], FIVE, 0)
    assert [show(source(number).formula)[0] for number in range(6)] == [*"F!XF!X"]
    assert {show(source(number).formula) for number in (2, 5)} == {"X a", "X b"}
    assert len({source(3 * number).formula for number in range(200)}) == 19


@pytest.mark.parametrize(
    ("name", "sampler", "letters"),
    [
        ("e54", "Eventually_1_5_1_4", 12),
        ("E31dup", "Eventually_1_3_1_1", 12),
        ("Dataset_e54testprop5", "Eventually_1_5_1_4", 5),
        ("e54prop12", "Eventually_1_5_1_4", 12),
        ("a32", "Until_1_3_1_2", 12),
        ("a21prop4", "Until_1_2_1_1", 4),
        ("ga321", "GlobalAvoidance_1_3_1_2_1_1", 12),
        ("e54+depth", "Eventually_1_15_1_4", 12),
        ("e54conjs_test", "Eventually_1_5_1_12", 12),
        ("e54hard", "Eventually_6_6_5_5", 12),
        ("ga321+depthtest", "GlobalAvoidance_1_6_1_2_1_1", 12),
        ("ga321+conjs", "GlobalAvoidance_1_3_1_3_1_1", 12),
        ("ga321hard", "GlobalAvoidance_4_4_3_3_1_1", 12),
    ],
)
def test_what_the_names_mean(name, sampler, letters):
    assert task_sets.named(name, 12).sampler == parse_sampler(sampler, letters)


@pytest.mark.parametrize(
    ("tasks", "words"),
    [
        ("a32", "needs 12 propositions, and there are 5"),
        ("e54prop12", "needs 12 propositions"),
        ("e31hard", "The harder sets are"),
        ("Eventually_1_5", "must have the form Eventually_a_b_c_d"),
        ("Eventually_5_1_1_1", "the least and the most"),
        ("Sequence_0_1", "each from 1"),
        ("Eventually_1_30_1_30", "past the limit"),
        ("Sequence_1_2_OR_Banana_1", "Unknown sampler"),
        ("easy", "is no set of tasks"),
        ("missing.txt", "Cannot read missing.txt"),
        ("F(gem & door)", "can never succeed"),
        ("", "--tasks"),
    ],
)
def test_bad_tasks_are_refused_before_any_work(cli, tasks, words):
    status, _, errors = cli("train", "ltl", GRID, "--tasks", tasks)
    assert (status, words in errors, list(Path().iterdir())) == (2, True, [])


@given(
    st.lists(st.sampled_from([*"_0129+", "Until", "Sequence", "OR", "Default", "e", "ga", "test", "prop"]))
)
def test_any_name_draws_a_task_or_is_refused(pieces):
    name = "".join(pieces)
    try:
        outcome = task_sets.is_name(name) and task_sets.examples([name], FIVE, 1)[0].is_temporal
    except UsageError:
        outcome = None
    assert outcome in (None, task_sets.is_name(name))


@pytest.mark.parametrize(
    "data",
    [
        "\n".join(LINES).encode(),
        ("\ufeff" + "\r\n".join(LINES) + "\r\n\r\n").encode(),
        "\r\n".join(LINES).encode("utf-16"),
        ("# tasks\r\r" + "  # why\r".join(LINES)).encode(),
        "".join(f'\t"{line}",,\n,,\n' for line in LINES).encode(),
    ],
    ids=range(5),
)
def test_a_file_reads_as_people_save_it(data):
    Path("my, tasks").write_bytes(data)
    assert tasks_of("my, tasks") == tasks_of(Path("my, tasks")) == tasks_of(LINES) == tuple(LINES)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("F gem\n\nF(gem &\n", "tasks.txt, line 3: Syntax error at column 8"),
        ("F gem\nF ruby\n", "line 2: Unknown proposition 'ruby'"),
        ("G gem & F !gem", "line 1: The task G gem & F !gem can never succeed"),
        ("# none\n", "holds no formula"),
        ("F gem\n" * (MAX_FORMULAS + 1), "past the limit of 10,000 formulas"),
    ],
    ids=range(5),
)
def test_a_files_error_names_its_line(text, words):
    Path("tasks.txt").write_text(text)
    with pytest.raises(UsageError, match=words):
        tasks_of("tasks.txt")


def test_a_long_file_builds_no_automaton_that_it_can_do_without(monkeypatch):
    def counted(formula, overlap):
        built.append(show(formula))
        return automaton_of(formula)

    built, lines = [], [show(f) for f in draws("Eventually_1_5_1_4", count=1000)]
    monkeypatch.setattr("okulo.methods.ltl.task.automaton_of", counted)
    Path("tasks.txt").write_text("\n".join(["X X X(e & X d)", *lines, "F(a &"]))
    with pytest.raises(UsageError, match="line 1002: Syntax error"):
        tasks_of("tasks.txt")
    assert built == []
    Path("tasks.txt").write_text("\n".join(["X X X(e & X d)", *lines]))
    assert (len(tasks_of("tasks.txt")), built) == (1001, ["X X X(e & X d)"])


def test_a_formula_of_one_word_is_a_task():
    assert tasks_of("aUb,XXa,gem", grounder="oracle") == ("aUb", "XXa", "gem")


def test_the_config_holds_the_formulas_of_a_file():
    Path("tasks.txt").write_text("\n".join(LINES * 2000))
    config = plan("ltl", GRID, {"tasks": "tasks.txt,e54", "evaluators": "F key:5:sampled,e31,e31"}).config
    Path("config.toml").write_text(config_file.as_toml(config))
    Path("tasks.txt").unlink()
    assert (
        config_file.read(Path("config.toml"))
        == plan("ltl", GRID, {}, config_file=Path("config.toml")).config
        == config
    )
    assert config.agent.tasks == (*LINES * 2000, "e54")
    found = [(x.name, x.episodes, x.sampled) for x in config.agent.evaluators]
    assert found == [("F_key-sampled", 5, True), ("e31", 0, False), ("e31-2", 0, False)]


def test_tasks_that_leave_a_shortcut_get_a_warning(recwarn):
    tasks_of("F gem & F door", grounder="oracle")
    tasks_of(LINES)
    assert not recwarn
    with pytest.warns(OkuloWarning, match="tells gem from door"):
        tasks_of("F gem & F door")
