"""The referee, the follower, the networks, and `okulo train ltl` with each of its options."""

import json
import re
import shlex
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from helpers import (
    METHODS,
    ROOT,
    assert_same_run,
    flags,
    flat,
    make_policy,
    make_trainer,
    metrics,
    train,
    work_until,
)
from PIL import Image

import okulo
from okulo import UsageError
from okulo.config.planning import plan
from okulo.envs.worlds.play import WorldEnvs, make_world
from okulo.methods.drac.settings import AugmentationSettings
from okulo.methods.ltl import task_observation
from okulo.methods.ltl.formula import LETTERS, TOKENS, decode, show
from okulo.methods.ltl.holding import HeldActions
from okulo.methods.ltl.networks.compositional import Tree
from okulo.methods.ltl.networks.graph import GraphEncoder, operands_of
from okulo.methods.ltl.networks.task_encoders import FormulaReader, lookahead
from okulo.methods.ltl.progression import ProgressionWrapper
from okulo.methods.ltl.reward import LTLRewardWrapper
from okulo.methods.ltl.settings import GrounderSettings, LTLSettings
from okulo.methods.ltl.spelling import Alphabet
from okulo.methods.ltl.task import read_task
from okulo.methods.ltl.task_observation import TASK, codes_in
from okulo.methods.ltl.task_sets import examples, source_of
from okulo.methods.ltl.trainer import LTLTrainer
from okulo.methods.ppo.settings import PPOSettings

GRID, BOOTCAMP = "okulo/GridWorld-v1", "okulo/Bootcamp-5-v0"
A, B, C, D, E = range(5)
pytestmark = pytest.mark.filterwarnings("ignore:.*is out of date")


def follower_of(task, progression="full", reader=None, max_steps=75, limit=0):
    """In the bootcamp, where a test chooses the true symbols. `reader` lists the believed ones."""
    world = WorldEnvs(make_world("bootcamp", letters=5, max_steps=max_steps), 1, 0)
    reward_wrapper = LTLRewardWrapper(
        world, source_of([task], Alphabet(LETTERS[:5]), 0), 0.9, limit, revealed=reader is None
    )
    return ProgressionWrapper(
        reward_wrapper, progression, reader and (lambda _: np.array([1 << reader.pop(0)]))
    )


def told(observation):
    return show(decode(codes_in(observation[TASK])[0]))


def walk(envs, *symbols):
    return [envs.step(np.array([symbol])) for symbol in symbols]


def test_success_pays_one_and_starts_the_next_task():
    steps = walk(envs := follower_of("F(a & F b)"), C, A, B)
    assert [(x.reward[0], x.terminated[0], x.truncated[0]) for x in steps] == [
        (0, 0, 0),
        (0, 0, 0),
        (1, 1, 0),
    ]
    assert [told(x.next_observation) for x in steps[:2]] == ["F(a & F b)", "F b"]
    assert (told(envs.observation), envs.first[0]) == ("F(a & F b)", True)
    (episode,) = steps[2].episodes
    expected = {"success_rate": 1, "failure_rate": 0, "discounted_return": 0.81, "reward_per_step": 1 / 3}
    assert (episode.score, episode.length, episode.measures) == (1, 3, pytest.approx(expected))


def test_failure_costs_one():
    (step,) = walk(follower_of("F b & G !a"), A)
    assert (step.reward[0], step.terminated[0], step.episodes[0].measures["failure_rate"]) == (-1, True, 1)


@pytest.mark.parametrize("limits", [{"max_steps": 2}, {"limit": 2}])
def test_time_running_out_is_a_truncation_unless_the_task_ends_with_it(limits):
    late, just = (walk(follower_of("F(a & F b)", **limits), *symbols)[1] for symbols in [(C, A), (A, B)])
    assert (late.truncated[0], late.terminated[0], told(late.next_observation)) == (True, False, "F b")
    assert (just.truncated[0], just.terminated[0], just.reward[0]) == (False, True, 1)


