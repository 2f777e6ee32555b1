"""PermaKey and Transporter: known answers, and what they learn from drawn sprites."""

import math

import numpy as np
import pytest
import torch
import toy_envs
from helpers import flat, make_trainer, metrics, same_weights, train, work_until
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import okulo
from okulo.config.planning import plan
from okulo.core.settings.schedule import parse_schedule
from okulo.envs.footage import FrameSequence
from okulo.methods.keypoints import scoring
from okulo.methods.keypoints.evaluator import VisionEvaluator
from okulo.methods.keypoints.kinds import make_vision
from okulo.methods.keypoints.layers import blobs, expected_points
from okulo.methods.keypoints.model import in_pixels
from okulo.methods.keypoints.peaks import find_peaks
from okulo.methods.keypoints.permakey import PointNet, Predictor
from okulo.methods.keypoints.settings import PermaKeySettings, TransporterSettings
from okulo.methods.keypoints.transporter import draw_pairs, transport
from okulo.storage import checkpoints

SPRITES, CATCH = "toy_envs:Sprites-v0", "okulo/Catch-v0"
METHODS = ["permakey", "transporter"]


@pytest.mark.parametrize("head", ["joint", "marginal"])
def test_flat_scores_give_the_centre_and_a_spike_its_cell(head):
    scores = torch.zeros(1, 2, 21, 21)
    scores[0, 1, 3, 20] = 1000
    pixels = in_pixels(expected_points(scores, head).numpy(), 84, 84)
    np.testing.assert_allclose(pixels[0], [(41.5, 41.5), (13.5, 81.5)], atol=1e-3)


def test_the_marginal_head_averages_before_its_softmax():
    scores = torch.tensor([[[[2.0, -2.0], [0.0, 0.0]]]])
    assert expected_points(scores, "marginal")[0, 0].tolist() == pytest.approx([0, -math.tanh(1) / 2])


def test_a_blob_is_one_over_e_at_its_width():
    assert blobs(torch.tensor([[[-0.5, 0.2]]]), 0.3, (2, 2))[0, 0, 0, 1] == pytest.approx(1 / math.e)


def test_a_cell_has_no_part_in_its_own_prediction():
    predictor, cells = Predictor(4, (8, 8)).eval(), torch.rand(1, 5, 5, 4)
    changed = cells.clone()
    changed[0, 2, 2] += 1
    moved = (predictor(cells) != predictor(changed)).any(3)[0]
    assert moved.nonzero().tolist() == [[y, x] for y in (1, 2, 3) for x in (1, 2, 3) if (y, x) != (2, 2)]


def test_sampled_cells_and_whole_maps_are_one_predictor():
    class EveryCell:
        places = iter(np.indices((3, 4)).reshape(2, -1, 1)[:, :11])

        def integers(self, side, size):
            return next(self.places)

    predictor, cells = Predictor(4, (8, 8)), torch.rand(1, 3, 4, 4)
    predictor(torch.rand(4, 3, 4, 4))  # so that batch norm has statistics to fold
    errors = (predictor.eval()(cells) - cells).square().mean(3).flatten()
    torch.testing.assert_close(predictor.loss(cells, 11, EveryCell()), errors[:11].mean())


def test_no_loss_reaches_another_part():
    vision = make_vision(
        PermaKeySettings(readout="pointnet", decoder="conv", pointnet_starts=0), (16, 16, 3)
    ).train()
    sequence = FrameSequence(
        np.random.default_rng(0).integers(256, size=(4, 16, 16, 3), dtype=np.uint8), np.arange(4) == 0
    )
    figures = vision.losses(sequence, 4, np.random.default_rng(0))[1]
    owners = {
        "prediction_loss": {"predictors"},
        "pointnet_loss": {"pointnet"},
        "reconstruction_loss": {"encoder", "autoencoder"},
    }
    names, parameters = zip(*vision.named_parameters(), strict=True)
    for loss, parts in owners.items():
        found = torch.autograd.grad(figures[loss], parameters, allow_unused=True, retain_graph=True)
        assert {name.split(".")[0] for name, x in zip(names, found, strict=True) if x is not None} == parts


