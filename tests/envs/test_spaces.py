"""Every kind of observation and action, and the encoders for them."""

import functools

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import (
    AGENTS,
    CONTINUOUS,
    ON_POLICY,
    flat,
    make_policy,
    make_trainer,
    same_weights,
    train,
    work_until,
)
from torch import nn
from toy_envs import AnySpaces

import okulo
from okulo.config.planning import plan
from okulo.core.workers import Workers
from okulo.envs.spaces import describe
from okulo.nn.encoders import _CNN, Encoder, _Points
from okulo.nn.preprocess import Preprocess


def image(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


VECTOR = spaces.Box(-1, 1, (3,))
MIXED = spaces.Dict(
    {
        "camera.front": image(9, 14, 3),
        "arm": spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(-1, 1, (2, 2), np.float64)]),
        "keys": spaces.MultiDiscrete([2, 4], start=[1, 0]),
    }
)
OBSERVATIONS = [
    spaces.Box(-1, 1, ()),
    spaces.Box(-5, 5, (2,), np.int64),
    spaces.Discrete(4, start=10),
    spaces.MultiBinary(3),
    spaces.Tuple([spaces.Discrete(2), VECTOR]),
    image(128),
    image(5, 40),
    image(3, 10, 17),
    image(70, 90, 1),
    image(2, 12, 12, 3),
    spaces.Box(0, 1, (7, 7, 12)),
]
BOUNDED = spaces.Box(np.float32([[2, -1]]), np.float32([[5, -0.5]]))
ACTIONS = [
    spaces.Discrete(3, start=-5),
    spaces.MultiDiscrete([[2, 5]], start=[[1, -2]]),
    spaces.MultiBinary(3),
    BOUNDED,
    spaces.Box(np.array([-np.inf, 0]), np.array([np.inf, np.inf]), dtype=np.float64),
    spaces.Box(0, 1, ()),
]


def trains_and_acts(method, observations, actions, **settings):
    """The env refuses any action outside its space."""
    env = functools.partial(AnySpaces, observations, actions)
    run = train(method, env, steps=64, **settings)
    policy = okulo.load(run)
    for temperature in (0, 0 if method in ("ddpg", "td3") else 3):
        assert policy.act(observations.sample(), temperature) in actions
    return run


def actions_for(method):
    return BOUNDED if method in CONTINUOUS else ACTIONS[0]


@pytest.mark.parametrize("space", OBSERVATIONS, ids=str)
@pytest.mark.parametrize(("method", "stack"), [("ppo", 1), ("dqn", 3)])
def test_each_kind_of_observation(method, stack, space):
    trains_and_acts(method, space, actions_for(method), frame_stack=stack)


@pytest.mark.parametrize("method", AGENTS)
def test_every_agent_takes_nested_observations(method):
    trains_and_acts(method, MIXED, actions_for(method), frame_stack=2)


@pytest.mark.parametrize("space", ACTIONS, ids=str)
@pytest.mark.parametrize("method", ON_POLICY)
def test_each_kind_of_action(method, space):
    trains_and_acts(method, VECTOR, space)


def test_standard_actions_span_the_bounds():
    to_env = describe(VECTOR, BOUNDED).actions.to_env
    assert to_env(np.float32([[-1, 1], [0, 0], [9, -9]])).tolist() == [[[2, -0.5]], [[3.5, -0.75]], [[5, -1]]]


def preprocessed(space, observation, stack=1):
    preprocess = Preprocess(describe(space, BOUNDED).stacked(stack))
    return preprocess({"observation": torch.as_tensor(observation)[None]})["observation"][0]


def test_an_image_reaches_the_network_the_same_in_any_layout():
    pixels = np.random.default_rng(0).integers(0, 256, (2, 3, 10, 17), np.uint8)
    expected = torch.from_numpy(pixels).flatten(0, 1) / 255
    last = np.ascontiguousarray(pixels.transpose(0, 2, 3, 1))
    torch.testing.assert_close(preprocessed(image(3, 10, 17), pixels, stack=2), expected)
    torch.testing.assert_close(preprocessed(image(10, 17, 3), last, stack=2), expected)
    torch.testing.assert_close(preprocessed(image(2, 10, 17, 3), last), expected)
    torch.testing.assert_close(preprocessed(image(10, 17), pixels[0, 0]), expected[:1])
    torch.testing.assert_close(
        preprocessed(spaces.Box(0, 1, (10, 17, 3)), np.float32(last[0] / 255)), expected[:3]
    )