def test_a_wrong_belief_misleads_the_policy_and_not_the_reward():
    steps = walk(envs := follower_of("F(a & F b)", reader=[A, B, C, C]), C, C, A, B)
    assert [told(x.next_observation) for x in steps] == ["F b", "F b", "F(a & F b)", "F(a & F b)"]
    assert [(x.reward[0], x.terminated[0], x.truncated[0]) for x in steps[1::2]] == [(0, 0, 1), (1, 1, 0)]
    assert [[(x.score, x.length) for x in step.episodes] for step in steps[1::2]] == [[(0, 2)], [(1, 2)]]
    assert envs.first[0]


def test_a_reading_that_must_be_confirmed_counts_on_its_second_step():
    readings = [A, C, A, A, B, B]
    envs = follower_of("F(a & F b)", reader=readings)
    envs._confirm = True
    steps = walk(envs, *[C] * 6)
    assert [told(x.next_observation) for x in steps[:5]] == ["F(a & F b)"] * 3 + ["F b"] * 2
    assert [x.truncated[0] for x in steps] == [False] * 5 + [True]


def test_a_task_that_counts_steps_waits_for_no_confirmation():
    envs = follower_of("a & X(b & F c)", reader=[A, B])
    envs._confirm = True
    assert told(walk(envs, A, B)[1].next_observation) == "F c"


def test_what_each_progression_tells():
    task = "!c U (a & F b)"
    assert told(walk(follower_of(task, "none"), A)[0].next_observation) == task
    envs = follower_of(task, "partial")
    assert envs.observation[TASK].tolist() == [[1, 0, -1, 0, 0]]
    assert walk(envs, A)[0].next_observation[TASK].tolist() == [[0, 1, 0, 0, 0]]


def test_the_bonus_pays_for_progress_and_stays_out_of_the_score():
    envs = follower_of("F(a & F b)")
    envs.bonus = 0.25
    steps = walk(envs, C, A, A, B)
    assert ([x.reward[0] for x in steps], steps[-1].episodes[0].score) == ([0, 0.25, 0, 1], 1)


def test_a_held_action_is_paid_until_its_episode_ends():
    (step,) = walk(envs := HeldActions(follower_of("X X a"), 4, 0.5), A)
    assert (step.reward[0], step.terminated[0], step.episodes[0].length) == (0.25, True, 3)
    assert (told(step.next_observation), told(envs.observation), envs.first[0]) == ("a", "X a", True)
    policy = okulo.load(train("ltl", BOOTCAMP, action_hold=3))
    policy.instruct("F(a & F(b & F c))")
    actions = np.reshape([policy.act(0, 1, proposition=None) for _ in range(60)], (20, 3))
    assert ((actions == actions[:, :1]).all(), len({*actions[:, 0]}) > 1) == (True, True)


def test_a_perfect_grounder_makes_full_progression_equal_real(monkeypatch):
    from okulo.methods.ltl.grounding.grounder import Grounder

    def read(self, observations):
        centre = observations["observation"][:, 3, 3, :5]
        return centre @ (1 << np.arange(5))

    def trained(**settings):
        trainer = make_trainer("ltl", GRID, env_kwargs="observation=symbols", warmup_steps=0, **settings)
        return flat(work_until(trainer, 1000).policy.network)

    real = trained(progression="real")
    assert not torch.equal(trained(progression="full", grounder_empty_bias=20), real)
    monkeypatch.setattr(Grounder, "read", read)
    assert torch.equal(trained(progression="full"), real)


def tokens_of(formulas):
    return torch.from_numpy(task_observation.tokens_of(formulas))


ENCODERS = [
    {"task_encoder": "rgcn"},
    {"task_encoder": "rgcn", "graph_shared": False, "graph_readout": "mean", "graph_rounds": 3},
    {"task_encoder": "gcn", "graph_width": 8},
    {"task_encoder": "gcn", "graph_shared": False},
    {"task_encoder": "gru"},
    {"task_encoder": "lstm"},
]


