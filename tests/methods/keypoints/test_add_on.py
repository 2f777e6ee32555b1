"""Agents that play from keypoints, and the bars that are meant to distract them."""

import json
import shutil
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
import toy_envs
from helpers import assert_same_run, flat, same_weights, train

import okulo
from okulo.config.planning import plan
from okulo.core import media
from okulo.core.settings.run import EnvSettings
from okulo.core.spaces import Part, Spaces
from okulo.core.workers import Workers
from okulo.envs.source import EnvSource
from okulo.evaluation.scoring import Evaluation, pool
from okulo.launch.single import built
from okulo.methods.keypoints.add_on import KeypointExtractor
from okulo.methods.keypoints.encoders import GraphEncoder, MaskedEncoder, ScatterEncoder, nodes, shares
from okulo.methods.keypoints.kinds import make_vision
from okulo.methods.keypoints.model import VisionOutput
from okulo.methods.keypoints.permakey import PermaKey
from okulo.methods.keypoints.settings import KeypointAgentSettings, PermaKeySettings, TransporterSettings
from okulo.storage import checkpoints

CATCH, SPRITES = "okulo/Catch-v0", "toy_envs:Sprites-v0"


@pytest.fixture(scope="module")
def eyes(tmp_path_factory):
    return train(
        "permakey", CATCH, out=tmp_path_factory.mktemp("eyes"), frames=1000, steps=1000, eval_every=0
    ).path


def pictures(shape, dtype=np.uint8, high=255):
    return lambda: toy_envs.AnySpaces(
        gymnasium.spaces.Box(0, high, shape, dtype), gymnasium.spaces.Discrete(2)
    )


def test_bars_have_the_published_size_colour_and_places():
    envs = EnvSource("noise", pictures((84, 84, 3)), EnvSettings(bars="both", num_envs=8)).for_training(0)
    offsets = set()
    for _ in range(60):
        for frame in envs.step(np.zeros(8, int)).next_observation["observation"]:
            for axis in (0, 1):
                lines = np.flatnonzero((frame == (128, 0, 255)).all((axis, 2)))
                assert (lines - lines[0]).tolist() == [0, 1, 2, 3, 4]
                offsets.add(int(lines[0]))
    assert offsets == set(range(79))


@pytest.mark.parametrize(
    ("env", "painted", "across"),
    [
        (pictures((20, 40)), 67, (1,)),
        (pictures((3, 20, 40)), np.array([128, 0, 255])[:, None, None], (0, 2)),
        (pictures((20, 40, 1), np.float32, 1), np.float32(67 / 255), (1, 2)),
    ],
)
def test_bars_suit_any_layout_and_each_frame_of_a_stack_has_its_own(env, painted, across):
    envs = EnvSource("noise", env, EnvSettings(bars="horizontal", frame_stack=3)).for_training(0)
    for _ in range(2):
        envs.step(np.zeros(1, int))
    rows = [
        tuple(np.flatnonzero((frame == painted).all(across))) for frame in envs.observation["observation"][0]
    ]
    assert [len(x) for x in rows] == [2, 2, 2]
    assert len(set(rows)) > 1


def test_any_method_trains_with_bars_and_its_video_shows_them():
    plain, barred = (train("ppo", CATCH, out=x, bars=x, video=f"{x}.gif") for x in ("none", "vertical"))
    assert not same_weights(plain, barred)
    for run, share in [(plain, 0), (barred, 2 / 24)]:
        frames = np.array([shot.frame for shot in media.read(run.path.with_suffix(".gif"))])
        assert (frames == (128, 0, 255)).all(3).mean() == pytest.approx(share)


def test_a_grounder_is_scored_under_the_bars_too():
    job = plan("grounder", "okulo/GridWorld-v1", {"bars": "both"})
    frames = job.source.for_evaluation(1, 0).tour()[0]["observation"]
    assert (frames == (128, 0, 255)).all(3).mean() == pytest.approx(1 - (52 / 56) ** 2)


def test_pixels_that_would_be_lost_are_refused_or_warned_of(eyes):
    signed = gymnasium.spaces.Box(-1, 1, (20, 20, 3), np.float32)
    for method, settings in [("permakey", {}), ("dqn", {"vision": eyes})]:
        with pytest.raises(okulo.UsageError, match="pixels from 0 to 1"):
            train(method, lambda: toy_envs.AnySpaces(signed, gymnasium.spaces.Discrete(2)), **settings)
    with pytest.warns(okulo.OkuloWarning, match="only the last picture"):
        train("permakey", pictures((4, 20, 20)), steps=4)


