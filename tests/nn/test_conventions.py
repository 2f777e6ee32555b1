"""What a user of PyTorch expects of states, optimisers, hooks and modules holds here too."""

import copy
import io
import json
from collections import OrderedDict

import numpy as np
import pytest
import torch
from helpers import flat, make_trainer, work_until
from torch import nn
from torch.nn.utils import parametrizations
from torch.optim import lr_scheduler

from okulo.core.errors import UsageError
from okulo.core.policy import to_inputs
from okulo.core.settings.optimizer import OptimizerSettings
from okulo.core.workers import Workers
from okulo.nn import compiled, encoders, small_resnet
from okulo.nn.dense import MLP, Dense
from okulo.nn.numpy_actor import numpy_actor
from okulo.nn.optimizer import Optimizer, ParameterGroup, Target
from okulo.nn.resnet import ResNet
from okulo.nn.trunk import LSTM
from okulo.storage import serial

POLE = "CartPole-v1"
CPU = torch.device("cpu")
UNCLIPPED = OptimizerSettings(max_grad_norm=0)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def traced(monkeypatch):
    """`Compiled` runs the traced operations without compiling them."""
    monkeypatch.setattr(compiled, "build", lambda module, *_: module)


def network():
    return nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 1))


def loss_of(module, x):
    return (module(x) - 1).square().mean()


