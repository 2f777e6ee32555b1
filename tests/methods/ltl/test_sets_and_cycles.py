"""Several propositions on a step, and tasks without an end, against a direct reading of the semantics."""

import itertools
import json
import re
import shlex
import shutil
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from helpers import ROOT, flat, make_trainer, metrics, train
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from semantics import holds, text_of

import okulo
from okulo import UsageError
from okulo.config.planning import plan
from okulo.envs.worlds.play import WorldEnvs, make_world
from okulo.ltl import check
from okulo.methods.ltl import loops, requests
from okulo.methods.ltl.automaton import automaton_of
from okulo.methods.ltl.formula import FALSE, LETTERS, progress, show
from okulo.methods.ltl.grounding.machine import reward_probabilities
from okulo.methods.ltl.guards import guards_of
from okulo.methods.ltl.networks import reach_avoid
from okulo.methods.ltl.reward import LTLRewardWrapper
from okulo.methods.ltl.spelling import Alphabet, spelled
from okulo.methods.ltl.syntax import parse
from okulo.methods.ltl.tableau import is_satisfiable
from okulo.methods.ltl.task import as_text, from_text, read_task, told_of
from okulo.methods.ltl.task_observation import CYCLE, TASK, tokens_of
from okulo.methods.ltl.task_sets import source_of
from okulo.storage import checkpoints

GRID, BOOTCAMP = "okulo/GridWorld-v1", "okulo/Bootcamp-5-v0"
SETS, SINGLE = Alphabet(LETTERS[:3], overlap=True), Alphabet(LETTERS[:5])
pytestmark = pytest.mark.filterwarnings("ignore:.*is out of date")


def trees(unary="!XFG", binary="&|U", leaves=5):
    def grow(inner):
        return st.tuples(st.sampled_from(unary), inner) | st.tuples(st.sampled_from(binary), inner, inner)

    return st.recursive(st.sampled_from(["a", "b", "c", ("!", "a"), ("!", "b")]), grow, max_leaves=leaves)


traces = st.lists(st.frozensets(st.sampled_from("abc")), min_size=1, max_size=4)
conditions, goals = trees("!", "&|", 2), trees("XF", leaves=3)
weak = st.tuples(conditions, conditions).map(lambda x: ("|", ("U", *x), ("G", x[0])))
rules = st.tuples(st.just("G"), goals | st.tuples(st.sampled_from("&|"), goals, weak))
endless = rules | conditions.map(lambda x: ("F", ("G", x)))


def symbol(step):
    return sum(1 << LETTERS.index(name) for name in step)


@settings(max_examples=500)
@given(trees(), traces, traces)
def test_the_verdict_on_a_lasso_is_the_direct_evaluators(tree, prefix, loop):
    result = check(text_of(tree), prefix, loop)
    is_true = holds(tree, prefix + loop, len(prefix))
    assert result.verdict == ("satisfied" if is_true else "violated")
    if result.step:
        assert result.remaining[-1] == ("true" if is_true else "false")
    if is_true:
        assert is_satisfiable(parse(text_of(tree), LETTERS), overlap=True)


@settings(max_examples=300)
@given(goals, st.lists(st.sampled_from("abc_"), min_size=1, max_size=4), traces)
def test_a_verdict_on_single_propositions_stands_when_sets_follow(tree, prefix, loop):
    assume(is_satisfiable(parse(text_of(tree), LETTERS), overlap=True))
    is_true = holds(tree, prefix + loop, len(prefix))
    assert check(text_of(tree), prefix).verdict != ("violated" if is_true else "satisfied")


@settings(max_examples=300)
@given(rules, rules | weak, traces)
def test_a_step_that_breaks_an_endless_task_breaks_what_the_policy_was_told(one, other, trace):
    assume(is_satisfiable(parse(text := text_of(("&", one, other)), LETTERS), overlap=True))
    assume((task := read_task(text, SETS)).is_endless)
    state = task.start
    for step in map(symbol, trace):
        if (after := task.advance(state, step)) is FALSE:
            if progress(state.remaining, step) is FALSE:
                assert progress(told_of(state, overlap=True), step) is FALSE
            break
        state = after


