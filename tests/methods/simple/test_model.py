"""The parts of the world model, each against a known answer."""

import math

import numpy as np
import pytest
import torch
import toy_screens
from helpers import make_policy
from hypothesis import given
from hypothesis import strategies as st

from okulo.config.planning import plan
from okulo.core.actions import Actions
from okulo.core.settings.optimizer import OptimizerSettings
from okulo.core.settings.run import EnvSettings
from okulo.core.spaces import Part, Spaces
from okulo.core.workers import Workers
from okulo.envs.source import EnvSource
from okulo.methods.simple import scores
from okulo.methods.simple.actions import NO_ACTION
from okulo.methods.simple.adafactor import Adafactor
from okulo.methods.simple.archive import Archive
from okulo.methods.simple.decoding import keeping_objects
from okulo.methods.simple.experience import Experience, Rows
from okulo.methods.simple.model import Prediction, WorldModel, shared_out
from okulo.methods.simple.model_env import WorldModelEnv
from okulo.methods.simple.model_trainer import WorldModelTrainer, clipped_errors, feedback_chance, rate
from okulo.methods.simple.muon import Muon
from okulo.methods.simple.networks.layers import Outcome
from okulo.methods.simple.palette import Palette
from okulo.methods.simple.recorder import Recorder
from okulo.methods.simple.settings import SimpleSettings
from okulo.methods.simple.tokenizer import FrameTokenizer, keep_rarest


def screen(height, width, stack=1, actions=6):
    part = Part("image", (height, width, 3), "uint8", stack=stack, channels_last=True, scale=255.0)
    return Spaces({"observation": part}, Actions("discrete", (), "int64", (0,), (actions - 1,)))


def recorded(env, steps, num_envs=2, stack=3, seed=0, clip_rewards=False, **settings):
    """A new model, and its recorder after so many random steps in each env."""
    own = EnvSettings(num_envs=num_envs, frame_stack=stack, clip_rewards=clip_rewards)
    envs = EnvSource("toy", env, own).for_training(seed)
    torch.manual_seed(seed)
    model = WorldModel(SimpleSettings(**settings), envs.spaces)
    return model, walked(Recorder(envs, model.tokenizer, Workers()), steps)


def walked(envs, steps):
    rng, actions = np.random.default_rng(steps), envs.spaces.actions
    for _ in range(steps):
        envs.step(actions.to_env(actions.random(envs.num_envs, rng)))
    return envs


def fitted(env, steps, updates, stack=2, seed=0, **settings):
    """The model, and the steps that it did not learn from."""
    model, recorder = recorded(env, steps, stack=stack, seed=seed, **settings)
    training, held_out = (Experience(x, stack) for x in (recorder.take(), walked(recorder, 60).take()))
    model.admit_rewards(training.rows.rewards)
    own, rng = SimpleSettings(**settings), np.random.default_rng(0)
    model_trainer = WorldModelTrainer(model, own, Workers())
    model_trainer.study(training)
    for done in range(updates):
        model_trainer.update(own, done, updates, rng)
    return model, held_out


def read_clock(tokenizer, cells):
    """The time and the last action that frames of the Clock show."""
    frames = tokenizer.colours(cells)
    return frames[..., 0, :, 0].argmax(-1), frames[..., 1, :, 1].argmax(-1)


def test_a_cell_keeps_its_rarest_colour():
    frame = np.array([[0, 0, 0, 0, 2], [0, 1, 2, 0, 0], [2, 2, 0, 0, 0]], np.uint8)
    assert keep_rarest(frame, 2).tolist() == [[1, 2, 2], [2, 0, 0]]