def test_normalizing_standardizes_vectors_and_takes_the_background_from_images():
    preprocess = Preprocess(
        describe(spaces.Tuple([spaces.Box(0, 99, (2,)), image(5, 5)]), BOUNDED), normalize=True
    )
    frames = torch.full((2, 5, 5), 100, dtype=torch.uint8)
    frames[0, 0, 0] = 200  # one pixel of 25 varies by 50, so the image's deviation is 10
    inputs = {"0": torch.tensor([[1.0, 10.0], [3.0, 50.0]]), "1": frames}
    preprocess.update(inputs, Workers())
    vectors, pixels = preprocess(inputs).values()
    torch.testing.assert_close(vectors, torch.tensor([[-1.0, -1.0], [1.0, 1.0]]))
    torch.testing.assert_close(pixels.flatten(1), torch.tensor([[5.0] + [0] * 24, [-5.0] + [0] * 24]))


def test_a_function_that_returns_one_module_still_gives_each_network_its_own():
    module = nn.Linear(3, 4)
    before = flat(module)
    trainer = make_trainer("sac", functools.partial(AnySpaces, VECTOR, BOUNDED), encoder=lambda shape: module)
    work_until(trainer, 64)
    assert torch.equal(flat(module), before)
    assert len({float(flat(x).sum()) for x in (module, trainer.policy.encoder, trainer.critics.encoder)}) == 3


def test_a_frame_scaled_by_the_caller_is_refused_rather_than_read_as_black():
    policy = make_trainer("ppo", "okulo/Catch-v0").policy
    assert policy.act(np.full((24, 24, 3), 200.0)) in range(3)
    with pytest.raises(okulo.UsageError, match="do not fit its uint8 space"):
        policy.act(np.full((24, 24, 3), 200 / 255))


def test_categories_become_one_hot():
    space = spaces.MultiDiscrete([2, 3], start=[5, -1])
    assert preprocessed(space, [[6, -1], [5, 1]], stack=2).tolist() == [0, 1, 1, 0, 0, 1, 0, 0, 0, 1]


@pytest.mark.parametrize(
    ("space", "encoder", "kernels"),
    [
        (VECTOR, "auto", []),
        (image(7, 7, 3), "auto", [3]),
        (image(24, 24, 3), "auto", [3, 3]),
        (image(4, 84, 84), "auto", [8, 4, 3]),
        (image(4, 84, 84), "atari-small", [8, 4]),
        (image(4, 84, 84), "cnn", [3, 3, 3, 3]),
        (image(24, 24, 3), "mlp", []),
    ],
)
def test_the_encoder_follows_the_observations(space, encoder, kernels):
    policy = make_trainer("dqn", functools.partial(AnySpaces, space, ACTIONS[0]), encoder=encoder).policy
    assert [layer.kernel_size[0] for layer in policy.modules() if isinstance(layer, nn.Conv2d)] == kernels


@pytest.mark.parametrize(("method", "actions"), [("ppo", ACTIONS[0]), ("dqn", ACTIONS[0]), ("sac", BOUNDED)])
@pytest.mark.parametrize("sides", [(64, 64), (40, 50), (96, 71), (84, 84)])
def test_the_default_encoder_sees_every_pixel(method, actions, sides):
    policy = make_trainer(method, functools.partial(AnySpaces, image(*sides, 3), actions)).policy
    encoder = next(x for x in policy.modules() if isinstance(x, Encoder))
    pixels = torch.randn(8, 3, *sides, requires_grad=True)
    encoder({"observation": pixels}).sum().backward()
    assert pixels.grad.abs().sum((0, 1)).all()


def test_a_large_batch_in_pieces_gives_each_image_its_own_features():
    network, images = _CNN("pooled", (3, 256, 256), False), torch.rand(9, 3, 256, 256)
    sizes = []
    features = network._features
    network._features = lambda piece: sizes.append(len(piece)) or features(piece)
    torch.testing.assert_close(network(images), torch.cat([network(x[None]) for x in images]))
    assert sizes[:3] == [4, 4, 1]


def test_the_paper_preset_has_the_atari_cnn():
    job = plan("dqn", "ALE/Pong-v5", {}, preset="paper")
    policy = make_policy(job.config, job.source.spaces())
    assert sum(parameter.numel() for parameter in policy.parameters()) == 1_687_206


