"""DrAC: its network, its augmentations, its objectives, and the game with a misleading cue."""

import colorsys
import json
import math
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
import toy_envs
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from helpers import assert_same_run, flat, make_policy, make_trainer, metrics, train, work_until
from PIL import Image
from torch.nn import functional as F

import okulo
from okulo.config.planning import plan
from okulo.core.settings.run import LevelSettings
from okulo.envs import doors
from okulo.envs.spaces import describe
from okulo.methods.drac import augmentations
from okulo.methods.drac.augmentations import AUGMENTATIONS, Augmenter
from okulo.methods.drac.bandit import Bandit
from okulo.methods.drac.checks import augmentations_for
from okulo.nn.distributions import BoundedGaussian, Categorical, Gaussian
from okulo.nn.resnet import ResNet
from okulo.nn.small_resnet import SmallResNet

DOORS = "okulo/Doors-v0"


def noise(shape=(64, 64, 3), actions=None, dtype=np.uint8, high=255):
    return lambda: toy_envs.AnySpaces(spaces.Box(0, high, shape, dtype), actions or spaces.Discrete(15))


def augmented(name, count=200, seed=0):
    images = torch.randint(1, 256, (count, 1, 64, 64, 3), generator=torch.manual_seed(0), dtype=torch.uint8)
    return images[:, 0], AUGMENTATIONS[name](images, np.random.default_rng(seed), 255)[:, 0]


def test_the_paper_network_has_the_published_size_and_first_weights():
    config = plan("drac", noise(), {}, preset="paper").config
    policy = make_policy(config, describe(*vars(noise()()).values()))
    assert sum(parameter.numel() for parameter in policy.parameters()) == 626_256
    logits, _ = policy.distribution({"observation": augmented("flip", 4)[0]}, torch.zeros(4, 0))
    assert policy.head.entropy(logits).item() == pytest.approx(math.log(15), abs=1e-3)
    weight = policy.actor.encoder.cnns[0].layers[4].weight  # 16 to 32 channels
    assert weight.abs().max().item() == pytest.approx(math.sqrt(6 / (9 * 48)), rel=0.01)


def test_the_resnet_computes_the_published_blocks():
    network, x = ResNet((3, 20, 13), pooled=False), torch.randn(2, 3, 20, 13)
    layers, maps = list(network.layers), x
    for stage in range(3):
        maps = F.max_pool2d(layers[4 * stage](maps), 3, 2, 1)
        for block in layers[4 * stage + 2 : 4 * stage + 4]:
            maps = maps.relu() + block.second(block.first(maps.relu()).relu())
    expected, features = maps.relu().permute(0, 2, 3, 1).flatten(1), network(x)
    torch.testing.assert_close(features, expected)
    gradients = (torch.autograd.grad(y.sum(), layers[0].weight)[0] for y in (features, expected))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("lstm", [False, True])
def test_learning_in_pieces_takes_the_step_of_the_whole_batch(lstm):
    weights = []
    for at_once in (0, 7):
        settings = {"lstm": True, "sequence_steps": 4} if lstm else {}
        trainer = make_trainer("ppo", toy_envs.Walk, value_clip=0.1, **settings)
        trainer._chunk_size = at_once
        weights.append(flat(work_until(trainer, 64).policy))
    assert not torch.equal(*weights)
    torch.testing.assert_close(*weights, atol=1e-5, rtol=0)


def test_crop_is_a_window_of_the_image_with_its_edges_repeated():
    offsets = []
    for image, result in zip(*augmented("crop", 100), strict=True):
        padded = np.pad(image, [(12, 12), (12, 12), (0, 0)], mode="edge")
        places = np.argwhere((padded[32:57, 32:57] == result[32, 32].numpy()).all(2))
        ((row, column),) = places
        assert np.array_equal(padded[row : row + 64, column : column + 64], result)
        offsets += [row, column]
    assert set(offsets) == set(range(25))


@pytest.mark.parametrize(
    ("name", "forms"),
    [("flip", lambda x: [x, x.flip(0)]), ("rotate", lambda x: [x.rot90(k) for k in range(4)])],
)
def test_flips_and_turns_are_equally_likely(name, forms):
    found = [[torch.equal(form, y) for form in forms(x)] for x, y in zip(*augmented(name), strict=True)]
    assert (np.sum(found, 1) == 1).all()
    np.testing.assert_allclose(np.mean(found, 0), 1 / len(found[0]), atol=0.1)