def test_a_node_is_the_mean_feature_within_the_masks_radius():
    """The default mask reaches 0.190 from its keypoint."""
    features = torch.zeros(1, 2, 200, 200)
    distances = torch.cartesian_prod(*[torch.linspace(-0.995, 0.995, 200)] * 2).norm(dim=1).view(200, 200)
    features[0, 0], features[0, 1] = distances < 0.191, distances > 0.188
    y, x, inside, rim = nodes(VisionOutput(torch.zeros(1, 1, 2), features, None), KeypointAgentSettings())[
        0, 0
    ]
    assert (y, x, inside, 0 < rim < 0.05) == (0, 0, 1, True)
    assert (
        nodes(VisionOutput(torch.zeros(1, 1, 2), features, None), KeypointAgentSettings(keypoint_std=0.001))
        .isfinite()
        .all()
    )


@pytest.mark.parametrize(("readout", "order_matters"), [("peaks", False), ("pointnet", True)])
def test_the_graph_passes_messages_and_ignores_order_only_for_peaks(readout, order_matters):
    vision, keypoints, outputs = (
        make_vision(PermaKeySettings(readout=readout), (16, 16, 3)),
        torch.rand(2, 4, 18),
        [],
    )
    for rounds in (1, 2):
        torch.manual_seed(0)
        encoder = GraphEncoder(KeypointAgentSettings(graph_rounds=rounds), vision)
        outputs.append(encoder(keypoints))
    assert not torch.allclose(*outputs)
    assert torch.allclose(encoder(keypoints.flip(1)), outputs[1], atol=1e-5) != order_matters
    moved = keypoints.clone()
    moved[:, 3, :2] += 1  # the first keypoint's output must hear of the last one's place
    assert not torch.allclose(encoder(moved)[:, :64], outputs[1][:, :64])


def test_the_cnn_sees_each_frame_of_a_stack_around_its_own_keypoints_alone():
    vision = make_vision(PermaKeySettings(), (48, 48, 3))
    encoder = MaskedEncoder(KeypointAgentSettings(keypoint_channels=8), vision, stack=2)
    keypoints, frames = torch.tensor([[[[-0.7, -0.7]], [[0.7, 0.7]]]]), torch.rand(1, 6, 48, 48)
    plain = encoder({"keypoints": keypoints, "frame": frames})
    assert not plain.view(12, 12, 8)[:3, -3:].any()
    for frame, corner in np.ndindex(2, 2):
        changed, half = frames.clone(), slice(24 * corner, 24 * corner + 24)
        changed[0, 3 * frame : 3 * frame + 3, half, half] = 0
        assert torch.equal(encoder({"keypoints": keypoints, "frame": changed}), plain) == (frame != corner)


def test_a_scattered_code_keeps_its_place_and_the_order_does_not_matter():
    encoder = ScatterEncoder(KeypointAgentSettings(), make_vision(PermaKeySettings(), (48, 48, 3)), stack=2)
    grid, cells = shares(point := torch.tensor([0.33, -0.71])), torch.linspace(-7 / 8, 7 / 8, 8)
    assert grid.count_nonzero() == 4
    torch.testing.assert_close(torch.stack([grid.sum(1) @ cells, grid.sum(0) @ cells]), point)
    stacks = torch.rand(3, 2, 4, 18)
    torch.testing.assert_close(encoder(stacks.flip(2)), encoder(stacks), atol=1e-4, rtol=0)
    assert not torch.allclose(encoder(stacks.flip(1)), encoder(stacks), atol=1e-2)
    torch.testing.assert_close(encoder(stacks[1:2]), encoder(stacks)[1:2], atol=1e-4, rtol=0)


@pytest.mark.parametrize("encoder", ["cnn", "gnn"])
def test_a_shift_moves_the_keypoints_with_their_frame(eyes, encoder):
    job = plan(
        "dqn",
        CATCH,
        {
            "vision": eyes,
            "encoder": encoder,
            "random_shift": 3,
            "frame_stack": 1,
            "device": "cpu",
            "threads": 1,
        },
    )
    with built(job, Workers(), None) as (trainer, _):
        seen = {
            name: np.zeros_like(x[:1]).repeat(200, 0) for name, x in trainer.agent.envs.observation.items()
        }
        seen["keypoints"][..., :2] = 1 / 24  # the middle of pixel 12
        seen.get("frame", np.zeros((1, 24, 24)))[:, 12, 12] = 255
        moved = trainer.agent.preprocessed(trainer.agent.replayed(seen))
    pixels = ((moved["keypoints"][:, 0, :2] + 1) * 12 - 0.5).round().long()
    assert pixels.unique().tolist() == list(range(9, 16))
    assert not moved["keypoints"][..., 2:].any()
    if encoder == "cnn":
        assert torch.equal(moved["frame"][:, 0].nonzero()[:, 1:], pixels)