def torch_step(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def saved_and_read(state):
    arrays = {}
    text = json.dumps(serial.pack(state, arrays, None))
    return serial.unpack(json.loads(text), serial.from_bytes(serial.to_bytes(arrays)), None)


@pytest.mark.parametrize(
    ("dtype", "make_schedule"),
    [
        (torch.float32, lambda x: lr_scheduler.MultiStepLR(x, [2, 5])),
        (torch.float32, lambda x: lr_scheduler.OneCycleLR(x, 0.1, total_steps=9)),
        (torch.bfloat16, lambda x: lr_scheduler.LambdaLR(x, lambda step: 0.9**step)),
    ],
)
def test_torchs_module_optimiser_and_schedule_resume_exactly(dtype, make_schedule):
    def make():
        module = network().to(dtype)
        optimizer = torch.optim.Adam(module.parameters(), 0.01)
        return module, optimizer, make_schedule(optimizer)

    def learn(module, optimizer, schedule):
        for x in batches:
            torch_step(optimizer, loss_of(module, x))
            schedule.step()

    batches = torch.randn(4, 5, 3).to(dtype)
    unbroken = make()
    resumed = make()
    learn(*unbroken)
    for part, state in zip(resumed, saved_and_read([x.state_dict() for x in unbroken]), strict=True):
        part.load_state_dict(state)
    learn(*unbroken)
    learn(*resumed)
    assert torch.equal(flat(unbroken[0]), flat(resumed[0]))
    assert repr([x.state_dict() for x in resumed]) == repr([x.state_dict() for x in unbroken])


@pytest.mark.parametrize(
    "state",
    [
        {1: torch.ones(1), "1": torch.zeros(1), None: (0.9, [float("inf")]), (1, "a"): {2.5: ()}},
        {"a/b": torch.ones(1), "a": {"b": torch.zeros(1)}, "c[0]": np.ones(1), "c": [np.zeros(1)]},
        [{"$tensor": "x"}, {"$tuple": [1]}, {"$items": []}, {"$chunk": "x", "key": "y"}],
        [torch.tensor(1.5).bfloat16(), torch.ones(0, 2).bfloat16(), torch.arange(6).bfloat16().view(2, 3).T],
        OrderedDict(b=torch.tensor([1 + 2j]).conj(), a=OrderedDict({3: None})),
    ],
)
def test_a_state_comes_back_as_it_was(state):
    assert repr(saved_and_read(state)) == repr(state)


def test_a_modules_state_keeps_the_versions_of_its_layers():
    state = nn.Sequential(nn.BatchNorm1d(2)).state_dict()
    assert saved_and_read(state)._metadata == state._metadata


@pytest.mark.parametrize(
    "value",
    [io.StringIO(), {1}, b"", np.bytes_(b"x"), np.array([None]), torch.eye(2).to_sparse(), {object(): 1}],
)
def test_a_value_that_cannot_be_saved_is_named_by_its_path(value):
    with pytest.raises(TypeError, match=r"^/trainer/queue\[1\] .* cannot hold"):
        saved_and_read({"trainer": {"queue": [0, value]}})


@pytest.mark.parametrize("shared", [slice(0, 1), slice(2, 3), slice(0, 3), slice(0, 5)])
def test_optimisers_that_share_weights_all_keep_learning(shared):
    def pair():
        torch.manual_seed(0)
        first = network()
        second = network()
        for index in range(5)[shared]:
            second[index] = first[index]
        return first, second

    ours = pair()
    theirs = pair()
    optimizers = [Optimizer(ours[0], Workers())]
    targets = [Target(ours[0], optimizers[0])]
    view = ours[0][0].weight.detach().numpy()  # as the NumPy actor holds
    optimizers.append(Optimizer(ours[1], Workers()))
    targets.append(Target(ours[1], optimizers[1]))
    references = [torch.optim.Adam(x.parameters(), 0.01, eps=1e-5) for x in theirs]
    for x in torch.randn(5, 4, 3):
        for index in range(2):
            optimizers[index].step(loss_of(ours[index], x), 0.01, UNCLIPPED)
            torch_step(references[index], loss_of(theirs[index], x))
    for own, other, target in zip(ours, theirs, targets, strict=True):
        torch.testing.assert_close(own.state_dict(), other.state_dict())
        target.sync(1.0)
        assert torch.equal(flat(target.network), flat(own))
    assert np.array_equal(view, ours[0][0].weight.detach())


def test_a_parameter_whose_data_is_replaced_keeps_learning():
    ours = network()
    theirs = copy.deepcopy(ours)
    optimizer = Optimizer(ours, Workers())
    reference = torch.optim.Adam(theirs.parameters(), 0.01, eps=1e-5)
    for x in torch.randn(3, 4, 3):
        for module in (ours, theirs):
            module[2].weight.data = module[2].weight.data.renorm(2, 0, 0.1)
        optimizer.step(loss_of(ours, x), 0.01, UNCLIPPED)
        torch_step(reference, loss_of(theirs, x))
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    with pytest.raises(RuntimeError, match="before making its Optimizer"):
        optimizer.step(loss_of(ours.double(), x.double()), 0.01, UNCLIPPED)


@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize("has_groups", [False, True])
@pytest.mark.parametrize(
    "settings",
    [{"adam_betas": "0.5,0.8"}, {"adam_betas": (0, 0.9)}, {"optimizer": "rmsprop", "rmsprop_alpha": 0.8}],
)
def test_betas_alpha_weight_decay_and_groups_are_torchs(traced, settings, has_groups, is_traced):
    settings = OptimizerSettings(weight_decay=0.3, **settings)
    ours = network()
    theirs = copy.deepcopy(ours)
    own_groups = [ParameterGroup(ours[2].parameters(), lr_scale=0.1), ParameterGroup([ours[4].bias], 1, 0)]
    optimizer = Optimizer(ours, Workers(), own_groups if has_groups else ())
    groups = [
        {"params": [*theirs[0].parameters(), theirs[4].weight], "lr": 0.01, "decay": 0.3},
        {"params": theirs[2].parameters(), "lr": 0.001 if has_groups else 0.01, "decay": 0.3},
        {"params": [theirs[4].bias], "lr": 0.01, "decay": 0 if has_groups else 0.3},
    ]
    if settings.optimizer == "adam":
        groups = [group | {"weight_decay": group["decay"]} for group in groups]
        reference = torch.optim.AdamW(groups, betas=settings.adam_betas, eps=1e-5)
    else:
        reference = torch.optim.RMSprop(groups, alpha=0.8, eps=1e-5)

    def step(x, lr):
        return optimizer.step(loss_of(ours, x), lr, settings)

    update = compiled.Compiled(step, CPU) if is_traced else step
    for x in torch.randn(10, 16, 3):
        update(x, 0.01)
        reference.zero_grad()
        loss_of(theirs, x).backward()
        nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        if settings.optimizer == "rmsprop":  # torch's has no decoupled weight decay
            for group in reference.param_groups:
                for parameter in group["params"]:
                    parameter.detach().mul_(1 - group["lr"] * group["decay"])
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_bad_groups_and_betas_are_refused():
    module = network()
    for groups, problem in [
        ([ParameterGroup(network().parameters())], "not the module's"),
        ([ParameterGroup(module.parameters()), ParameterGroup(module[0].parameters())], "an earlier group"),
        ([ParameterGroup(module.parameters(), lr_scale=-1)], "at least 0"),
    ]:
        with pytest.raises(ValueError, match=problem):
            Optimizer(module, Workers(), groups)
    for betas in (0.9, "0.9,1", "0.1,0.2,0.3", "none"):
        with pytest.raises(UsageError, match="--adam-betas must"):
            OptimizerSettings.of({"adam_betas": betas})


def test_functional_call_uses_the_weights_that_it_is_given():
    module = nn.Sequential(MLP(3, [4], "tanh"), Dense(4, 2))
    other = copy.deepcopy(module)
    for parameter in other.parameters():
        nn.init.normal_(parameter)
    Optimizer(module, Workers())
    x = torch.randn(5, 3)
    assert torch.equal(torch.func.functional_call(module, dict(other.named_parameters()), x), other(x))


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: MLP(3, [4, 4], "relu"), (3,)),
        (lambda: encoders._CNN("cnn", (3, 16, 16), strongest=False), (3, 16, 16)),
        (lambda: encoders._CNN("patches", (3, 16, 16), strongest=True), (3, 16, 16)),
        (lambda: ResNet((3, 8, 8), pooled=False), (3, 8, 8)),
        (lambda: small_resnet.SmallResNet((3, 8, 8)), (3, 8, 8)),
    ],
)
def test_hooks_see_each_layer_once_and_keep_what_they_saw(monkeypatch, make, shape):
    monkeypatch.setattr(encoders, "_VALUES_AT_ONCE", 1)
    monkeypatch.setattr(small_resnet, "_PIXELS_AT_ONCE", 1)
    module = make()
    x = torch.randn(2, *shape, requires_grad=True)
    plain = module(x)
    layers = [layer for layer in module.modules() if not isinstance(layer, nn.ModuleList)]
    outputs = []
    gradients = []
    for layer in layers:
        layer.register_forward_hook(lambda _, __, output: outputs.append((output, output.clone())))
        layer.register_full_backward_hook(lambda _, __, gradient: gradients.append(gradient))
    hooked = module(x)
    hooked.sum().backward()
    torch.testing.assert_close(hooked, plain)
    assert len(outputs) == len(gradients) == len(layers)
    assert all(torch.equal(*pair) for pair in outputs)