@pytest.mark.parametrize("name", ["cutout", "cutout-color"])
def test_a_cutout_is_the_published_box(name):
    sizes, colours = set(), set()
    for image, result in zip(*augmented(name), strict=True):
        rows, columns = (image != result).any(2).nonzero().T.tolist()
        height, width = min(rows) - 12, min(columns) - 24
        assert (max(rows) + 1, max(columns) + 1) == (12 + 2 * height, min(64, 24 + 2 * width))
        (colour,) = result[rows, columns].unique(dim=0).tolist()
        sizes, colours = sizes | {height, width}, colours | {*colour}
    assert sizes == set(range(7, 22))
    assert colours == {0} if name == "cutout" else len(colours) > 200 and max(colours) <= 254


def test_grayscale_and_random_conv_compute_what_they_say():
    images, grey = augmented("grayscale", 2)
    torch.testing.assert_close(
        grey, (images * torch.tensor([0.299, 0.587, 0.114])).sum(3, True).expand_as(grey)
    )
    dots = torch.zeros(500, 1, 5, 5, 3)
    dots[:, 0, 2, 2, 1] = 1
    responses = augmentations.random_conv(dots, np.random.default_rng(0), 1)[:, 0]
    weights = responses[:, 1:4, 1:4]
    assert responses.count_nonzero() == weights.count_nonzero() == weights.numel()
    assert weights.var(0).mean().item() == pytest.approx(1 / 27, rel=0.05)


def test_an_overlay_blends_in_smooth_clouds_by_up_to_three_fifths():
    dark, bright = (
        augmentations.overlay(torch.full((300, 1, 64, 64, 3), x), np.random.default_rng(0), 1) for x in (0, 1)
    )
    opacity = 1 - (bright - dark).flatten(1)
    assert opacity.std(1).max() < 1e-5
    assert opacity[:, 0].quantile(torch.tensor([0, 0.5, 1])) == pytest.approx([0, 0.3, 0.6], abs=0.04)
    clouds = dark[:, 0] / opacity[:, :1, None, None]
    near, far = ((clouds[:, x:] - clouds[:, :-x]).abs().mean() for x in (1, 32))
    assert near < 0.06 < 0.2 < far


def test_recolouring_agrees_with_the_standard_librarys_hsv():
    rng = np.random.default_rng(0)
    colours = np.concatenate([rng.random((300, 3)), rng.integers(3, size=(60, 3)) / 2])
    brightness, saturation, turn = rng.uniform((0.6, 0.6, -0.4), (1.4, 1.4, 0.4), (360, 3)).T
    hsv = np.array([colorsys.rgb_to_hsv(*colour) for colour in colours]).T
    changed = (hsv[0] + turn) % 1, np.minimum(hsv[1] * saturation, 1), np.minimum(hsv[2] * brightness, 1)
    result = augmentations.recoloured(*map(torch.tensor, (colours.T, brightness, saturation, turn)))
    np.testing.assert_allclose(result.T, list(map(colorsys.hsv_to_rgb, *changed)), atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "dtype", "high", "stack"),
    [
        ((12, 12, 3), np.uint8, 255, 1),
        ((3, 9, 14), np.float32, 1, 2),
        ((10, 16), np.uint8, 255, 3),
        ((8, 8, 5), np.uint8, 1, 1),
    ],
)
def test_every_augmentation_takes_every_layout(shape, dtype, high, stack):
    env = noise(shape, dtype=dtype, high=high)()
    (part,) = describe(env.observation_space, env.action_space).stacked(stack).parts.values()
    frame = torch.from_numpy(env.reset(seed=0)[0])
    images = frame.expand(16, *part.stacked_shape).clone()
    assert len(augmentations_for(part)) == 8 + (3 in shape)
    for name in augmentations_for(part):
        result = Augmenter(part)(name, images, np.random.default_rng(0))
        assert (images == frame).all()
        assert result.shape == images.shape
        assert not torch.equal(result, images)
        assert name == "random-conv" or 0 <= result.min() <= result.max() <= high * 1.0001
        assert name == "grayscale" or len(result.unique(dim=0)) > 1
        if stack > 1:
            torch.testing.assert_close(result[:, 0], result[:, -1])