def test_the_atari100k_preset_keeps_its_learner_and_protocol_behind_a_vision(eyes):
    pixels, points = (
        plan("dqn", "ALE/Pong-v5", own, preset="atari100k").config.values() for own in ({}, {"vision": eyes})
    )
    assert points["encoder"] == "scatter"
    differences = {name for name in pixels if pixels[name] != points[name]}
    assert differences == {"encoder", "screen_size", "grayscale", "normalize_observations"}


@pytest.mark.parametrize("kind", [PermaKeySettings, TransporterSettings])
def test_scatter_gets_features_only_where_a_frame_differs_from_the_background(kind):
    scenery = np.random.default_rng(0).integers(256, size=(48, 48, 3), dtype=np.uint8)
    frames = np.stack([scenery] * 5)
    for index, frame in enumerate(frames):
        frame[8 * index : 8 * index + 8] = 255
    vision = make_vision(kind(keypoints=30), scenery.shape)
    vision.find_background(frames)
    assert (vision.background.numpy() == scenery).all()
    part = Part("image", scenery.shape, "uint8", channels_last=True, scale=255.0)
    spaces = Spaces({"image": part}, None)
    seen = {}
    for encoder in ("scatter", "gnn"):
        settings = SimpleNamespace(**KeypointAgentSettings().model_dump(), normalize_observations=False)
        settings.encoder = encoder
        looked = KeypointExtractor(vision, settings, spaces).look({"image": np.stack([scenery, frames[2]])})
        seen[encoder] = np.abs(looked["keypoints"][..., 2:]).max((1, 2))
    assert seen["scatter"][0] < 1e-5 < 0.01 < min(seen["scatter"][1], *seen["gnn"])


def test_a_trained_policy_looks_only_at_the_new_frames_of_a_stack(eyes, monkeypatch):
    run = train("dqn", CATCH, vision=eyes, frame_stack=3, encoder="scatter")
    policy, fresh = okulo.load(run), okulo.load(run)
    env = gymnasium.make(CATCH)
    frames = np.array([env.reset(seed=0)[0], *(env.step(1)[0] for _ in range(5))])
    stacks = [frames[x] for x in ([0, 1, 2], [1, 2, 3], [5, 3, 4], [0, 0, 0])]
    looked, see = [], PermaKey.see
    monkeypatch.setattr(PermaKey, "see", lambda self, frames: looked.append(len(frames)) or see(self, frames))
    values = [policy.value(stack) for stack in stacks]
    assert looked == [3, 1, 2, 1]
    assert values[::-1] == pytest.approx([fresh.value(stack) for stack in stacks[::-1]], abs=1e-5)
    assert len(set(values)) == 4


def test_vision_runs_once_a_frame_and_replay_holds_what_it_would_see_again(eyes, monkeypatch):
    looked, see = [], PermaKey.see
    monkeypatch.setattr(PermaKey, "see", lambda self, frames: looked.append(frames) or see(self, frames))
    job = plan(
        "drqn",
        CATCH,
        {
            "vision": eyes,
            "num_envs": 2,
            "learning_starts": 10,
            "train_every": 2,
            "threads": 1,
            "device": "cpu",
        },
    )
    with built(job, Workers(), None) as (trainer, _):
        while trainer.status.steps < 66:
            trainer.train_step()
    frames, rows = (
        np.concatenate(looked),
        trainer.agent.replay.state_dict()["ring"]["chunks"][0]["rows"].read(),
    )
    assert trainer.agent.updates > 20
    assert len(frames) == 66 + 2 * 4  # and the opening frame of each episode
    with torch.no_grad():
        fresh = nodes(see(trainer.policy.vision, frames[:-2]), job.config.agent)
    np.testing.assert_allclose(rows["frame/keypoints"], fresh, atol=1e-4)


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("drqn", {"batch_norm": True, "prioritized": True, "priority_beta": 0.5}),
        ("drqn", {"encoder": "cnn", "keypoint_channels": 4}),
        ("ppo", {"frame_stack": 2, "encoder": "cnn", "keypoint_channels": 4}),
        ("dqn", {"frame_stack": 2}),
        ("dqn", {"frame_stack": 2, "encoder": "scatter", "random_shift": 2}),
    ],
)
def test_a_run_keeps_its_own_frozen_vision(eyes, method, settings, cli):
    shutil.copytree(eyes, "eyes")
    settings = settings | {"vision": "eyes", "lr": 0.01, "bars": "both"}
    whole = train(method, CATCH, out="whole", **settings)
    train(method, CATCH, out="halves", steps=128, **settings)
    shutil.rmtree("eyes")
    assert_same_run(train(method, CATCH, out="halves", **settings), whole)
    assert torch.equal(flat(okulo.load(whole, "last").vision), flat(okulo.load(eyes).vision))
    assert cli("eval", "whole", "--episodes", 1, "--video", "play.gif")[0] == 0
    assert cli("keypoints", "whole", "--out", "play.csv", "--frames", 3)[0] == 0
    assert okulo.load(whole).act(gymnasium.make(CATCH).reset(seed=0)[0]) in (0, 1, 2)