@pytest.mark.parametrize("settings", ENCODERS, ids=str)
def test_a_formulas_vector_does_not_depend_on_its_batch(settings):
    formulas = examples(["e54", "ga321", "F a"], Alphabet(LETTERS[:5]), 10) * 2
    reader = FormulaReader(LTLSettings.of(settings), frozen=False)
    together = reader(tokens_of(formulas))
    torch.testing.assert_close(together, torch.cat([reader(tokens_of([f])) for f in formulas]))
    assert len(together.unique(dim=0)) > 10

    frozen, fresh = (FormulaReader(LTLSettings.of(settings), frozen=True) for _ in range(2))
    frozen(tokens_of(formulas))  # what it remembers must not outlast its weights
    for other in (frozen, fresh):
        other.load_state_dict(reader.state_dict())
    assert torch.equal(frozen(tokens_of(formulas)), torch.cat([fresh(tokens_of([f])) for f in formulas]))
    torch.testing.assert_close(frozen(tokens_of(formulas)), together, atol=2e-4, rtol=0)


@pytest.mark.parametrize(
    ("typed", "shared", "readout"), [(1, 1, "root"), (1, 0, "mean"), (0, 1, "mean"), (0, 0, "root")]
)
def test_the_graph_network_computes_its_formula(typed, shared, readout):
    encoder = GraphEncoder(typed, 3, 6, shared, readout)
    for parameter in encoder.parameters():
        torch.nn.init.normal_(parameter, std=0.4)

    def given(code):
        hot = torch.eye(TOKENS)[code[0]]
        return encoder.embedding(hot) if shared else hot

    def senders(code):
        return [(kind, x) for kind, x in enumerate([code, *operands_of(code)]) if x]

    def state(code, rounds):
        if rounds == 0:
            return given(code)
        of_states, of_tokens = (
            x[0 if shared else rounds - 1] for x in (encoder.of_states, encoder.of_tokens)
        )
        total = of_tokens.bias
        for kind, sender in senders(code):
            blocks = [x.weight.chunk(4, dim=1)[kind] if typed else x.weight for x in (of_states, of_tokens)]
            message = torch.cat(blocks, dim=1) @ torch.cat([state(sender, rounds - 1), given(sender)])
            total = total + message / (1 if typed else (len(senders(code)) * len(senders(sender))) ** 0.5)
        return total.tanh() if typed and shared else total.relu()

    def nodes(code):
        return [code, *(node for _, operand in senders(code)[1:] for node in nodes(operand))]

    codes = [
        read_task(x, Alphabet(LETTERS)).formula.code
        for x in ("F(a & F(b & F a)) & F c", "F a", "!b U (a | c)")
    ]
    read = [[code] if readout == "root" else nodes(code) for code in codes]
    expected = torch.stack([torch.stack([state(node, 3) for node in x]).mean(0) for x in read])
    torch.testing.assert_close(encoder(codes), encoder.output(expected), atol=1e-4, rtol=1e-4)


def test_lookahead_tells_what_each_proposition_would_do():
    formulas = [
        read_task(x, Alphabet(LETTERS)).formula
        for x in ("!a U (b & F c)", "(!c U d) | (!a U (b & (!c U d)))")
    ]
    fails, eases, changes = lookahead(tokens_of(formulas), 5).view(2, 5, 3).permute(2, 0, 1).tolist()
    assert (fails[0], eases[0], changes[0]) == ([1, 0, 0, 0, 0], [0, 1, 0, 0, 0], [0] * 5)
    assert (fails[1], eases[1], changes[1]) == ([0] * 5, [0, 0, 0, 1, 0], [1, 0, 1, 0, 0])


