"""Held-out tasks: one split for all sets, what evaluation makes of it, and the tasks that were never met."""

import itertools
import statistics
import tarfile
import zlib
from pathlib import Path

import pytest
from helpers import make_trainer, metrics, train
from saved_runs import archive

import okulo
from okulo import UsageError
from okulo.core import seeding
from okulo.methods.ltl.evaluator import LTLEvaluator
from okulo.methods.ltl.formula import LETTERS, show
from okulo.methods.ltl.held_out import Selection, TrainingTasks, held_out_from
from okulo.methods.ltl.met import MetFormulas
from okulo.methods.ltl.networks.task_encoders import FormulaReader
from okulo.methods.ltl.reward import LTLRewardWrapper
from okulo.methods.ltl.spelling import Alphabet
from okulo.methods.ltl.split import is_held_out
from okulo.methods.ltl.task import read_task
from okulo.methods.ltl.task_observation import codes_in
from okulo.methods.ltl.task_sets import named, source_of

GRID, BOOTCAMP, FIVE = "okulo/GridWorld-v1", "okulo/Bootcamp-5-v0", Alphabet(LETTERS[:5])
PAIRS = ["F(c & F e)"]  # those held out among five letters


def drawn(source, count=1000):
    return [source(number).formula for number in range(count)]


def listed(name, split="shared", letters=5):
    return {task.formula for task in named(name, letters, split).tasks}


def test_what_one_set_holds_out_no_set_or_sampler_trains_on():
    tests = listed("e22test") | listed("e33test") | listed("Sequence_1_3_test", letters=6)
    trained = listed("e22") | listed("e33") | listed("e22dup") | listed("e31", letters=7)
    trained |= set(drawn(source_of(["e22online", "Sequence_1_3", "Eventually_1_2_1_2"], FIVE, 0), 3000))
    assert (len(tests) > 500, tests & trained) == (True, set())


def test_the_split_is_fixed_and_keeps_the_shortest_tasks_for_training():
    pairs = [f"F({a} & F {b})" for a, b in itertools.permutations("abcde", 2)]
    assert [x for x in pairs if is_held_out(read_task(x, Alphabet(LETTERS)).formula)] == PAIRS
    forms = ("F {}", "F({} | {})", "!{} U {}")
    short = [form.format(*pair) for form in forms for pair in itertools.permutations(LETTERS, 2)]
    assert not any(is_held_out(read_task(text, Alphabet(LETTERS)).formula) for text in short)
    assert statistics.fmean(map(is_held_out, listed("e33", "per-set"))) == pytest.approx(1 / 11, abs=0.01)


def test_a_family_that_is_all_held_out_is_refused(monkeypatch):
    monkeypatch.setattr("okulo.methods.ltl.task_sets.is_held_out", lambda formula: True)
    with pytest.raises(UsageError, match="all are held out"):
        train("ltl", BOOTCAMP, tasks="Sequence_2_2")


def test_a_written_training_task_is_dropped_from_test_draws():
    written, *others = sorted(listed("ga211test"), key=show)
    training = TrainingTasks(["ga211", show(written)], FIVE, "shared")
    for selection in (held_out_from(training, []), Selection(("ga211duptest",), training)):
        assert (set(drawn(selection.source(0))), selection.is_held_out) == (set(others), True)


@pytest.mark.parametrize(
    ("trained", "asked", "expected"),
    [
        ("e22", "e22", False),
        ("e22", "e33test", True),
        ("e22", "ga211", True),
        ("e22", "e22test,F a", False),
        ("e22", "X a", True),
        ("e22test", "e22test", False),
        ("e22online", "e22", False),
        ("e22online", "F(a & F b)", False),
        ("e22", "Sequence_1_2", False),
        ("Sequence_1_2", "Sequence_1_2_test", True),
        ("Sequence_1_2", "F(a & F(b & F(c & F(d & F a))))", True),
        ("F a,F b", "eventually b", False),
    ],
)
def test_tasks_are_held_out_only_if_none_can_be_a_training_task(trained, asked, expected):
    training = TrainingTasks(trained.split(","), FIVE, "shared")
    assert Selection(tuple(asked.split(",")), training).is_held_out is expected


@pytest.mark.parametrize(
    ("name", "checksum"),
    [
        ("e22", 3911239833),
        ("e22dup", 349600691),
        ("e22test", 246472870),
        ("e22online", 4205694673),
        ("Sequence_1_3", 3387966952),
    ],
)
def test_the_per_set_split_draws_what_version_0_1_0_drew(name, checksum):
    assert zlib.crc32(b"".join(f.code for f in drawn(source_of([name], FIVE, 0, "per-set"), 200))) == checksum


def test_the_per_set_split_drops_test_draws_only_where_another_set_trained_on_them():
    alone, both = (TrainingTasks(x, FIVE, "per-set") for x in (["e22"], ["e22", "e33"]))
    assert drawn(held_out_from(alone, []).source(0)) == drawn(source_of(["e22test"], FIVE, 0, "per-set"))
    trained = listed("e22", "per-set") | listed("e33", "per-set")
    assert listed("e22test", "per-set") & trained
    assert not set(drawn(held_out_from(both, []).source(0))) & trained