@pytest.mark.parametrize("method", ["ppo", "drac"])
def test_only_the_compact_cnn_gets_a_small_screen_by_default(method):
    def side(flags, **layers):
        return plan(method, "ALE/Pong-v5", flags, **layers).config.values()["screen_size"]

    assert side({}) == side({"encoder": "compact"}) == 64
    assert side({"encoder": "atari"}) == side({}, preset="paper") == side({}, encoder=noisy_encoder) == 84


def noisy_encoder(shape):
    layers = [nn.Conv2d(shape[0], 4, 3), nn.BatchNorm2d(4), nn.Dropout(0.3), nn.Flatten(), nn.LazyLinear(8)]
    return nn.Sequential(*layers)


@pytest.mark.filterwarnings("ignore:The encoder's dropout")
@pytest.mark.parametrize("method", AGENTS)
@pytest.mark.usefixtures("without_kinds")
def test_a_custom_encoder_trains_and_resumes_exactly(method):
    """Batch norm has buffers, and dropout draws on torch's global stream."""
    env = functools.partial(AnySpaces, image(6, 6, 3), actions_for(method))
    whole = train(method, env, "whole", encoder=noisy_encoder, eval_every=0)
    train(method, env, "halves", encoder=noisy_encoder, steps=128, eval_every=0)
    early = okulo.load("halves", encoder=noisy_encoder)
    halves = train(method, env, "halves", encoder=noisy_encoder, eval_every=0)
    assert same_weights(whole, halves, encoder=noisy_encoder)
    late = okulo.load(whole, encoder=noisy_encoder)
    convolutions = [next(x for x in policy.modules() if isinstance(x, nn.Conv2d)) for policy in (early, late)]
    assert not torch.equal(*map(flat, convolutions))
    with pytest.raises(okulo.UsageError, match="pass encoder="):
        okulo.load(whole.path)


def test_a_custom_module_gets_a_dict_and_keeps_frozen_weights():
    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.frozen = nn.Sequential(nn.Linear(3 * 9 * 14, 4), nn.BatchNorm1d(4))
            self.frozen.requires_grad_(False).eval()

        def forward(self, parts):
            camera = parts["camera.front"]
            return torch.cat([self.frozen(camera.view(len(camera), -1)), parts["arm/0"], parts["keys"]], 1)

    encoder = Encoder()
    run = trains_and_acts("dqn", MIXED, ACTIONS[0], encoder=encoder)
    assert torch.equal(flat(okulo.load(run, encoder=Encoder()).encoder), flat(encoder))


@pytest.mark.parametrize(
    ("observations", "actions", "settings", "says"),
    [
        (spaces.Dict({"mission": spaces.Text(5)}), BOUNDED, {}, r"Text \(at mission\)"),
        (VECTOR, spaces.Dict({"a": spaces.Text(3)}), {}, "Actions of"),
        (VECTOR, ACTIONS[4], {}, "unbounded continuous"),
        (VECTOR, BOUNDED, {"encoder": "cnn"}, "needs images"),
        (image(24, 24, 3), BOUNDED, {"encoder": "atari"}, "too small"),
        (VECTOR, BOUNDED, {"encoder": nn.Linear(5, 2)}, r"failed on a batch of inputs of shape \(3,\)"),
        (image(6, 6), BOUNDED, {"encoder": nn.Conv2d(1, 2, 3)}, r"must return \[batch, features\]"),
    ],
)
def test_what_does_not_fit_is_refused(tmp_path, observations, actions, settings, says):
    with pytest.raises(okulo.UsageError, match=says):
        train("sac", functools.partial(AnySpaces, observations, actions), **settings)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("observation", "says"),
    [
        (np.zeros((3, 2)), r"shape \(3,\).* got \(3, 2\)"),
        ([0, np.nan, 0], "NaN"),
        ((np.zeros(3), {}), "not an array"),
    ],
)
def test_act_refuses_what_is_no_observation(observation, says):
    policy = make_trainer("ppo", functools.partial(AnySpaces, VECTOR, BOUNDED)).policy
    with pytest.raises(okulo.UsageError, match=says):
        policy.act(observation)


def test_points_are_where_their_colours_are():
    image = torch.ones(1, 3, 10, 18)
    image[0, :, :2, -2:], image[0, 1:, 4:6, 4:6] = 0, 0  # black at the top right, and red left of the middle
    x, y = _Points((3, 10, 18))(image).view(2, -1)[:, :2].tolist()
    assert (x, y) == (pytest.approx([1, -0.5], abs=1e-3), pytest.approx([-1, 0], abs=1e-3))