def test_the_predictors_and_pointnet_take_turns():
    vision = make_vision(PermaKeySettings(readout="pointnet", pointnet_starts=0.5), (16, 16, 3))
    rng = np.random.default_rng(0)
    sequence = FrameSequence(rng.integers(256, size=(4, 16, 16, 3), dtype=np.uint8), np.arange(4) == 0)
    for vision.progress, learner in [(0.49, "prediction_loss"), (0.5, "pointnet_loss")]:
        assert vision.train().losses(sequence, 4, rng)[1].keys() == {learner, "loss"}
        assert vision.eval().losses(sequence, 4, rng)[1].keys() == {
            "prediction_loss",
            "pointnet_loss",
            "loss",
        }


def test_pointnet_starts_with_a_fresh_adam_and_only_then_can_an_epoch_be_best(monkeypatch):
    settings = {"readout": "pointnet", "pointnet_starts": 0.5, "steps": 64, "batch_size": 8, "lr": 0.01}
    trainer = work_until(make_trainer("permakey", CATCH, **settings), 32)
    before = trainer.optimizer.flat.clone()
    trainer.train_step()
    assert (trainer.optimizer.flat - before).abs().max() == pytest.approx(0.01, rel=0.01)
    monkeypatch.setattr(VisionEvaluator, "validate", lambda self, trainer: {"loss": trainer.steps})
    assert okulo.evaluate(train("permakey", CATCH, eval_every=8, **settings), 1).about["step"] == 32