def test_without_its_loss_drac_is_ppo():
    ppo, silent, none, drac = (
        flat(work_until(make_trainer(method, DOORS, **settings), 128).policy)
        for method, settings in [
            ("ppo", {}),
            ("drac", {"aug_coef": 0}),
            ("drac", {"augmentation": "none"}),
            ("drac", {}),
        ]
    )
    assert [torch.equal(ppo, other) for other in (silent, none, drac)] == [True, True, False]


def test_the_loss_is_the_published_one_and_spares_the_clean_side_unless_it_is_symmetric():
    trainer = make_trainer("drac", DOORS, aug_coef=0.3)
    batch = trainer.collector.collect(trainer.settings).whole()
    clean, other = (torch.randn(64, 1, 4, requires_grad=True) for _ in range(2))
    value, other_value = (torch.randn(64, requires_grad=True) for _ in range(2))
    (term,) = trainer.loss_terms
    batch = term.prepare(batch)

    def answering(*outputs):
        def policy(*_):
            return *outputs, None

        policy.head = trainer.policy.head
        return policy

    loss, _ = term.loss(answering(other, other_value), batch, clean, value)
    # -log pi(a | f(s)), in the mean over a from pi(s)
    expected = (
        -(clean.softmax(2) * other.log_softmax(2)).sum() / 64 + (other_value - value).square().mean() / 2
    )
    wanted = torch.autograd.grad(0.3 * expected, [other, other_value])
    *found, of_clean, of_value = torch.autograd.grad(
        loss, [other, other_value, clean, value], allow_unused=True
    )
    torch.testing.assert_close(tuple(found), wanted)
    assert of_clean is of_value is None
    assert term.loss(answering(clean, value), batch, clean, value)[0] == 0

    term.settings = term.settings.model_copy(update={"aug_symmetric": True})
    loss, _ = term.loss(answering(other, other_value), batch, clean, value)
    entropy = -(clean.softmax(2) * clean.log_softmax(2)).sum() / 64
    expected = -(clean.softmax(2) * other.log_softmax(2)).sum() / 64 - entropy
    expected = 0.3 * (expected + (other_value - value).square().mean() / 2)
    gradients = (torch.autograd.grad(x, [other, other_value, clean, value]) for x in (loss, expected))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("lstm", [{}, {"lstm": True, "sequence_steps": 4}])