@pytest.fixture
def played(monkeypatch):
    """The tasks of every episode that a referee has begun."""
    tasks, step = set(), LTLRewardWrapper.step

    def watched(self, actions):
        tasks.update(task.formula for task in self.tasks)
        return step(self, actions)

    monkeypatch.setattr(LTLRewardWrapper, "step", watched)
    return tasks


@pytest.mark.filterwarnings("ignore:.*cut")
def test_a_run_of_format_1_keeps_its_split_and_lends_no_record(played):
    with tarfile.open(archive(1)) as packed:
        packed.extractall("old", [x for x in packed if x.name.startswith("./ltl/")], filter="data")
    result = okulo.evaluate("old/ltl", 30)
    assert (played, result.about["held_out"]) == (listed("ga211test", "per-set"), True)
    played.clear()
    okulo.resume("old/ltl", steps=1024, progress=False)
    assert played <= listed("ga211", "per-set")
    assert played & listed("ga211test")
    borrower = train("ltl", GRID, task_encoder_from="old/ltl", graph_width=4)
    for measures in (result.measures, okulo.evaluate(borrower, 10).measures):
        assert not any(name.startswith("never_met") for name in measures)


@pytest.mark.parametrize(
    ("settings", "label", "expected"),
    [
        ({"tasks": "Sequence_1_2,F a,ga111"}, "Sequence_1_2_test", set(PAIRS)),
        ({"tasks": "F a,F b", "evaluators": "F a,held_out.txt"}, "F c, F d", {"F c", "F d"}),
        ({"tasks": "F a,F b", "evaluators": "Sequence_1_1"}, "Sequence_1_1", {"F c", "F d", "F e"}),
        ({"tasks": "F a,F b", "evaluators": "F a"}, "F a, F b (training tasks)", {"F a", "F b"}),
    ],
)
def test_evaluation_uses_held_out_tasks_or_says_that_it_does_not(played, settings, label, expected):
    Path("held_out.txt").write_text("F c\neventually b\nF d")
    run = train("ltl", BOOTCAMP, **settings)
    played.clear()
    about, has_any = okulo.evaluate(run, 30).about, "training" not in label
    assert (about["tasks"], about["held_out"], set(map(show, played))) == (label, has_any, expected)
    assert ("eval/held_out/discounted_return" in metrics(run)[-1]) == has_any


def test_the_held_out_evaluation_comes_last_and_has_its_name_to_itself():
    Path("held_out.txt").write_text("F a")
    trainer = make_trainer("ltl", BOOTCAMP, evaluators="ga211,held_out.txt")
    eval_specs = LTLEvaluator(trainer.settings, trainer.policy).periodic()
    assert [(x.name, x.about["tasks"], x.about["held_out"]) for x in eval_specs] == [
        ("ga211", "ga211", False),
        ("held_out-2", "F a", True),
        ("held_out", "ga211test", True),
    ]
    assert [x.temperature for x in eval_specs] == [0, 0, None]  # only an evaluator overrides the run's


def test_the_filter_forgets_nothing_and_seldom_errs():
    met, codes = MetFormulas(), [b"%d" % number for number in range(105_000)]
    met.add(codes[:100_000])
    assert all(code in met for code in codes[:100_000:20])
    assert sum(code in met for code in codes[100_000:]) <= 2


@pytest.mark.filterwarnings("ignore:The grounder learned nothing")
def test_the_record_holds_all_that_the_task_encoder_read(monkeypatch):
    read, forward = set(), FormulaReader.forward

    def watched(self, tokens):
        read.update(codes_in(tokens.numpy()))
        return forward(self, tokens)

    monkeypatch.setattr(FormulaReader, "forward", watched)
    trainer = make_trainer("ltl", GRID, tasks="e33", grounder_empty_bias=-3)
    while trainer.steps < 512:
        trainer.train_step()
        assert all(code in trainer.policy.met for code in read)
    tests = {f.code for f in listed("e33test")}
    assert {code for code in tests if code in trainer.policy.met} == tests & read != set()


def test_tasks_that_were_never_met_are_scored_apart():
    """`F b` was a remainder, and `d | !d` is done in one step whatever the policy."""
    run = train("ltl", BOOTCAMP, tasks="X F b,!a U (d | e)", out="donor")
    borrower = train("ltl", BOOTCAMP, tasks="X F c,!a U (d | e)", task_encoder_from=run)
    for one in (run, borrower):
        both = okulo.evaluate(one, 40, tasks=["F b", "d | !d"], temperature=1).measures
        found = [both[f"never_met/{name}"] for name in ("share", "success_rate", "discounted_return")]
        assert (found, both["discounted_return"] < 0.95) == ([0.5, 1, 1], True)
    shares = [okulo.evaluate(one, 5, task="F c").measures["never_met/share"] for one in (run, borrower)]
    assert shares == [1, 0]


@pytest.mark.usefixtures("forking")
def test_the_record_is_of_all_workers():
    settings = {"tasks": "e33online", "steps": 128, "eval_every": 0, "seed": 0}
    met = okulo.load(train("ltl", GRID, workers=2, grounder="oracle", **settings)).met
    for rank in range(2):
        source = source_of(["e33online"], FIVE, seeding.derive(0, "tasks", rank))
        assert all(f.code in met for f in drawn(source, 4))