def test_pointnet_alone_recovers_three_blobs():
    torch.manual_seed(0)
    network = PointNet(PermaKeySettings(keypoints=3, layers=0, patch_sizes=2))
    optimizer = torch.optim.SGD(network.parameters(), lr=3, momentum=0.9)
    for _ in range(250):
        true = torch.rand(8, 3, 2) * torch.tensor([0.3, 1.6]) + torch.tensor(
            [(-0.8, -0.8), (-0.15, -0.8), (0.5, -0.8)]
        )
        points = expected_points(network(blobs(true, 0.2, (48, 48)).sum(1, keepdim=True)), "joint")
        loss = (blobs(points, 0.2, (12, 12)).sum(1) - blobs(true, 0.2, (12, 12)).sum(1)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert scoring.hits(points.detach().numpy(), true.numpy(), 0.15).mean() > 2.5


def test_centring_turns_a_wide_objects_two_ends_into_its_middle():
    frames, errors = np.zeros((1, 84, 84, 3), np.uint8), np.full((1, 84, 84), 0.2, np.float32)
    frames[0, 10:15, 30:51], frames[0, 60:63, 7:10] = 200, 200
    errors[0, 12, [30, 50]] = 1, 0.9
    plain, centred = (in_pixels(find_peaks(errors, 2, x), 84, 84)[0] for x in (None, frames))
    np.testing.assert_allclose(plain, [(12, 30), (12, 50)], atol=1e-3)
    np.testing.assert_allclose(centred, [(12, 40), (61, 8)], atol=0.3)
    np.testing.assert_array_equal(*find_peaks(errors, 4, frames)[0].reshape(2, 2, 2))  # spare ones repeat


def test_transport_keeps_the_source_but_for_the_keypoints():
    source, target, none = torch.rand(1, 3, 4, 4), torch.rand(1, 3, 4, 4), torch.zeros(1, 2, 4, 4)
    last = none.clone()
    last[:, 1] = 1
    assert torch.equal(transport(source, target, none, none), source)
    assert torch.equal(transport(source, target, torch.rand(1, 2, 4, 4), last), target)
    assert not transport(source, target, last, none).any()


@given(st.lists(st.integers(1, 250), min_size=1, max_size=5), st.integers(0, 100))
def test_a_pair_is_from_the_two_halves_of_a_window_in_one_clip(lengths, seed):
    clips = np.repeat(np.arange(len(lengths)), lengths)
    before, after = draw_pairs(np.diff(clips, prepend=-1) > 0, 200, np.random.default_rng(seed))
    assert (clips[before] == clips[after]).all()
    assert ((after - before <= 98) & ((after > before) | (np.array(lengths)[clips[before]] == 1))).all()


@given(st.lists(st.integers(1, 60), min_size=3, max_size=30))
def test_a_split_shares_no_frame_and_leaves_no_part_empty(lengths):
    first = np.concatenate([np.arange(length) == 0 for length in lengths])
    parts = FrameSequence(np.arange(len(first)), first).split()
    assert np.concatenate([part.frames for part in parts]).tolist() == list(range(len(first)))
    assert all(len(part.first) == len(part.frames) > 0 and part.first[0] for part in parts)


def test_a_split_falls_between_episodes():
    first = np.arange(1001) % 11 == 0
    assert [part.frames[0] % 11 for part in FrameSequence(np.arange(1001), first).split()] == [0, 0, 0]


def paper(method, **settings):
    job = plan(method, "ALE/MsPacman-v5", settings, preset="paper")
    return make_vision(job.config.agent, (84, 84, 3))


def layers(module):
    kinds = nn.Conv2d | nn.ConvTranspose2d | nn.Linear
    found = [x for x in module.modules() if isinstance(x, kinds)]
    return [
        x.out_features if isinstance(x, nn.Linear) else (x.out_channels, x.kernel_size[0], x.stride[0])
        for x in found
    ]


def test_the_paper_presets_have_the_published_layers():
    vision, encoder = paper("permakey"), [(32, 4, 1), (64, 3, 2), (64, 3, 2), (128, 3, 1)]
    assert layers(vision.encoder) == encoder
    assert vision.autoencoder.code.weight.shape == (2 * 32, 21 * 21 * 128)
    assert layers(vision.autoencoder.decoder) == [
        441,
        (128, 3, 1),
        (64, 3, 1),
        (64, 3, 1),
        (32, 3, 1),
        (16, 4, 1),
        (3, 4, 1),
    ]
    assert [layers(x) for x in vision.predictors] == [[1024, 512, 256, 128], [2048, 512, 256, 256]]
    assert layers(vision.pointnet) == [*encoder, (7, 1, 1)]
    deconv = paper("permakey", decoder="deconv").autoencoder.decoder
    assert layers(deconv) == [225, (128, 4, 1), (64, 4, 2), (64, 4, 2), (32, 4, 1), (3, 4, 1)]
    assert deconv(torch.zeros(1, 32)).shape == (1, 3, 84, 84)
    vision, features = paper("transporter"), [(16, 3, 1), (16, 3, 1), (32, 3, 2), (32, 3, 1)]
    assert (layers(vision.features), layers(vision.scores)) == (features, [*features, (7, 1, 1)])
    assert layers(vision.decoder) == [(128, 3, 1), (128, 3, 1), (64, 3, 1), (32, 3, 1), (3, 3, 1)]
    agent = plan("drqn", "ALE/MsPacman-v5", {"vision": "eyes"}, preset="paper").config
    assert (agent.envs.env_kwargs, agent.agent.encoder) == ({"max_num_frames_per_episode": 4 * 4000}, "cnn")
    assert parse_schedule("inverse:2e-4:0.85:10k")(25_000, 1) == pytest.approx(2e-4 / 2.7)


@pytest.mark.parametrize(
    ("method", "decoder"), [("permakey", "conv"), ("permakey", "deconv"), ("transporter", "")]
)
def test_the_paper_networks_lower_their_losses_on_one_batch(method, decoder):
    settings = {"network": "paper", "head": "marginal", "screen_size": 28, "lr": 1e-3, "batch_size": 2}
    if decoder:
        settings |= {"decoder": decoder, "readout": "pointnet", "cells": 0}
        settings |= {"pointnet_starts": 0, "pointnet_peak": 0}
    trainer, rows = make_trainer(method, SPRITES, **settings), []
    for _ in range(8):
        trainer.rng = np.random.default_rng(0)
        rows.append(trainer.train_step().metrics)
    assert all(rows[-1][name] < rows[0][name] for name in rows[0] if "loss" in name)


def test_the_vaes_code_is_not_thrown_off_and_a_vanished_deviation_can_recover():
    trainer = make_trainer("permakey", SPRITES, decoder="conv", vae_loss="paper")
    assert max(trainer.train_step().metrics["kl"] for _ in range(5)) < 20
    code = trainer.vision.autoencoder.code
    with torch.no_grad():
        code.weight.zero_()
        code.bias.copy_(torch.tensor([0, -200]).repeat_interleave(32))
    kl = trainer.vision.losses(trainer.parts[0], 2, trainer.rng)[1]["kl"]
    assert kl.item() == pytest.approx(32 * 199.5)
    assert torch.autograd.grad(kl, code.bias)[0][32:].tolist() == [-1] * 32


@pytest.mark.parametrize("env", [CATCH, "ALE/MsPacman-v5"])
def test_only_the_paper_preset_keeps_the_loss_that_collapses(env):
    plans = [plan("permakey", env, {"decoder": "deconv"}, preset=preset) for preset in (None, "paper")]
    assert [job.config.agent.vae_loss for job in plans] == ["calibrated", "paper"]


def test_the_vae_of_the_default_loss_keeps_small_objects_in_its_code():
    trainer = make_trainer("permakey", SPRITES, decoder="conv", frames=500, steps=4000, screen_size=16)
    rows = [trainer.train_step().metrics for _ in range(400)][-50:]
    assert np.mean([row["unexplained"] for row in rows]) < 0.9  # 1 for a code without information
    assert np.mean([row["kl"] for row in rows]) > 2


@pytest.fixture
def labels():
    np.savez("labels.npz", **toy_envs.labelled_sprites())
    return "labels.npz"


@pytest.mark.parametrize("bars", ["none", "both"])
def test_permakey_finds_small_wide_and_still_objects(labels, bars, cli):
    run = train("permakey", SPRITES, keypoints=3, frames=500, steps=1500, eval_every=0, bars=bars)
    result = okulo.evaluate(run, labels=labels)
    assert result.recall > (0.85 if bars == "none" else 0.7)
    assert result.precision == pytest.approx(result.recall)
    assert result.measures["random_points/recall"] < result.measures["fixed_points/recall"] < 0.4
    untrained = train("permakey", SPRITES, out="untrained", keypoints=3, steps=4, lr=1e-12, bars=bars)
    assert okulo.evaluate(untrained, labels=labels).recall < result.recall - 0.2
    assert ("on_bars" in result.measures) == (bars == "both")
    assert "over 30 frames\n  recall" in cli("eval", run.path, "--labels", labels)[1]


def test_the_error_map_learns_to_overlook_what_is_regular():
    trainer = make_trainer("permakey", SPRITES, steps=1000, frames=300, bars="horizontal")
    frames = toy_envs.labelled_sprites()["frames"]
    is_object = frames[..., 2] != 70
    frames[:, 15:18] = 128, 0, 255

    def bar_over_objects():
        heat = np.array(trainer.vision.survey(frames)[1])
        return heat[:, 15:18].mean() / heat[is_object].mean()

    before = bar_over_objects()
    work_until(trainer, 1000)
    assert bar_over_objects() < before / 2


def test_transporter_finds_what_moves_most():
    run = train(
        "transporter",
        SPRITES,
        frames=1000,
        steps=3000,
        batch_size=8,
        keypoints=4,
        keypoint_std=0.2,
        eval_every=0,
    )
    sprites = toy_envs.labelled_sprites()
    points = okulo.keypoints.load(run).locate(sprites["frames"])
    assert scoring.hits(points, sprites["centres"][:, 1:2], 5).mean() > 0.9


def test_scores_match_one_to_one():
    centres = np.array([[(0, 0), (0, 8), (np.nan, np.nan)]])
    assert scoring.hits(np.array([[(0, 4), (50, 50)]]), centres, 6) == 1
    assert scoring.hits(np.array([[(0, 4), (0, 14), (0, 1)]]), centres, 6) == 2
    labels = scoring.Labels(np.zeros((3, 84, 84, 3)), np.array([[(10, 10)], [(10, 20)], [(70, 70)]], float))
    fixed = [scoring.best_fixed_points(labels, count, 6) for count in (1, 2)]
    assert [scoring.hits([x] * 3, labels.centres, 6).tolist() for x in fixed] == [[1, 1, 0], [1, 1, 1]]


@pytest.mark.parametrize("method", METHODS)
def test_locate_takes_frames_of_any_size_and_kind(method):
    finder = okulo.keypoints.load(train(method, SPRITES))
    frames = toy_envs.labelled_sprites(3)["frames"]
    points = finder.locate(frames)
    assert (points.shape, points.dtype) == ((3, 2, 2), np.float32)
    large = finder.locate(frames.repeat(2, 1).repeat(5, 2))
    np.testing.assert_allclose(large, (points + 0.5) * (2, 5) - 0.5, atol=1e-3)
    alpha = np.concatenate([frames, frames[..., :1]], 3)
    for same in (frames / 255, frames.astype(np.uint16) * 257, alpha, list(frames), torch.tensor(frames)):
        np.testing.assert_array_equal(finder.locate(same), points)
    assert finder.locate(frames[0]).shape == (2, 2)
    assert finder.locate(frames[:0]).shape == (0, 2, 2)
    assert np.isfinite(finder.locate(np.zeros((2, 1, 7, 3), np.uint8))).all()
    with pytest.warns(okulo.OkuloWarning, match="grey"):
        assert finder.locate(frames[..., 0]).shape == (3, 2, 2)
    for bad, says in [
        (frames * np.nan, "from 0 to 1"),
        (frames.transpose(0, 3, 1, 2), "shape"),
        ("x", "shape"),
    ]:
        with pytest.raises(okulo.UsageError, match=says):
            finder.locate(bad)


def test_early_stopping_keeps_the_best_epoch():
    run = train("transporter", CATCH, steps=50_000, eval_every=32, patience=2, lr=0.05)
    losses = [row["eval/loss"] for row in metrics(run) if "eval/loss" in row]
    assert run.steps == 32 * len(losses) == run.best_step + 64 < 50_000
    assert run.best_score == min(losses)
    assert "eval/test/loss" in metrics(run)[-1] | metrics(run)[-2]
    rows = metrics(run)
    assert okulo.resume(run, progress=False).steps == run.steps
    assert metrics(run) == rows
    assert not torch.equal(flat(okulo.load(run)), flat(okulo.load(run, "last")))
    assert okulo.resume(run, steps=60_000, progress=False).steps > run.steps


def test_held_out_frames_never_reach_the_weights():
    plain, other = (make_trainer("permakey", SPRITES) for _ in range(2))
    for part in other.parts[1:]:
        part.frames[:] = 0
    assert torch.equal(*(flat(work_until(trainer, 40).policy) for trainer in (plain, other)))
    losses = [VisionEvaluator(x.vision.settings, x.policy).validate(x)["loss"] for x in (plain, other)]
    assert losses[0] != losses[1]


def test_evaluation_leaves_a_vision_alone():
    on, off = (train("permakey", CATCH, out=f"every-{n}", eval_every=n, readout="pointnet") for n in (32, 0))
    assert same_weights(on, off)


@pytest.mark.usefixtures("forking")
def test_workers_end_early_together_with_one_vision():
    run = train("permakey", CATCH, workers=2, steps=50_000, eval_every=32, patience=1, lr=0.3)
    one, other = (checkpoints.newest(run.path).state_dict(rank)["trainer"]["policy"] for rank in (0, 1))
    assert run.steps < 50_000
    assert all(map(torch.equal, one.values(), other.values()))


OTHER_VALUES = {
    "optimizer": "rmsprop", "optimizer_eps": 0.01, "lr": 0.1, "max_grad_norm": 1e-4, "keypoints": 3,
    "grayscale": True, "screen_size": 32, "batch_size": 2, "network": "paper", "head": "marginal",
    "keypoint_std": 0.3, "readout": "peaks", "layers": 1, "patch_sizes": "2,3", "cells": 0,
    "decoder": "deconv", "frames": 50, "latent_size": 4, "kl_weight": 0, "pointnet_starts": 0.5,
    "vae_loss": "paper", "pointnet_peak": 0,
    "weight_decay": 0.5, "adam_betas": "0.5,0.9", "rmsprop_alpha": 0.5,
}  # fmt: skip


@pytest.mark.parametrize(
    ("method", "group"), [("permakey", PermaKeySettings), ("transporter", TransporterSettings)]
)
def test_every_setting_acts(method, group):
    of_permakey = {"readout": "pointnet", "decoder": "conv", "pointnet_starts": 0}
    base = {"screen_size": 28} | (of_permakey if method == "permakey" else {})

    def trained(settings):
        return flat(work_until(make_trainer(method, SPRITES, **settings), 8).policy)

    plain = trained(base)
    for name in group.model_fields.keys() - {"policy", "epsilon", "patience", "centre_peaks"}:
        changed = base | {name: OTHER_VALUES[name]} | ({"patch_sizes": 2} if name == "layers" else {})
        if name == "readout":
            del changed["pointnet_starts"]
        needs = {"optimizer": "rmsprop"} if name == "rmsprop_alpha" else {}
        assert not torch.equal(trained(changed | needs), trained(base | needs) if needs else plain), name


def test_peaks_are_centred_unless_told_otherwise():
    frames = toy_envs.labelled_sprites(2)["frames"]
    points = [make_trainer("permakey", SPRITES, centre_peaks=x).vision.locate(frames) for x in (True, False)]
    assert not np.array_equal(*points)


@pytest.mark.usefixtures("without_probe")
def test_a_saved_policy_plays_for_the_recording():
    """The player is grey and stacks frames, and the vision sees single frames in colour."""
    played = []

    def watch(env):
        env.step = lambda action, step=env.step: played.append(action) or step(action)
        return env

    player = train("ppo", "ALE/Pong-v5", out="player", steps=64, eval_every=0, lr=0.1)
    for epsilon, is_varied in [(0, False), (1, True)]:
        played.clear()
        settings = {"policy": player, "epsilon": epsilon, "frames": 40, "steps": 4, "wrappers": [watch]}
        train("permakey", "ALE/Pong-v5", out=f"eyes-{epsilon}", **settings)
        assert (len(set(played)) > 3) == is_varied
    with pytest.raises(okulo.UsageError, match="--policy player is for"):
        train("permakey", CATCH, policy=player)


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ("permakey CartPole-v1", "A vision needs images"),
        ("ppo CartPole-v1 --bars both", "--bars needs images"),
        (f"permakey {CATCH} --frame-stack 4", "no effect on a method that does not play"),
        (f"permakey {CATCH} --head joint", "without --readout pointnet"),
        (f"permakey {CATCH} --kl-weight 0", "without --decoder"),
        (f"permakey {CATCH} --layers 0,2", "at most 1"),
        (f"permakey {CATCH} --layers 1", "a size up to 8 for each"),
        (f"permakey {CATCH} --patch-sizes 2,8", "too small"),
        (f"permakey {CATCH} --decoder deconv", "at least 28"),
        (f"permakey {CATCH} --patience 3 --eval-every 0", "--patience has no effect"),
        (f"transporter {CATCH} --frames 8 --num-envs 8", "Nothing moves"),
        (f"permakey {CATCH} --keypoints 0", "--keypoints"),
        (f"permakey {CATCH} --policy nowhere", "--policy: nowhere is not a run"),
        ("permakey ALE/Pong-v5 --frames 1e7 --screen-size 0", "Lower --frames"),
    ],
)
def test_refusals(cli, words, says, tmp_path):
    status, _, errors = cli("train", *words.split())
    assert (status, says in errors) == (2, True), errors
    assert not list(tmp_path.iterdir())


def test_bad_labels_are_refused_with_the_cause(cli, labels):
    run, good = train("permakey", SPRITES), toy_envs.labelled_sprites(2)
    cases = {
        "has no centres": {"frames": good["frames"]},
        "they have float64": good | {"frames": good["frames"] / 255},
        r"and \[1, 3, 2\]": good | {"centres": good["centres"][:1]},
        "mark no object": good | {"centres": good["centres"] * np.nan},
        "outside their frames": good | {"centres": good["centres"] * 5},
        "all within 1": good | {"centres": good["centres"] / 48},
        "Object arrays": good | {"centres": np.array([{}])},
    }
    for says, arrays in cases.items():
        np.savez("bad.npz", **arrays)
        with pytest.raises(okulo.UsageError, match=says):
            okulo.evaluate(run, labels="bad.npz")
    assert "No such file" in cli("eval", run.path, "--labels", "missing.npz")[2]
    assert "not a zip file" in cli("eval", run.path, "--labels", run.path / "config.toml")[2]
    assert "--episodes has no effect" in cli("eval", run.path, "--labels", labels, "--episodes", 3)[2]