@given(st.integers(1, 250), st.integers(1, 250), st.data())
def test_one_pixel_survives_at_any_frame_size_over_a_gradient(height, width, data):
    row, column = (data.draw(st.integers(0, side - 1)) for side in (height, width))
    frame = np.zeros((1, height, width, 3), np.uint8)
    frame[..., 2], frame[..., 1] = np.linspace(0, 255, width), np.linspace(0, 255, height)[:, None]
    tokenizer = FrameTokenizer(SimpleSettings(), screen(height, width))
    tokenizer.look({"observation": frame}, Workers())
    frame[0, row, column] = 255, 0, 0  # it appears only once the gradient has taken what room it can
    seen = tokenizer.colours(tokenizer.look({"observation": frame}, Workers()))[0]
    assert max(seen.shape[:2]) <= 56
    assert seen[row // tokenizer.cell_size, column // tokenizer.cell_size].tolist() == [255, 0, 0]


def test_a_frame_that_was_seen_before_gets_the_colours_that_were_learned_since():
    tokenizer = FrameTokenizer(SimpleSettings(), screen(9, 7, stack=2))
    dark, light, red = (np.full((9, 7, 3), x, np.uint8) for x in (0, 200, (200, 0, 0)))

    def seen(*stack):
        return tokenizer.colours(tokenizer.look_at_stacks({"observation": np.array([stack])}))[0]

    for frame in (dark, light):
        tokenizer.look({"observation": np.array([[frame, frame]])}, Workers())
    assert np.array_equal(seen(dark, light), [dark, light])
    assert np.array_equal(seen(light, red), [light, dark])
    tokenizer.look({"observation": np.array([[red, red]])}, Workers())
    assert np.array_equal(seen(red, dark), [red, dark])


def test_few_colours_are_kept_exactly_and_only_learning_adds_one():
    tokenizer, rng = FrameTokenizer(SimpleSettings(), screen(9, 7)), np.random.default_rng(0)
    colours = np.array([(0, 0, 0), (200, 72, 72), (198, 108, 58), (180, 122, 48)], np.uint8)
    frames = {"observation": colours[rng.integers(3, size=(2, 9, 7))]}
    cells = tokenizer.look(frames, Workers())
    assert np.array_equal(tokenizer.colours(cells), frames["observation"])
    newer = {"observation": np.broadcast_to(colours[3], (1, 9, 7, 3))}
    assert (tokenizer.colours(tokenizer.look(newer)) == colours[2]).all()
    assert (tokenizer.colours(tokenizer.look(newer, Workers())) == colours[3]).all()
    assert np.array_equal(tokenizer.look(frames), cells)


@given(st.lists(st.lists(st.integers(-50, 50), max_size=20), min_size=1, max_size=6))
def test_a_palette_never_moves_an_entry_or_outgrows_its_room(batches):
    palette, before = Palette(8, 1), []
    for batch in batches:
        palette.admit(np.array(batch).reshape(-1, 1), least=0, most=20)
        now = palette.entries[: palette.count, 0].tolist()
        assert now[: len(before)] == before
        assert len(set(now)) == len(now) <= 8
        assert len(now) > 4 or set(batch) <= set(now)
        before = now


@given(st.integers(0, 99), st.integers(1, 3), st.integers(1, 5), st.integers(11, 30))
def test_windows_hold_successive_steps_of_one_episode_and_the_split_loses_none(seed, num_envs, stack, steps):
    model, recorder = recorded(toy_screens.Clock, steps, num_envs, stack, seed, clip_rewards=True)
    for rows in (recorder.take(), walked(recorder, steps).take()):  # the second starts within episodes
        again = Rows.from_chunk(rows.as_chunk("data"))
        assert all(np.array_equal(x, y) and x.dtype == y.dtype for x, y in zip(rows, again, strict=True))
        parts = rows.split(stack)
        assert [x.is_step.sum() for x in parts[1:]] == [steps * num_envs // 11]
        assert np.array_equal(np.concatenate([x.cells[x.is_step] for x in parts]), rows.cells[rows.is_step])
        for data in (Experience(part, stack) for part in parts):
            windows = data.windows(data.starts, 4)
            (times, _), (later, actions) = (
                read_clock(model.tokenizer, x) for x in (windows.stacks, windows.steps.cells)
            )
            now, real = times[:, -1:], windows.real
            assert np.array_equal(times, np.maximum(0, now + np.arange(1 - stack, 1)))
            assert np.array_equal(windows.history == NO_ACTION, times == 0)
            assert np.array_equal(later[real], (now + np.arange(1, 5))[real])
            assert np.array_equal(windows.steps.actions + 5, actions)
            assert np.array_equal(windows.steps.raw_rewards, 10 * later)
            assert (windows.steps.rewards == 1).all()
            assert real[:, 0].all()
            assert not (windows.steps.terminated[:, :-1] & real[:, 1:]).any()


def test_dreams_start_uniformly_over_steps_or_as_told():
    model, recorder = recorded(toy_screens.Clock, 110, num_envs=1)
    archive, rng = Archive(3), np.random.default_rng(0)
    for _ in range(2):
        archive.add(recorder.take(), model, 0)
        walked(recorder, 110)
    starts = archive.training.starts
    drawn, counts = np.unique(archive.starts(200_000, False, 0.0, rng), return_counts=True)
    assert np.array_equal(drawn, starts)
    assert 850 < counts.min() < counts.max() < 1150
    assert set(archive.starts(5000, True, 0.0, rng)) == set(starts[100:])
    assert not read_clock(model.tokenizer, archive.training.stacks(archive.starts(99, True, 1.0, rng))[0])[
        0
    ].any()


@pytest.mark.parametrize("classes", [5, 256])
def test_the_clipped_loss(classes):
    logits, targets = torch.zeros(2, classes, 3, requires_grad=True), torch.zeros(2, 3)
    assert clipped_errors(logits, targets, 0.03).mean().item() == pytest.approx(math.log(classes) - 0.03)
    with torch.no_grad():  # just above and just below e^-C
        logits[:, 0] = torch.tensor([0.971, 0.970]).logit()[:, None] + math.log(classes - 1)
    clipped_errors(logits, targets, 0.03).sum().backward()
    assert logits.grad.any(1).tolist() == [[False] * 3, [True] * 3]


def test_the_published_schedules():
    deterministic, stochastic = (
        plan("simple", "ALE/Pong-v5", {"model": x}, preset="paper").config.agent
        for x in ("deterministic", "stochastic")
    )
    for t in (1, 500, 8000, 50_000):
        assert rate(deterministic, t - 1, 0, 9) == pytest.approx(
            1.5 * min(1, t / 8000) / max(t, 8000) ** 0.5, 1e-3
        )
        assert rate(stochastic, t - 1, 0, 9) == pytest.approx(0.002 * min(1, t / 2000))
        wanted = (0.01 + 0.99 * min(t / 40_000, 1)) * 0.01 ** max(0, 1 - t / 10_000)
        assert feedback_chance(t / stochastic.anneal_updates) == pytest.approx(wanted)
    rates = [rate(SimpleSettings(model_lr=1, model_warmup=2), 77, done, 8) for done in range(8)]
    assert rates == [0.5, 1, 1, 1, 1, 0.75, 0.5, 0.25]


def test_adafactor_agrees_with_torchs_on_a_dense_layer():
    layers = [torch.nn.Linear(4, 3) for _ in range(2)]
    layers[1].load_state_dict(layers[0].state_dict())
    ours, theirs = Adafactor(layers[0], Workers()), torch.optim.Adafactor(layers[1].parameters(), lr=0.05)
    for x in torch.randn(6, 5, 4):
        ours.step(layers[0](x).square().sum(), 0.05, OptimizerSettings(max_grad_norm=0))
        theirs.zero_grad()
        layers[1](x).square().sum().backward()
        theirs.step()
    torch.testing.assert_close(layers[0].state_dict(), layers[1].state_dict())


@pytest.mark.parametrize(
    ("model", "widths", "millions"),
    [("deterministic", [64, 128, *[256] * 5], 11), ("stochastic", [96, 192, 384, *[768] * 4], 90)],
)
def test_the_published_layers(model, widths, millions):
    job = plan("simple", "ALE/Pong-v5", {"model": model}, preset="paper")
    with torch.device("meta"):
        policy = make_policy(job.config, job.source.spaces())
        network = policy.model.network
        maps = network.encoder.maps(torch.zeros(1, 4, *policy.model.tokenizer.shape))
    sizes = [(105, 80), (53, 40), (27, 20), (14, 10), (7, 5), (4, 3), (2, 2)]
    assert [x.shape[1:] for x in maps] == [(*size, width) for size, width in zip(sizes, widths, strict=True)]
    assert sum(x.numel() for x in network.parameters()) / 1e6 == pytest.approx(millions, rel=0.06)
    assert (network.colours.out_features, network.rewards.out_features) == (3 * 256, 3)
    shapes = [tuple(x.shape) for x in policy.agent.actor.parameters() if x.ndim > 1]
    assert shapes == [(32, 12, 5, 5), (32, 32, 5, 5), (128, 32 * 27 * 20)]


@pytest.mark.parametrize("model", ["deterministic", "stochastic"])
@pytest.mark.parametrize("network", ["small", "paper"])
def test_the_loss_falls_on_one_batch(network, model):
    given = {"network": network, "model": model, "model_batch_size": 1, "model_steps": 1, "model_warmup": 0}
    given |= {"model_decay": "none", "model_lr": 3e-3 if network == "small" else 3e-4}
    world, recorder = recorded(toy_screens.Clock, 9, stack=2, **given)
    data, settings, rng = Experience(recorder.take(), 2), SimpleSettings(**given), np.random.default_rng(0)
    world.admit_rewards(data.rows.rewards)
    model_trainer, data.starts = WorldModelTrainer(world, settings, Workers()), data.starts[1:2]
    model_trainer.study(data)
    losses = [
        model_trainer.update(settings, 0, 1, rng)["pixel_loss"]
        for _ in range(120 if network == "small" else 2)
    ]
    assert losses[-1] < (0.01 if network == "small" else 0.98) * losses[0]


def test_it_beats_copying_on_held_out_steps_and_needs_the_right_actions():
    model, held_out = fitted(toy_screens.Clock, 150, 250, model_width=16, model_lr=5e-3)
    figures = scores.score(model, held_out, 4, np.random.default_rng(0))
    assert figures["model/changed_cells_at_1"] > 0.95
    assert figures["model/changed_cells_at_4"] > 0.95 > 0.5 > figures["model/changed_cells_by_copying_at_4"]
    assert figures["model/all_cells"] > figures["model/all_cells_by_copying"]
    assert figures["model/recall_of_+20"] == 1
    shuffled = Experience(held_out.rows._replace(actions=np.roll(held_out.rows.actions, 5).clip(min=0)), 2)
    assert scores.score(model, shuffled, 4, np.random.default_rng(0))["model/changed_cells_at_1"] < 0.85


@pytest.mark.parametrize(
    ("model", "seed", "updates", "low", "high"),
    [("stochastic", 0, 250, 0.6, 0.88), ("stochastic", 1, 250, 0.6, 0.88), ("deterministic", 0, 60, 0.99, 1)],
)
def test_only_the_stochastic_model_dreams_both_sides_of_a_coin(model, seed, updates, low, high):
    """Other rounding acts as another seed. Sixteen gave 70% to 81% heads, and over 98% of true cells."""
    settings = {"model": model, "model_width": 16, "model_steps": 1, "model_batch_size": 32, "model_lr": 5e-3}
    settings |= {"event_share": 0, "change_weight": 1, "anneal_updates": 30, "latent_bits": 8}
    world, data = fitted(toy_screens.Coin, 400, updates, stack=1, seed=seed, **settings)
    windows = data.windows(np.resize(data.starts, 300), 2)
    blind = windows._replace(steps=windows.steps._replace(cells=None, rewards=None, terminated=None))
    dreamed = world.replay(blind, np.random.default_rng(0))
    faces = world.tokenizer.colours(dreamed.cells)[:, :, 2:6, 2:6]
    heads, tails = ((faces[..., x] == 255).mean((2, 3)) for x in (1, 2))  # shares of a face's cells
    assert low <= (heads > tails).mean() <= high
    assert np.maximum(heads, tails).mean() > 0.95  # a face shows one side, and no blend of the two
    assert (dreamed.rewards == (heads > tails)).mean() > 0.95


def true_clock(model):
    """Put the Clock of length 5 itself in the network's place."""

    def dream(stacks, actions, rng, bonus=0.0):
        time = read_clock(model.tokenizer, stacks[:, -1])[0] + 1
        frames, rows = np.zeros((len(time), 1, 8, 8, 3), np.uint8), np.arange(len(time))
        frames[rows, 0, 0, time % 8, 0] = frames[rows, 0, 1, actions[:, -1] + 5, 1] = 255
        return Prediction(
            model.tokenizer.look({"observation": frames}), np.float32(10) * time, time == 5, 0 * time
        )

    model.dream = dream
    model.admit_rewards(np.arange(10, 60, 10))
    return model


def test_the_true_game_scores_one_and_the_baselines_their_own():
    model, recorder = recorded(lambda: toy_screens.Clock(5), 40)
    figures = scores.score(true_clock(model), Experience(recorder.take(), 3), 8, np.random.default_rng(0))
    nothing = {name for name, value in figures.items() if value == 0}
    assert {f"model/reward_sum_by_zero_at_{x}" for x in (1, 2, 8)} | {"model/false_ends"} <= nothing
    assert 60 / 64 < figures["model/all_cells_by_copying"] < 62 / 64
    assert {value for name, value in figures.items() if "_by_" not in name and "false" not in name} == {1}
    assert {"model/reward_sum_at_8", "model/recall_of_+50", "model/recall_of_ends"} <= figures.keys()


@given(st.integers(0, 999))
def test_no_reward_stays_exactly_zero_among_many_rewards(seed):
    model, rewards = (
        WorldModel(SimpleSettings(model_width=4), screen(8, 8)),
        np.random.default_rng(seed).uniform(-1, 5, 99),
    )
    model.admit_rewards(np.append(rewards, 0))
    assert 0 in model.rewards.known
    assert np.abs(model.rounded(rewards) - rewards).max() < 0.75


def test_a_judge_of_frames_decides_which_reward_and_not_whether():
    chances, judged = torch.tensor([[0.3, 0.6, 0.1]]), torch.tensor([[0.01, 0.96, 0.03]])
    shared = shared_out(chances.log(), judged.log(), torch.tensor([True, False, True]))
    assert shared.softmax(1)[0].tolist() == pytest.approx([0.1, 0.6, 0.3])
    assert torch.equal(shared_out(chances, judged, torch.zeros(3, dtype=torch.bool)), chances)


def test_a_judge_of_frames_learns_the_reward_that_only_the_next_frame_shows():
    class Wager(toy_screens.Coin):
        def outcome(self, action):
            reward, *ends = super().outcome(action)
            return 2 * reward - 1, *ends

    model, data = fitted(Wager, 100, 60, stack=1, model_width=8, model_steps=1, judge_frames=True)
    windows = data.windows(data.starts, 1)
    cells = model.tensor(windows.steps.cells[:, 0])
    forecast = model(windows.stacks, windows.history, None, Outcome(cells, None, None, 1.0))
    assert model.rewards.known[forecast.rewards.argmax(1), 0].tolist() == windows.steps.rewards[:, 0].tolist()


def test_a_reward_that_the_model_never_met_is_a_miss():
    model, recorder = recorded(lambda: toy_screens.Clock(1), 20)
    model.admit_rewards(np.zeros(1))
    figures = scores.score(model, Experience(recorder.take(), 3), 1, np.random.default_rng(0))
    assert [
        figures[f"model/{x}"] for x in ("recall_of_+10", "reward_sum_at_1", "reward_sum_by_zero_at_1")
    ] == [0, 0, 0]


def test_a_dream_ends_where_the_model_says_and_is_cut_without_ending():
    model, recorder = recorded(lambda: toy_screens.Clock(5), 10)
    data = Experience(recorder.take(), 3)
    dream = WorldModelEnv(
        true_clock(model), 2, lambda envs, rng: data.stacks(data.starts[[0, 3]][envs]), None
    )
    dream.begin(horizon=3)
    steps = [dream.step(np.array([5, 7])) for _ in range(3)]
    assert [x.reward.tolist() for x in steps] == [[10, 40], [20, 50], [30, 40]]
    assert [x.terminated.tolist() for x in steps] == [[0, 0], [0, 1], [0, 0]]
    assert [x.truncated.tolist() for x in steps] == [[0, 0], [0, 0], [1, 1]]
    assert [tuple(x[:3]) for step in steps for x in step.episodes] == [(1, 90, 2), (0, 60, 3), (1, 40, 1)]
    times = [
        x["frames"][:, :, 0, :, 0].argmax(-1).tolist()
        for x in (steps[-1].next_observation, dream.observation)
    ]
    assert times == [[[1, 2, 3], [2, 3, 4]], [[0, 0, 0], [1, 2, 3]]]
    assert dream.first.all()


def test_the_bonus_is_the_doubt_about_the_frame():
    model, recorder = recorded(toy_screens.Clock, 5)
    data, rng = Experience(recorder.take(), 3), np.random.default_rng(0)
    for tensor in model.network.colours.parameters():
        torch.nn.init.zeros_(tensor)
    doubt, stacks = 64 * (math.log(3) - 0.02), data.stacks(data.starts[:1])
    assert model.dream(*stacks, rng, bonus=0.01).rewards == pytest.approx(0.01 * doubt / 10)
    assert model.dream(*stacks, rng, bonus=1.0).rewards == 1


def test_muon_steps_alike_in_all_directions_and_leaves_the_rest_to_adam():
    network = torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.Conv2d(2, 3, 2))
    generator, before = torch.manual_seed(0), [x.detach().clone() for x in network.parameters()]
    left, right = (torch.linalg.qr(torch.randn(rows, 3, generator=generator)).Q for rows in (3, 8))
    gradient = left @ torch.diag(torch.tensor([10, 1, 0.2])) @ right.T
    loss = (network[1].weight.flatten(1) * gradient).sum() + network[0].weight.sum()
    Muon(network, Workers()).step(loss, 0.1, OptimizerSettings(max_grad_norm=0))
    steps = [old - new.detach() for old, new in zip(before, network.parameters(), strict=True)]
    assert steps[0].item() == pytest.approx(0.1, rel=1e-3)
    lengths = left.T @ steps[2].flatten(1) @ right / (0.1 * 0.25 * 8**0.5)
    torch.testing.assert_close(lengths, torch.eye(3), atol=0.35, rtol=0)


def kept(ball, chances, others=(), following=()):
    """The cells of colour 1 after a step, without the wall of that colour in row 0.

    `ball` and `others` have just moved to their cells. `others` will surely go to `following`.
    """
    stacks = torch.zeros(1, 2, 16, 16, dtype=torch.uint8)
    stacks[:, :, 0] = 1
    for place in [*ball, *others]:
        stacks[0, 1, *place] = 1
    own = torch.full((1, 16, 16), 0.005)
    own[:, 0] = 0.995
    for place, chance in (chances | dict.fromkeys(following, 0.995)).items():
        own[0, *place] = chance
    cells = keeping_objects(torch.stack([1 - own, own], 1).log(), stacks)[0]
    assert cells[0].all()
    return {(row + 1, column) for row, column in cells[1:].nonzero().tolist()}


@pytest.mark.parametrize(
    ("chances", "places"),
    [
        pytest.param({(3, 7): 0.3, (5, 7): 0.45, (7, 7): 0.15}, {(5, 7)}, id="unlikely in each place"),
        pytest.param({(3, 7): 0.7, (7, 7): 0.6}, {(3, 7)}, id="likely in two"),
        pytest.param({(3, 7): 0.999, (7, 7): 0.995}, {(3, 7), (7, 7)}, id="surely splits"),
        pytest.param({(3, 7): 0.015}, set(), id="vanishes"),
        pytest.param({(11, 11): 0.3}, set(), id="out of reach"),
        pytest.param({(11, 11): 0.7}, {(11, 11)}, id="jumps"),
    ],
)
def test_a_ball_is_drawn_once_unless_the_model_says_otherwise(chances, places):
    assert kept([(5, 5)], chances) == places


def test_a_ball_keeps_its_shape_where_the_model_would_leave_one_cell_of_it():
    ball = [(5, 6), (6, 5), (6, 6)]
    assert kept(ball, {(8, 8): 0.6, (7, 8): 0.3, (8, 7): 0.3, (9, 9): 0.4}) == {(7, 8), (8, 7), (8, 8)}
    assert kept(ball, {(8, 8): 0.9, (8, 9): 0.9}) == {(8, 8), (8, 9)}


def test_a_wall_or_a_paddle_of_the_same_colour_is_not_taken_for_the_ball():
    assert kept([(1, 5)], {(2, 7): 0.2}) == {(2, 7)}
    paddle, moved = ({(10, x) for x in range(start, start + 6)} for start in (3, 5))
    assert kept([(5, 5)], {(7, 4): 0.4, (7, 6): 0.3}, paddle, moved) == moved | {(7, 4)}


def test_two_balls_side_by_side_are_both_kept():
    assert kept([(5, 5), (5, 8)], {(7, 3): 0.9, (7, 10): 0.8}) == {(7, 3), (7, 10)}


def test_a_large_object_is_left_to_the_model():
    assert kept([(row, 5) for row in range(3, 9)], {(row, 7): 0.4 for row in range(3, 9)}) == set()


@given(st.integers(0, 3), st.integers(1, 12), st.integers(1, 12), st.integers(1, 3), st.integers(0, 1000))
def test_what_a_model_is_sure_of_is_never_changed_by_keeping_objects(count, height, width, stack, seed):
    rng = np.random.default_rng(seed)
    frames = torch.from_numpy(rng.choice(4, (count, stack + 1, height, width), p=[0.85, 0.05, 0.05, 0.05]))
    following = frames[:, -1]
    logits = 20.0 * torch.nn.functional.one_hot(following, 4).permute(0, 3, 1, 2)
    assert torch.equal(keeping_objects(logits, frames[:, :-1].byte()), following.byte())