def test_the_compositional_tree_keeps_envs_and_episodes_apart():
    tree, features = Tree(3, 5), torch.randn(4, 3, 3)  # time, env, feature
    formulas = [read_task(x, Alphabet(LETTERS)).formula for x in ("F(a & F b)", "!c U a", "F(a & F b)")]
    first = torch.zeros(4, 3, dtype=torch.bool)
    first[2, 1] = True
    memory = torch.zeros(3, Tree.rnn_state_size)
    together = tree.unroll(features.flatten(0, 1), tokens_of(formulas * 4), memory, first.flatten())[0].view(
        4, 3, -1
    )
    for env, start in [(0, 0), (1, 2), (2, 0)]:
        memory = torch.zeros(1, Tree.rnn_state_size)
        for time in range(start, 4):
            output, memory = tree.unroll(features[time, env, None], tokens_of([formulas[env]]), memory, None)
            torch.testing.assert_close(output[0], together[time, env])
    assert not torch.allclose(
        tree.unroll(features[3, 2, None], tokens_of(formulas[2:]), memory * 0, None)[0], output
    )


def test_the_compositional_baseline_learns_from_whole_rollouts_of_one_task(monkeypatch):
    def unroll(self, features, tokens, memory, first):
        if torch.is_grad_enabled():
            batches.append((len(features) // len(memory), len(memory), len(tokens.unique(dim=0))))
        return plain(self, features, tokens, memory, first)

    batches, plain = [], Tree.unroll
    monkeypatch.setattr(Tree, "unroll", unroll)
    settings = {"preset": "compositional", "encoder": "patches", "progression": "none", "eval_every": 0}
    okulo.train("ltl", GRID, steps=1, progress=False, **settings)
    assert batches == [(30, 16, 1)] * 4


@pytest.mark.parametrize(
    ("env", "preset", "features", "grounder"),
    [
        (GRID, "paper", 3136, 3136),
        ("okulo/LetterWorld-v2", "paper", 1024, None),
        (GRID, "compositional", 15488, None),
    ],
)
def test_the_papers_networks_have_their_sizes(env, preset, features, grounder):
    job = plan("ltl", env, {}, preset=preset)
    policy = make_policy(job.config, job.source.spaces())
    network = policy.network
    assert (network.encoder.size, policy.grounder and policy.grounder.encoder.size) == (features, grounder)
    widths = [[layer.in_features for layer in head.layers] for head in (network.actor, network.critic)]
    assert widths == ([[features + 32, 64, 64], [features + 32, 64]] if preset == "paper" else [[], []])


OPTIONS = [
    *ENCODERS[1:],
    {"progression": "real", "lookahead": True},
    {"progression": "none"},
    {"task_encoder": "reach-avoid", "tasks": "ga211,Patrol_1_2_0_1,F G a,G(a -> F b)"},
    {"env": "okulo/VennWorld-v0", "tasks": "Combination_1_2_1_1,G F(a & b)", "grounder_empty_bias": 0},
    {"progression": "partial"},
    {"task_encoder": "none"},
    {"task_encoder": "compositional", "one_task_per_rollout": True},
    {"task_encoder": "compositional", "learner": "a2c"},
    {"tasks": "none"},
    {"learner": "a2c", "linear_heads": True, "progress_bonus": 0.1, "frame_stack": 2},
    {"lstm": True, "freeze_task_encoder": False, "freeze_grounder": True, "gate_planes": 0},
    {"env": "okulo/FlatWorld-v0", "tasks": "Default"},
    {
        "env": "okulo/LetterWorld-v1",
        "env_kwargs": "max_episode_steps=20",
        "evaluators": "e31:2,F a:3:sampled",
    },
    {"env": "okulo/Zones-5-v0", "tasks": "Default"},
    {"action_hold": 2, "lstm": True},
    {"env": BOOTCAMP},
]


@pytest.mark.parametrize("options", OPTIONS, ids=lambda x: " ".join(flags(x)))
def test_every_option_trains_resumes_exactly_and_plays(options):
    settings = {"env": GRID, "steps": 512, "lr": 1e-3, "eval_every": 256, "eval_episodes": 1}
    settings |= options | ({} if options.get("tasks") == "none" else {"task_steps": 15})
    whole = train("ltl", out="whole", **settings)
    train("ltl", out="halves", **settings | {"steps": 256})
    assert_same_run(whole, okulo.resume("halves", steps=512, progress=False))
    untrained = make_trainer("ltl", **settings).policy
    assert not torch.equal(flat(okulo.load(whole, "last").network), flat(untrained.network))
    assert 0 <= okulo.evaluate(whole, 2, task="!b U a").success_rate <= 1


@pytest.mark.filterwarnings("ignore:The grounder learned nothing")
def test_every_setting_acts():
    """Each changes the weights of a short run, or is shown to act by the test named."""
    changes = {
        "tasks": "e31",
        "task_steps": 5,
        "grounder_encoder": "cnn",
        "grounder_pool": False,
        "grounder_sizes": 8,
        "grounder_empty_bias": 1,
        "grounder_loss": "softmax",
        "grounder_lr": 0.1,
        "grounder_decay": True,
        "grounder_buffer_size": 4,
        "grounder_learning_starts": 500,
        "grounder_max_steps": 3,
        "grounder_batch_size": 2,
        "grounder_batches": 3,
        "grounder_accumulation": 2,
        "walk_steps": 64,
        "walk_length": 3,
        "walk_hold": 4,
        "progress_bonus": 1,
        "one_task_per_rollout": True,
        "graph_rounds": 2,
        "graph_width": 8,
        "graph_shared": False,
        "graph_readout": "mean",
        "bootcamp_steps": 1,
        "freeze_task_encoder": "on",
        "gate_planes": 2,
        "gate_block": 2,
        "action_hold": 2,
        "state_sizes": 8,
        "critic_sizes": 8,
        "linear_heads": True,
        "warmup_steps": 64,
        "freeze_grounder": True,
        "grounder_every": 3,
        "value_clip": 1e-4,
        "learner": "a2c",
        "progression": "real",
        "grounder": "oracle",
        "task_encoder": "gru",
        "activation": "tanh",
        "lookahead": True,
        "overlap": True,
        "grounder_confirm": True,
    }
    elsewhere = {
        "cycle_reward",
        "break_loops",
        "task_foresight",
        "grounder_from",
        "task_encoder_from",
        "evaluators",
        "task_split",
        "grounder_patience",
        "grounder_min_delta",
        *AugmentationSettings.model_fields,
    }
    shared = PPOSettings.model_fields.keys() - changes.keys()
    assert METHODS["ltl"].all_settings.model_fields.keys() - shared == {
        *changes,
        *elsewhere,
        "grounder_eval_maps",
    }
    assert GrounderSettings.model_fields.keys() - METHODS["ltl"].all_settings.model_fields.keys() == {
        "shuffle_tasks"
    }

    def weights(**change):
        base = {"env_kwargs": "observation=symbols", "bootcamp_steps": 0}
        base |= {} if "grounder" in change else {"grounder_empty_bias": -3}  # so that it believes in progress
        policy = work_until(make_trainer("ltl", GRID, **base | change), 512).policy
        return [flat(part).tolist() for part in (policy.network, policy.grounder) if part]

    plain = weights()
    assert weights() == plain
    assert [name for name, value in changes.items() if weights(**{name: value}) == plain] == []


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("--grounder oracle --grounder-lr 0.1", "no effect without a learned grounder"),
        ("--task-encoder gru --graph-rounds 2", "no effect without an rgcn or gcn"),
        ("--progression partial --bootcamp-steps 5k", "no effect without an rgcn, gcn, gru or lstm"),
        ("--learner a2c --clip-range 0.1", "no effect with --learner a2c"),
        ("--linear-heads --hidden-sizes 8", "no effect with linear heads"),
        ("--tasks none --progress-bonus 1", "no effect with --tasks none"),
        ("--task-encoder compositional --progression full", "Use --progression none"),
        ("--task-encoder compositional --tasks e54+conjs", "at most 100 tokens"),
        ("--freeze-grounder --warmup-steps 0", "needs a grounder"),
        ("--steps 1k --warmup-steps 1k", "could take the whole run"),
        ("--grounder-from x --freeze-grounder --grounder-lr 1", "no effect with a pretrained, frozen"),
        ("--env-kwargs letters=2 --tasks ga111 --evaluators ga111test", "too few formulas"),
        ("--warmup-steps 120%", "a share of the run from 0% to 100%"),
        ("--tasks Patrol_1_2_0_1", "A grounder learns from tasks that end"),
        ("--tasks Patrol_1_2_0_1 --task-encoder compositional", "must be told each cycle's goal"),
        ("--evaluators GFa --progression partial", "must be told each cycle's goal"),
        ("--tasks Patrol_0_2_0_1", "must have the form Patrol_a_b_c_d"),
        ("--tasks Patrol_1_5_0_1", "needs 6 propositions"),
        ("--tasks Patrol_1_2_0_1_OR_Default", "cannot be rewarded"),
        ("--tasks Combination_1_2_1_1", "this env has only one a step"),
        ("--evaluators e54:many", "Syntax error"),
        ("--grounder-from nowhere", "--grounder-from: nowhere is not a run"),
    ],
)
def test_settings_that_do_not_fit_are_refused(cli, words, reason):
    status, _, errors = cli("train", "ltl", GRID, *words.split())
    assert (status, reason in errors, list(Path().iterdir())) == (2, True, [])