def test_every_setting_of_sight_acts(eyes):
    values = {
        "keypoint_std": 0.4,
        "mask_threshold": 0.9,
        "keypoint_channels": 5,
        "graph_rounds": 2,
        "batch_norm": True,
    }
    assert {*values, "vision"} == {*KeypointAgentSettings.model_fields}
    for encoder in ("gnn", "cnn", "scatter"):
        settings = {"vision": eyes, "encoder": encoder, "steps": 40, "eval_every": 0}
        plain = train("drqn", CATCH, out=encoder, **settings)
        for name in values.keys() - ({"graph_rounds"} if encoder != "gnn" else set()):
            assert not same_weights(
                plain, train("drqn", CATCH, out=encoder + name, **settings, **{name: values[name]})
            )


@pytest.mark.usefixtures("forking")
def test_workers_stay_identical(eyes):
    run = train("drqn", CATCH, vision=eyes, workers=2, batch_norm=True)
    one, other = (checkpoints.newest(run.path).state_dict(rank)["trainer"] for rank in (0, 1))
    assert all(all(map(torch.equal, one[x].values(), other[x].values())) for x in ("policy", "target"))
    assert not np.array_equal(one["envs"]["seen"]["keypoints"], other["envs"]["seen"]["keypoints"])


def test_drqn_learns_catch_from_learned_keypoints(eyes):
    """Random play scores -0.5."""
    settings = {"steps": 10_000, "num_envs": 32, "train_every": 32, "epsilon": "linear:1:0.05:4k", "tau": 0.1}
    run = okulo.train("drqn", CATCH, vision=eyes, eval_every=0, progress=False, **settings)
    assert okulo.evaluate(run, 200).mean > 0


def test_frames_are_converted_where_the_meaning_is_plain(eyes):
    grey = train("transporter", SPRITES, out="grey", grayscale=True)
    with_vector = gymnasium.spaces.Dict(
        frame=gymnasium.spaces.Box(0, 1, (3, 30, 50), np.float32), keypoints=gymnasium.spaces.Discrete(3)
    )
    for name, env, vision in [
        ("colour", CATCH, grey),
        ("larger", SPRITES, eyes),
        ("dict", lambda: toy_envs.AnySpaces(with_vector, gymnasium.spaces.Discrete(2)), eyes),
    ]:
        assert okulo.evaluate(train("drqn", env, out=name, vision=vision, steps=64), 1).episodes == 1


def test_what_does_not_fit_is_refused(eyes, cli):
    train("ppo", CATCH, out="player", steps=64)
    for words, says in [
        ((CATCH, "--vision", "player"), "--vision: player is a run of ppo, which has no keypoints"),
        ((CATCH, "--vision", "nowhere"), "--vision: nowhere is not a run"),
        (("CartPole-v1", "--vision", eyes), "A vision needs images"),
        (
            ("ALE/Pong-v5", "--vision", eyes, "--grayscale"),
            "sees colour, and this env's frames are grey",
        ),
        ((CATCH, "--encoder", "gnn"), "Add --vision"),
        ((CATCH, "--vision", eyes, "--encoder", "atari"), "must be gnn, cnn or scatter"),
        ((CATCH, "--encoder", "scatter"), "Add --vision"),
        ((CATCH, "--vision", eyes, "--encoder", "cnn", "--graph-rounds", 2), "without --encoder gnn"),
        ((CATCH, "--batch-norm"), "without --vision"),
    ]:
        status, _, errors = cli("train", "drqn", *words)
        assert (status, says in errors) == (2, True), errors
    assert (
        "needs --encoder cnn" in cli("train", "dqn", CATCH, "--vision", eyes, "--random-brightness", 0.1)[2]
    )
    assert "has no keypoints" in cli("keypoints", "player", "--out", "a.png")[2]


def test_the_median_seed_is_the_lower_of_two(cli):
    scores = {0: [(0, 2), (3, 3)], 1: [(9, 9), (9, 9)], 2: [(2, 8), (0, 8)], 3: [(7, 7), (7, 7)]}
    parts = [Evaluation(x, (1, 1), about={"seed": seed}) for seed, runs in scores.items() for x in runs]
    assert pool(parts).median_seed == {"seed": 2, "mean": 4.5, "std": pytest.approx(12.5**0.5)}
    runs = [train("drqn", "CartPole-v1", out=f"s{seed}", seed=seed).path for seed in (0, 1)]
    words = ["eval", *runs, "--episodes", 2, "--seeds", 4, 5, 6]
    median = json.loads(cli(*words, "--json")[1])["median_seed"]
    assert f"Median seed {median['seed']}: mean {median['mean']:.4g}" in cli(*words)[1]