def test_a_hook_on_a_convolution_changes_its_strongest_responses():
    layer = nn.Conv2d(3, 4, 2)
    layer.register_forward_hook(lambda _, __, output: 2 * output)
    images = torch.randn(2, 3, 5, 5)
    torch.testing.assert_close(encoders.strongest_responses(layer, images), layer(images).amax((2, 3)))


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.register_forward_pre_hook(lambda _, inputs: (2 * inputs[0], inputs[1])),
        lambda x: parametrizations.weight_norm(x, "weight_ih"),
    ],
)
def test_an_lstm_with_a_hook_or_a_parametrization_unrolls_as_it_steps(change):
    lstm = LSTM(3, 4)
    change(lstm)
    features = torch.randn(6, 3)
    state = torch.zeros(2, 8)
    stepped = lstm.unroll(features, state, torch.zeros(6, dtype=torch.bool))
    torch.testing.assert_close(lstm.unroll(features, state, None), stepped)


@pytest.mark.parametrize("method", ["ppo", "reinforce", "dqn"])
def test_a_hook_that_is_added_during_a_run_sees_the_acting(method):
    trainer = work_until(make_trainer(method, POLE), 64)
    layer = next(x for x in trainer.policy.modules() if isinstance(x, Dense))
    rows = []
    with layer.register_forward_hook(lambda _, __, output: rows.append(len(output))):
        work_until(trainer, trainer.steps + 16)
    assert rows.count(trainer.envs.num_envs) >= 4
    assert trainer.policy.numpy_actor(4)


@pytest.mark.parametrize(
    "change",
    [
        lambda policy: policy.register_forward_hook(print),
        lambda policy: policy.preprocess.register_forward_pre_hook(print),
        lambda policy: parametrizations.orthogonal(policy.dense.layers[0]),
    ],
)
def test_the_numpy_actor_is_not_used_on_a_changed_network(change):
    policy = make_trainer("dqn", POLE).policy
    parts = (policy.preprocess, policy.encoder, policy.dense, policy.actions, 1, policy)
    earlier = numpy_actor(*parts)
    assert earlier
    with nn.modules.module.register_module_forward_hook(print):
        assert not earlier
    change(policy)
    assert not earlier
    assert not numpy_actor(*parts)


@pytest.mark.parametrize("choice", ["off", "on"])
@pytest.mark.parametrize("spectral_norm", [parametrizations.spectral_norm, nn.utils.spectral_norm])
def test_ppo_iterates_a_spectral_norm_and_first_learns_from_the_policy_that_acted(
    traced, spectral_norm, choice
):
    settings = {"epochs": 1, "batch_size": 64, "lr": 0.03, "compile": choice}
    trainer = make_trainer("ppo", POLE, encoder=spectral_norm(nn.Linear(4, 8)), **settings)
    layer = trainer.policy.actor.encoder.module
    for _ in range(12):
        assert trainer.train_step().metrics["approx_kl"] < 1e-7
    before = flat(trainer.policy)
    trainer.policy.actor.encoder(to_inputs(trainer.envs.observation, CPU))
    assert torch.equal(flat(trainer.policy), before)
    assert torch.linalg.matrix_norm(layer.weight, 2).item() == pytest.approx(1, abs=0.01)


def test_a_compiled_function_takes_keyword_arguments(traced):
    def function(x, scale=1.0, shift=0.0, negate=False):
        return (-x if negate else x) * scale + shift

    fast = compiled.Compiled(function, CPU)
    x = torch.ones(2)
    for keywords in ({}, {"scale": 2.0}, {"scale": 3.0}, {"shift": 3.0}, {"shift": x, "negate": True}):
        assert torch.equal(fast(x, **keywords), function(x, **keywords))