@pytest.fixture(scope="module")
def staged(tmp_path_factory):
    """A short run through all three stages, with two evaluators."""
    out = tmp_path_factory.mktemp("staged") / "run"
    settings = {"bootcamp_steps": 2048, "evaluators": "ga211:4,Sequence_1_1:3:sampled", "eval_every": 1024}
    return train("ltl", GRID, out=out, steps=2048, log_every=256, warmup_steps="25%", **settings).path


def test_the_log_has_every_column(staged):
    rows = metrics(staged)
    stages = [
        next(x.partition("/")[0] for x in row if x.endswith("/score"))
        for row in rows
        if "eval/mean" not in row
    ]
    assert stages == ["bootcamp", "warmup", "warmup", *["train"] * 6]
    assert (rows[0]["step"], rows[0]["bootcamp/steps"], rows[-1]["step"]) == (0, 2048, 2048)
    spreads = [name + kind for name in ("score", "length") for kind in ("", "_std", "_min", "_max")]
    agent = [
        "updates",
        "discounted_return",
        "reward_per_step",
        "entropy",
        "value",
        "policy_loss",
        "value_loss",
    ]
    grounder = [
        "loss",
        "validation_loss",
        "buffer",
        "buffer_total",
        "validation_buffer",
        "validation_buffer_total",
    ]
    expected = [*spreads, *agent, "gradient_norm", *(f"grounder/{name}" for name in grounder)]
    assert {f"train/{name}" for name in expected} <= rows[-2].keys()
    assert rows[-2]["train/updates"] == 1536 / 64
    scores = [
        "discounted_return",
        "Sequence_1_1-sampled/success_rate",
        "grounder_accuracy",
        "grounder_recall/gem",
    ]
    assert {f"eval/{name}" for name in scores} <= rows[-1].keys()