def test_a_share_of_the_batch_has_the_loss_of_its_first_sequences(lstm):
    trainer = make_trainer("drac", DOORS, **lstm)
    (term,) = trainer.loss_terms
    rollout = trainer.collector.collect(trainer.settings)
    batch = term.prepare(next(rollout.minibatches(64, 4 if lstm else 1, trainer.rng)))
    sequences = np.arange(64).reshape(-1, len(batch.rnn_state))

    def loss(batch, share):
        term.settings = term.settings.model_copy(update={"aug_share": share})
        outputs = trainer.policy(batch.inputs, batch.rnn_state, batch.first)
        return term.loss(trainer.policy, batch, *outputs[:2])[0].item()

    first_quarter = batch.select(sequences[:, : sequences.shape[1] // 4])
    assert loss(batch, 0.25) == pytest.approx(loss(first_quarter, 1), rel=1e-3)
    assert loss(batch, 0.25) != pytest.approx(loss(batch, 1), rel=1e-3)


@pytest.mark.parametrize("lstm", [{}, {"lstm": True, "sequence_steps": 4}])
def test_only_that_share_is_augmented_and_each_chunk_starts_with_its_part_of_it(lstm):
    trainer = make_trainer("drac", DOORS, augmentation="random-conv", aug_share=0.25, **lstm)
    rollout = trainer.collector.collect(trainer.settings)
    batch = trainer.loss_terms[0].prepare(next(rollout.minibatches(64, 4 if lstm else 1, trainer.rng)))
    for part in (batch, *(chunk for chunk, _ in batch.chunks(16))):
        differs = (part.extras["augmented/observation"] != part.inputs["observation"]).flatten(1).any(1)
        count = len(part.rnn_state)
        assert (differs.view(-1, count) == (torch.arange(count) < count // 4)).all()


@pytest.mark.parametrize("sides", [(64, 64), (25, 31), (3, 3)])
def test_the_small_resnet_sees_every_corner(sides):
    torch.manual_seed(0)
    network = SmallResNet((3, *sides))
    images = torch.rand(8, 3, *sides, requires_grad=True)
    features = network(images)
    assert features.shape == (8, network.size)
    features.sum().backward()
    assert images.grad.abs().sum((0, 1)).min() > 0


def test_the_small_resnet_keeps_its_small_first_weights():
    policy = make_trainer("ppo", DOORS, encoder="resnet-small").policy
    first = policy.actor.encoder.cnns[0].first[0].weight
    assert 0.9 < first.abs().max() / math.sqrt(6 / (27 + 144)) <= 1


def test_each_heads_divergence_is_torchs():
    kl, normal = torch.distributions.kl_divergence, torch.distributions.Normal
    ones, others = torch.rand(2, 5, 2, 3) + 0.1
    expected = kl(normal(*ones.unbind(1)), normal(*others.unbind(1))).sum(1).mean()
    torch.testing.assert_close(BoundedGaussian(1, 3).divergence(ones, others), expected)
    expected = kl(normal(ones[:, 0], 1), normal(others[:, 0], 1)).sum(1).mean()
    torch.testing.assert_close(Gaussian(1, 3).divergence(ones[:, 0], others[:, 0]), expected)
    expected = kl(*(torch.distributions.Categorical(logits=x) for x in (ones, others))).sum(1).mean()
    torch.testing.assert_close(Categorical(1, (3, 3)).divergence(ones, others), expected)


def test_only_rad_shows_ppo_the_augmented_images():
    for objective in ("drac", "rad"):
        trainer = work_until(make_trainer("drac", DOORS, objective=objective), 64)
        batch = trainer.collector.collect(trainer.settings).whole()
        _, terms = trainer.loss(trainer.loss_terms[0].prepare(batch), 0.2)
        assert (
            torch.allclose(terms["ratios"], torch.ones(64))
            == ("aug_policy_loss" in terms)
            == (objective == "drac")
        )


def test_ucb_tries_every_arm_and_then_weighs_reward_against_rarity():
    bandit = Bandit("abc")
    for arm, reward in zip("abc", (-3.0, -1.0, -2.0), strict=True):
        assert bandit.choose(0.1) == arm
        bandit.pay(arm, reward, window=2)
    for reward in (5.0, -1.9, -1.9):  # the first is then forgotten
        assert bandit.choose(0.1) == "b"
        bandit.pay("b", reward, window=2)
    even = 0.1 / (math.sqrt(math.log(7) / 2) - math.sqrt(math.log(7) / 5))
    assert [bandit.choose(even * factor) for factor in (0.99, 1.01)] == ["b", "c"]


def test_ucb_pays_an_augmentation_with_the_next_rollouts_returns():
    trainer = make_trainer("drac", DOORS, augmentation="ucb")
    for reward in range(9):
        chosen = trainer.loss_terms[0].start_rollout(
            SimpleNamespace(returns=torch.tensor([-reward, 3.0 * reward]))
        )
    paid = trainer.loss_terms[0].state_dict()["bandit"]["rewards"]
    assert paid == {name: [index + 1] for index, name in enumerate([*AUGMENTATIONS][:8])}
    assert [name for name, share in chosen.items() if share] == ["augmentation/color-jitter"]


@pytest.mark.parametrize("change", [{"ucb_exploration": 100}, {"ucb_window": 1}])
def test_the_bandits_settings_act(change):
    choices = []
    for settings in ({}, change):
        trainer = make_trainer("drac", DOORS, augmentation="ucb", **settings)
        rewards = torch.tensor([0.0, 9, *[1] * 7, *[0.5] * 5])
        choices.append([trainer.loss_terms[0].start_rollout(SimpleNamespace(returns=x)) for x in rewards])
    assert choices[0] != choices[1]


@pytest.mark.usefixtures("without_kinds")
def test_it_trains_on_mixed_observations_with_memory_and_continuous_actions():
    parts = spaces.Dict({"eye": spaces.Box(0, 255, (9, 9), np.uint8), "arm": spaces.Box(-1, 1, (2,))})
    settings = {"augmentation": "ucb", "lstm": True, "encoder": "resnet-pooled", "epochs": 1, "eval_every": 0}

    def env():
        return toy_envs.AnySpaces(parts, spaces.Box(-1, 1, (2,)))

    train("drac", env, "halves", steps=256, **settings)
    assert_same_run(*(train("drac", env, out, steps=512, **settings) for out in ("halves", "whole")))
    rows = metrics("whole")
    assert sum(row["train/augmentation/flip"] for row in rows[:7]) == 1
    assert "train/augmentation/grayscale" not in rows[0]
    assert Image.open("whole/media/augmentations.png").height > 8 * 126


@pytest.mark.filterwarnings("ignore:The grounder learned nothing")
def test_ltl_takes_the_loss_too():
    run = train("ltl", "okulo/GridWorld-v1", steps=384, augmentation="cutout", eval_every=0)
    assert metrics(run)[-1]["train/aug_value_loss"] > 0
    assert (run.path / "media/augmentations.png").exists()


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ("drac CartPole-v1", "needs images"),
        ("drac ALE/Pong-v5 --augmentation grayscale", "needs RGB"),
        ("drac okulo/Catch-v0 --vision eyes", "sees keypoints"),
        ("drac okulo/Catch-v0 --augmentation blur", "'cutout-color'"),
        ("drac okulo/Catch-v0 --objective rad --aug-coef 1", "no effect without --objective drac"),
        ("drac okulo/Catch-v0 --ucb-window 3", "no effect without --augmentation ucb"),
        ("ltl okulo/GridWorld-v1 --learner a2c --augmentation crop", "no effect with --learner a2c"),
        ("ppo okulo/Catch-v0 --num-levels 5", "for envs with levels only"),
        (f"ppo {DOORS} --difficulty hard", "for Procgen only"),
        (f"ppo {DOORS} --num-levels 0 --start-level 4", "no effect without --num-levels"),
        (f"ppo {DOORS} --start-level 2147483647", "may add up to at most"),
        (f"ppo {DOORS} --env-kwargs num_levels=3", "Train with --num-levels"),
    ],
)
def test_what_makes_no_sense_is_refused(cli, tmp_path, words, says):
    status, _, error = cli("train", *words.split())
    assert (status, says in error, list(tmp_path.iterdir())) == (2, True, []), error


@pytest.mark.parametrize(
    ("levels", "share"), [({}, 1), ({"num_levels": 0}, 0.25), ({"start_level": 1000}, 0.25)]
)
def test_the_floor_tells_the_open_door_in_the_first_levels_only(levels, share):
    envs = doors.DoorsEnvs(2000, 0, False, None, LevelSettings(**levels))
    screens = envs.observation["observation"]
    floors = (screens[:, 0, 0, None] == doors.FLOORS).all(2).argmax(1)
    gaps = (screens[:, *(doors.DOORS * doors.CELL).T] != 255).any(2)
    assert (gaps.sum(1) == 1).all()
    assert (floors == gaps.argmax(1)).mean() == pytest.approx(share, abs=0.06)


def test_doors_pays_the_open_door_and_cuts_a_dawdler():
    check_env(gymnasium.make(DOORS).unwrapped)
    level = next(x for x in range(1000) if doors.layout(x) == (1, 1, 2, 2))
    env = gymnasium.make(DOORS, start_level=level, num_levels=1)
    for actions, end in [
        ([1, 1], (1, True, False)),
        ([0, 0], (-1, True, False)),
        ([0, 2] * 5, (0, False, True)),
    ]:
        env.reset()
        assert [env.step(action)[1:4] for action in actions] == [(0, False, False)] * (len(actions) - 1) + [
            end
        ]


def test_drac_ignores_the_cue_that_misleads_ppo(cli):
    for method in ("ppo", "drac"):
        okulo.train(method, DOORS, out=method, steps=20_000, eval_every=20_000, progress=False)
    parts = json.loads(cli("eval", "ppo", "drac", "--episodes", 200, "--json")[1])["parts"]
    assert [(x["levels"], x["temperature"]) for x in parts] == [("unseen", 1), ("training", 1)] * 2
    assert parts[0]["mean"] < 0.2 < 0.7 < min(part["mean"] for part in parts[1:])
    last = metrics("ppo")[-1]
    assert last["eval/unseen/mean"] < 0.2 < 0.7 < last["eval/mean"]
    assert "levels  unseen  training" in cli("eval", "drac")[1]
    assert okulo.evaluate("ppo", 200, levels="Training").mean == parts[1]["mean"]