@settings(max_examples=400)
@given(endless, endless | goals | weak, traces, traces)
def test_cycles_grow_without_bound_exactly_if_the_task_holds(one, other, prefix, loop):
    tree = ("&", one, other)
    is_true = holds(tree, prefix + loop, len(prefix))
    if not is_satisfiable(parse(text_of(tree), LETTERS), overlap=True):
        assert not is_true
        return
    assume((task := read_task(text_of(tree), SETS)).is_endless)
    states = list(itertools.accumulate(map(symbol, prefix + loop * 60), task.advance, initial=task.start))
    assert from_text(as_text(states[-1])) == states[-1]
    assert (
        states[-1] is not FALSE and states[-1].completed > max(4, states[len(states) // 2].completed)
    ) == is_true


@given(trees())
def test_each_step_fits_one_guard_which_stands_for_it(tree):
    guards = guards_of([f := parse(text_of(tree), LETTERS)], overlap=True)
    for step in range(8):
        (guard,) = [x for x in guards if step & x.required == x.required and not step & x.forbidden]
        assert progress(f, step) is progress(f, guard.required)


def test_an_automaton_asks_only_for_the_propositions_that_matter():
    chain = parse("".join(f"F({x} & " for x in LETTERS[:20]) + "u" + ")" * 20, LETTERS)
    assert max(map(len, automaton_of(chain, overlap=True).guards)) == 22
    with pytest.raises(UsageError, match="1,024 kinds of step"):
        check(" & ".join(f"X F {x}" for x in LETTERS[:11]), [{"a", "b"}])


@pytest.mark.parametrize(
    "trace",
    [
        [{"a"}, {"a", "b"}],
        ["a", ("B", "a")],
        "a,a+b",
        "a a & b",
        "{a}; {a, b}",
        ["a", {"a": 1, "b": 1, "c": 0}],
    ],
)
def test_a_step_is_a_letter_or_a_set(trace):
    result = check("F(a & b)", trace)
    assert (result.verdict, result.step, result.trace) == ("satisfied", 2, ("a", "a+b"))
    assert result.automaton == {"F(a & b)": {"a & b": "true", "a & !b": "F(a & b)", "!a": "F(a & b)"}}


def test_a_rule_holds_on_the_step_of_its_goal_too():
    assert check("F b & G !a", ["_", {"a", "b"}]).verdict == "violated"
    assert check("!a U b", ["_", {"a", "b"}]).verdict == "satisfied"


def test_a_weak_until_beside_a_goal_lasts_until_that_goal():
    assert check("F a & (!b W c)", "a").verdict == "satisfied"
    assert check("F a & (!b W c)", "b").verdict == "violated"
    assert check("F a & (!b W c)", "c,b,a").step == 3


def test_a_formula_is_shown_with_all_that_it_says_of_one_step():
    assert check("G(key -> door)").formula == "G(door | !key)"
    assert check("F(key & !door)", "key").formula == "F(key & !door)"


@pytest.mark.parametrize(
    ("formula", "words", "steps"),
    [
        ('F "has key"', ["has", "Has key"], ["has", "has key"]),
        ('F "has key"', ['_,"has key"+b'], ["_", "b+has key"]),
        ("F a", ["b", "+", "c", "a"], ["b+c", "a"]),
        ("F a", ["b,", "a", ""], ["b", "a", "_"]),
    ],
)
def test_a_trace_survives_the_shell(cli, formula, words, steps):
    assert json.loads(cli("ltl", formula, "--json", "--trace", *words)[1])["trace"] == steps


def test_a_quoted_name_with_a_slash_is_no_file():
    entry = 'F "on/off"'
    assert requests.asked_for({"tasks": entry}, Alphabet(("on/off",))) == (entry,)


def test_quoted_names():
    result = check('F("has key" & X "until")', ["Has key", "until"])
    assert (result.formula, result.step) == ('F("has key" & X "until")', 2)
    assert check('F "x > 1"', '_,"x > 1"').step == 2


def test_quoted_names_survive_a_file_and_a_spreadsheet():
    Path("t.txt").write_text('"gem" U "door"\n"F ""key""",\n"F gem"\n')
    tasks = plan("ltl", GRID, {"tasks": "t.txt", "grounder": "oracle"}).config.agent.tasks
    assert tasks == ('"gem" U "door"', 'F "key"', "F gem")


def test_the_command_takes_sets_and_loops(cli):
    assert cli("ltl", "F(a & b)", "--trace", "a,a+b")[1].endswith("satisfied at step 2\n")
    assert cli("ltl", "G F a & G F b", "--trace", "a,b,b,_,a,a")[1].endswith("after 6 steps\nCycles: 2\n")
    assert cli("ltl", "G F a", "--trace", "a", "--loop", "_")[1].endswith("violated by its loop\n")
    assert json.loads(cli("ltl", "G !a", "--trace", "_,b,a", "--json")[1])["step"] == 3


@pytest.mark.parametrize(
    ("text", "trace", "told"),
    [
        ("G F a & G F b & G !c", "a", ["(!c U a) & (!c U b)", "!c U b"]),
        ("G !a", "b", ["G !a", "G !a"]),
        ("F G a", "a", ["F a", "F a"]),
        ("G(a -> F b)", "ab", ["!a | F b", "F b", "!a | F b"]),
        ("F c & G F a", "ca", ["F a & F c", "F a", "F a"]),
        ("G F a & G(b -> X c)", "b", ["F a", "c & F a"]),
        ("G(F a & !b)", "c", ["!b U a", "!b U a"]),
        ("G F a & G(!b & (c -> F d))", "c", ["(!b U a) & ((!b & !c) | (!b U d))", "(!b U a) & (!b U d)"]),
        ("G F a & (!c W b)", "b", ["!c U a", "F a"]),
    ],
)
def test_the_policy_is_told_the_goal_of_the_cycle(text, trace, told):
    task = read_task(text, SINGLE)
    states = itertools.accumulate(map(symbol, trace), task.advance, initial=task.start)
    assert [show(told_of(state, overlap=False)) for state in states] == told


@pytest.mark.parametrize(
    ("text", "trace", "rewards", "cycles", "success"),
    [
        ("G F a & G F b & G !c", "abbad", [0, 0.5, 0, 0.5, 0], 2, 1),
        ("G F a & G !c", "adc", [0.5, 0, -1], 1, 0),
        ("F G a", "aabaa", [0.5, 0.5, 0, 0.5, 0.5], 2, 1),
        ("G(a -> F b)", "dadbd", [0.5, 0, 0, 0.5, 0.5], 3, 1),
        ("G F a", "bbbbb", [0] * 5, 0, 0),
    ],
)
def test_cycles_are_paid_and_scored(text, trace, rewards, cycles, success):
    world = WorldEnvs(make_world("bootcamp", letters=5, max_steps=5), 1, 0)
    envs = LTLRewardWrapper(world, source_of([text], SINGLE, 0), 0.9, 0, revealed=True)
    envs.cycle_reward = 0.5
    steps = [envs.step(np.array([LETTERS.index(x)])) for x in trace]
    fails = rewards[-1] < 0
    assert [x.reward[0] for x in steps] == rewards
    assert [x.terminated[0] for x in steps] == [False] * (len(trace) - 1) + [fails]
    (episode,) = steps[-1].episodes
    expected = {"cycles": cycles, "success_rate": success, "failure_rate": fails}
    expected["discounted_return"] = pytest.approx(sum(np.sign(x) * 0.9**t for t, x in enumerate(rewards)))
    assert (episode.score, {name: episode.measures[name] for name in expected}) == (cycles - fails, expected)


def test_a_policy_learns_to_patrol_and_counts_its_cycles():
    given = {"tasks": "Patrol_1_2_1_1", "task_encoder": "reach-avoid", "progress": False, "eval_every": 0}
    run = okulo.train("ltl", BOOTCAMP, steps=20_000, lr=5e-3, gate_planes=8, **given)
    result = okulo.evaluate(run, 4, task="G F a & G F b & G !c")
    assert (result.cycles, result.failure_rate) == (37, 0)
    policy = okulo.load(run)
    policy.instruct("G F d & G F e")
    action = policy.act(0)
    for _ in range(6):
        action = policy.act(0, proposition={LETTERS[action]})
    assert (policy.cycles, policy.verdict) == (3, "pending")


def test_the_cycle_reward_acts():
    def weights(reward):
        trainer = make_trainer("ltl", BOOTCAMP, tasks="G F a & G !b", cycle_reward=reward)
        trainer.train_step()
        return flat(trainer.policy)

    assert not torch.equal(weights(0.25), weights(1))


@given(st.lists(goals, min_size=1, max_size=2), st.integers(0, 99))
def test_the_machine_sums_over_all_traces_of_sets(shapes, seed):
    formulas = [parse(text_of(tree), LETTERS) for tree in shapes]
    chances = np.random.default_rng(seed).random((2, len(formulas), 3))
    logits = torch.tensor(chances).logit()
    stays, passes = (reward_probabilities(formulas, logits, True, x)[1].numpy() for x in (True, False))
    for index, f in enumerate(formulas):
        automaton = automaton_of(f, overlap=True)
        verdicts = dict(zip(automaton.states, automaton.verdicts + 1, strict=True))
        expected = np.zeros((2, 3))
        for steps in itertools.product(range(8), repeat=2):
            bits = np.array(steps)[:, None] >> np.arange(3) & 1
            chance = np.where(bits, chances[:, index], 1 - chances[:, index]).prod()
            first, second = itertools.islice(itertools.accumulate(steps, progress, initial=f), 1, None)
            expected[:, verdicts[second]] += chance, chance * (verdicts[first] == 1)
        np.testing.assert_allclose([stays[index], passes[index]], expected, atol=1e-9)


class Lamps(gymnasium.Env):
    """Each action switches one of three lamps, and the lit ones are the propositions."""

    propositions = ("a", "b", "c")
    observation_space = gymnasium.spaces.Box(0, 1, (3,))
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.lit, self.time = [0, 0, 0], 0
        return np.float32(self.lit), {}

    def step(self, action):
        self.lit[action] ^= 1
        self.time += 1
        info = {"proposition": [name for name, lit in zip("abc", self.lit, strict=True) if lit]}
        return np.float32(self.lit), 0.0, False, self.time == 12, info


def test_an_env_that_reports_sets_is_grounded_from_reward_and_obeyed():
    given = {
        "tasks": "Combination_1_2_1_1",
        "task_encoder": "reach-avoid",
        "warmup_steps": 8000,
        "walk_steps": 1000,
    }
    run = okulo.train("ltl", Lamps, steps=50_000, num_envs=16, eval_every=0, progress=False, **given)
    result = okulo.evaluate(run, 100)
    assert (result.lowest_recall, result.success_rate) == (1, pytest.approx(1, abs=0.05))
    assert okulo.load(run).read(np.float32([1, 0, 1])) == {"a", "c"}


def test_two_propositions_in_a_run_that_takes_one_are_named():
    with (
        warnings.catch_warnings(action="ignore"),
        pytest.raises(UsageError, match=r"reports \w\+\w.*--overlap"),
    ):
        train("ltl", Lamps, overlap=False, tasks="Sequence_1_2")


@pytest.mark.parametrize(
    ("text", "stage", "then"),
    [
        ("!a U (b & F c)", {"reach": "b", "avoid": "a"}, "F c"),
        ("F((a | b) & F c)", {"reach": "a+b"}, "F c"),
        ("F(a & b)", {"reach_together": "a+b"}, "true"),
        ("F(a & !b)", {"reach": "a", "spoil": "b"}, "true"),
        ("F !a", {"spoil": "a"}, "true"),
        ("a U b", {"reach": "b", "keep": "a+b"}, "true"),
        ("!(a & b) U c", {"reach": "c", "avoid_together": "a+b"}, "true"),
        ("(!(a & b) & !(c & d)) U e", {"reach": "e", "avoid_together": "a+b+c+d"}, "true"),
        ("G !a", {"avoid": "a"}, "G !a"),
        ("(!c U b) | F(a & F(c & F b))", {"reach": "b", "avoid": "c"}, "true"),
    ],
)
def test_what_is_to_be_reached_and_avoided(text, stage, then):
    found, following = reach_avoid.first_stage(parse(text, LETTERS), overlap=True)
    assert ({name: spelled(x, LETTERS) for name, x in found._asdict().items() if x}, show(following)) == (
        stage,
        then,
    )


def test_a_goal_that_another_conjunct_forbids_must_wait_and_a_long_task_stays_in_range():
    long = " & ".join(f"F(a & F(b & F({x} & F({y} & F a))))" for x, y in itertools.permutations("cde", 2))
    tokens = torch.from_numpy(tokens_of([parse(x, LETTERS) for x in ("F a & (!a U b)", long)]))
    waiting, many = reach_avoid.features(tokens, torch.zeros(2, 1), SINGLE, foresight=True)
    assert waiting[:10].tolist() == [0, 1, 0, 0, 0, 1, 0, 0, 0, 0]
    assert (len(many), 1.9 < many.max() <= 2) == (reach_avoid.size(5), True)


@pytest.mark.parametrize("foresight", [False, True])
def test_only_a_policy_with_foresight_knows_its_second_goal(foresight):
    network = okulo.load(train("ltl", BOOTCAMP, task_encoder="reach-avoid", task_foresight=foresight)).network
    tokens = torch.from_numpy(tokens_of([parse(f"F(a & F {x})", LETTERS) for x in "bc"]))
    one, other = network._task_vectors({TASK: tokens, CYCLE: torch.zeros(2, 1)})
    assert torch.equal(one, other) != foresight


def test_visits_to_a_state_are_shared_by_the_actions_chances():
    logits = torch.tensor([[0.7, 0.2, 0.1, 1e-4]]).log()
    recent, actions = torch.zeros(1, loops.WINDOW), []
    for cycle in [0] * 20 + [1]:
        action, recent = loops.without_loops(logits, torch.tensor([[cycle]]), recent)
        actions.append(action.item())
        recent = loops.without_loops(logits.flip(1), torch.zeros(1, 1), recent)[1]
    assert (actions[0], np.bincount(actions[:20]).tolist(), actions[20]) == (0, [14, 4, 2], 0)


def test_a_greedy_policy_that_would_repeat_itself_finishes_its_task():
    looping, breaking = (
        train("ltl", BOOTCAMP, out=f"run-{x}", steps=64, tasks="e21", break_loops=x) for x in (False, True)
    )
    scores = [okulo.evaluate(run, 20, tasks="Sequence_3_3").success_rate for run in (looping, breaking)]
    assert (scores[0] < 0.3, scores[1]) == (True, 1)


def test_a_borrowed_grounder_keeps_its_optimiser_its_early_stop_and_its_steps():
    quick = {
        "grounder_buffer_size": 16,
        "walk_steps": 2000,
        "grounder_min_delta": 100,
        "grounder_patience": 2,
    }
    donor = train("grounder", GRID, out="donor", steps=100_000, eval_every=0, **quick)
    given = {"grounder_from": donor, "bootcamp_steps": 0, "eval_every": 0, "grounder_every": 1}
    with pytest.raises(UsageError, match=f"learned for {donor.steps:,} steps"):
        train("ltl", GRID, steps=donor.steps, **given)
    stopped, going_on = (
        train("ltl", GRID, out=f"run-{x}", steps=donor.steps + 1024, grounder_patience=x, **given)
        for x in (2, 0)
    )
    assert metrics(stopped)[0]["step"] > donor.steps
    assert torch.equal(*(flat(okulo.load(run).grounder) for run in (donor, stopped)))
    updates = [
        checkpoints.newest(run.path).state_dict(0)["trainer"]["school"]["lessons"]["optimizer"]["updates"]
        for run in (donor, stopped, going_on)
    ]
    assert 0 < updates[0] == updates[1] < updates[2]


def test_the_example_on_minigrid_reports_several_facts_and_runs(cli):
    pytest.importorskip("minigrid")
    shutil.copy(ROOT / "examples" / "doorkey.py", ".")
    training, evaluation = map(shlex.split, re.findall(r"^okulo (.*)$", Path("doorkey.py").read_text(), re.M))
    assert cli(*training, "--steps", 3000, "--num-envs", 8, "--walk-steps", 600, "--eval-every", 0)[0] == 0
    status, out, _ = cli(*evaluation, "--episodes", 1)
    assert (status, "not key" in out, Path("doorkey.mp4").exists()) == (0, True, True)