def test_eval_takes_a_task_a_set_or_a_file(cli, staged):
    def result(*words):
        status, out, _ = cli("eval", staged, "--episodes", 3, "--json", *words)
        assert status == 0
        return json.loads(out)

    Path("tasks.txt").write_text("F gem\nF door\n")
    assert {"mean", "success_rate", "discounted_return", "lowest_recall"} < result().keys()
    asked = [(), ("--task", "◇b && G ~A"), ("--tasks", "Default", "e31"), ("--tasks", "tasks.txt")]
    assert [result(*words)["tasks"] for words in asked] == [
        "ga211test",
        "!gem U door",
        "Default, e31",
        "F gem, F door",
    ]
    assert result("--task", "gem | !gem")["discounted_return"] == 1
    with pytest.warns(okulo.OkuloWarning, match="never trained on tasks with X"):
        okulo.evaluate(staged, 1, task="X gem")


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["--task", "F ruby"], "The propositions are: gem (a), door (b)"),
        (["--task", "F(gem & door)"], "can never succeed"),
        (["--task", ""], "Syntax error"),
        (["--task", "e54"], "write --tasks e54"),
        (["--task", "F a", "--tasks", "e54"], "not both"),
        (["--env", "okulo/GridWorld-12-v1"], "with the propositions gem door key lava apple star"),
    ],
)
def test_eval_refuses_a_bad_task(cli, staged, words, reason):
    status, _, errors = cli("eval", staged, *words, "--video", "film.mp4")
    assert (status, reason in errors, list(Path().iterdir())) == (2, True, [])


def test_only_runs_with_tasks_take_one():
    with pytest.raises(UsageError, match="--task is for runs of grounder and ltl, and run is a run of ppo"):
        okulo.evaluate(train("ppo", GRID), task="F gem")


def test_the_video_shows_the_task_beside_the_frame(staged):
    def first_frame(task):
        okulo.evaluate(staged, 1, task=task, video="film.gif")
        return np.array(Image.open("film.gif").convert("RGB")).astype(int)

    one, other = first_frame("!lava U gem"), first_frame("!gem U (door & (!gem U key))")
    assert one.shape == (336, 736, 3)
    assert np.abs(one - other)[:, :336].mean() < 0.5 < np.abs(one - other)[:, 336:].mean()


def test_parts_are_borrowed_frozen_or_trained_on(staged):
    def parts(run):
        policy = okulo.load(run, "last" if run != staged else "best")
        return flat(policy.grounder), flat(policy.network.task_encoder)

    shutil.copytree(staged, "donor")
    borrowing = {"grounder_from": "donor", "task_encoder_from": Path("donor"), "seed": 1}
    train("ltl", GRID, out="frozen", freeze_grounder=True, **borrowing)
    train("ltl", GRID, out="thawed", freeze_task_encoder="off", steps=2400, **borrowing)
    shutil.rmtree("donor")
    okulo.resume("frozen", steps=512, progress=False)
    assert list(map(torch.equal, parts(staged), parts("frozen"))) == [True, True]
    assert list(map(torch.equal, parts(staged), parts("thawed"))) == [False, False]
    assert not any(name.startswith(("bootcamp", "warmup")) for row in metrics("thawed") for name in row)


def test_a_run_that_is_still_pretraining_lends_nothing(monkeypatch):
    status = LTLTrainer.status.fget
    ending = property(lambda self: status(self)._replace(is_done=status(self).simulated_steps > 0))
    monkeypatch.setattr(LTLTrainer, "status", ending)
    donor = train("ltl", GRID, out="donor", bootcamp_steps=10_000)
    with pytest.raises(UsageError, match="donor is still in its bootcamp"):
        train("ltl", GRID, task_encoder_from=donor)


def test_a_family_too_small_for_a_test_set_is_scored_on_its_own_tasks():
    run = train("ltl", BOOTCAMP, env_kwargs="letters=2", tasks="ga111")
    about = okulo.evaluate(run, 1).about
    assert (about["tasks"], about["held_out"]) == ("ga111 (training tasks)", False)


def test_parts_come_from_the_bootcamp_and_the_grounder_alone():
    encoder, grounder = train("ltl", BOOTCAMP, out="encoder"), train("grounder", GRID, out="grounder")
    policy = okulo.load(
        train("ltl", GRID, task_encoder_from=encoder, grounder_from=grounder, freeze_grounder=True)
    )
    assert torch.equal(flat(policy.grounder), flat(okulo.load(grounder).grounder))
    assert torch.equal(flat(policy.network.task_encoder), flat(okulo.load(encoder).network.task_encoder))
    with pytest.raises(UsageError, match="encoder has no grounder to take"):
        train("ltl", GRID, out="other", grounder_from=encoder)


@pytest.mark.parametrize(
    ("env", "settings", "part", "difference"),
    [
        (GRID, {"graph_rounds": 4}, "task_encoder", "its --graph-rounds is 8, not 4"),
        (GRID, {"task_encoder": "gru"}, "task_encoder", "its --task-encoder is rgcn, not gru"),
        ("okulo/GridWorld-12-v1", {}, "task_encoder", "it knows 5 propositions, and this env has 12"),
        (GRID, {"grounder_sizes": "8"}, "grounder", r"its --grounder-sizes is \(64,\), not \(8,\)"),
        (
            GRID,
            {"env_kwargs": "size=84"},
            "grounder",
            r"it is for .*\[56, 56, 3\].* this env has .*\[84, 84, 3\]",
        ),
    ],
)
def test_a_part_that_does_not_fit_says_what_differs(staged, env, settings, part, difference):
    with pytest.raises(UsageError, match=f"does not fit: {difference}"):
        train("ltl", env, **settings, **{f"{part}_from": staged})
    assert not Path("run").exists()


def test_the_bootcamp_comes_near_its_optimum():
    """Search gives 0.95 on these tasks, and random play 0.59."""
    run = okulo.train("ltl", BOOTCAMP, tasks="Sequence_1_2", steps=20_000, progress=False)
    assert okulo.evaluate(run, 200, tasks="Sequence_1_2").discounted_return > 0.93
    assert okulo.evaluate(run, 20).discounted_return == pytest.approx(0.9)  # held-out tasks take two steps


def test_one_command_learns_symbols_and_tasks_and_the_policy_obeys_from_python():
    """A random walk succeeds at 40% of these."""
    run = okulo.train(
        "ltl",
        GRID,
        tasks="ga111,Sequence_1_2",
        steps=160_000,
        env_kwargs="size=28",
        walk_steps=4096,
        progress=False,
    )
    result = okulo.evaluate(run, 200, task="F(gem & F door)", temperature=1)
    assert (result.success_rate > 0.9, result.lowest_recall > 0.98) == (True, True)

    policy, env, successes = okulo.load(run), gymnasium.make(GRID, size=28), 0
    with pytest.raises(UsageError, match="instruct"):
        policy.act(env.reset(seed=0)[0])
    policy.instruct("F(key & F apple)")
    for seed in range(20):
        policy.reset(seed)
        action, trace = policy.act(env.reset(seed=seed)[0], 1), []
        while policy.verdict == "pending" and len(trace) < 75:
            observation, *_, info = env.step(action)
            trace.append(info["proposition"])
            action = policy.act(observation, 1)
        truth = okulo.ltl.check("F(key & F apple)", trace)
        assert (policy.verdict, policy.remaining) == (truth.verdict, truth.remaining[-1])
        successes += truth.verdict == "satisfied"
    assert successes >= 17


def test_a_policy_without_a_grounder_is_told_the_proposition():
    policy = okulo.load(train("ltl", BOOTCAMP))
    policy.instruct("F(a & F b)")
    policy.act(0, proposition="a")  # the first observation comes before the task
    with pytest.raises(UsageError, match="no grounder"):
        policy.act(0)
    with pytest.raises(UsageError, match="Unknown proposition 'z'"):
        policy.act(0, proposition="z")
    with pytest.raises(UsageError, match=r"one proposition at a time; got a\+b"):
        policy.act(0, proposition=np.array(["a", "b"]))
    left = [(policy.act(0, proposition=x), policy.remaining)[1] for x in (None, "A", "b", "c")]
    assert (left, policy.verdict) == (["F(a & F b)", "F b", "true", "true"], "satisfied")


def test_the_example_on_frozen_lake(cli):
    for name in ("lake.py", "lake.txt"):
        shutil.copy(ROOT / "examples" / name, ".")
    training, evaluation = map(shlex.split, re.findall(r"^okulo (.*)$", Path("lake.py").read_text(), re.M))
    assert cli(*training)[0] == 0
    status, out, _ = cli(*evaluation, "--episodes", 1)
    assert (status, "success rate 1," in out, Path("lake.mp4").exists()) == (0, True, True)
