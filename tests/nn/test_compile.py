"""A compiled agent is the plain one, up to rounding. Most tests run the traced operations uncompiled."""

import os
import shutil
import sys
from pathlib import Path

import pytest
import torch
from helpers import assert_same_run, contents, flat, make_trainer, metrics, small, train, work_until

import okulo
from okulo.buffers.frame_cache import DeviceFrameCache
from okulo.config.planning import plan
from okulo.core.errors import OkuloWarning, UsageError
from okulo.core.settings.optimizer import OptimizerSettings
from okulo.core.settings.tuning import ClusterSettings
from okulo.core.workers import Workers
from okulo.launch.placing import fit_machine
from okulo.nn import compiled, kernels
from okulo.nn.dense import MLP
from okulo.nn.optimizer import Optimizer
from okulo.training import compiling

POLE, SWING = "CartPole-v1", "Pendulum-v1"
FALLING = {"lr": "linear:1e-2:1e-4", "steps": 128, "normalize_observations": True}


@pytest.fixture
def traced(monkeypatch):
    """The graphs that were traced."""
    graphs = []
    monkeypatch.setattr(compiled, "build", lambda module, *_: graphs.append(module) or module)
    monkeypatch.setattr(compiling, "missing", lambda device: "")
    return graphs


@pytest.mark.parametrize(
    ("method", "env", "settings", "graphs"),
    [
        ("ppo", SWING, {"clip_range": "linear:0.1:0.001", "num_envs": 1, "batch_size": 8}, 2),
        ("a2c", POLE, {"lstm": True, "lstm_size": 4, "rollout_steps": 2}, 2),
        ("drac", "okulo/Doors-v0", {"encoder": "patches", "lr": 1e-3}, 2),
        ("dqn", POLE, {"noisy": True, "prioritized": True, "target_every": 0, "gradient_steps": 1}, 2),
        ("td3", SWING, {"policy_delay": 3}, 3),
        ("sac", SWING, {}, 2),
    ],
)
def test_the_traced_agent_learns_what_the_plain_one_does(traced, method, env, settings, graphs):
    plain, fast = (make_trainer(method, env, compile=x, **FALLING | settings) for x in ("off", "on"))
    before = flat(plain.policy)
    while plain.steps < 128:
        assert fast.train_step().metrics == pytest.approx(plain.train_step().metrics, rel=1e-3, abs=1e-4)
    assert (flat(plain.policy) - before).abs().max() > 1e-3
    torch.testing.assert_close(flat(fast.policy), flat(plain.policy), rtol=1e-4, atol=1e-4)
    assert fast.rng.bit_generator.state == plain.rng.bit_generator.state
    assert len(traced) == graphs


@pytest.mark.parametrize(
    ("method", "env", "settings"),
    [
        ("ppo", POLE, {"noise_hold": 2}),
        ("a2c", "FrozenLake-v1", {"activation": "relu"}),
        ("reinforce", "Acrobot-v1", {"normalize_observations": True}),
        ("dqn", POLE, {"dueling": True, "gradient_steps": 1}),
    ],
)
def test_acting_in_numpy_takes_the_actions_of_torch(monkeypatch, method, env, settings):
    settings = {"lr": 0.01, "env_kwargs": "max_episode_steps=8"} | settings
    fast = make_trainer(method, env, **settings)
    before = flat(fast.policy)
    assert fast.policy.numpy_actor(4)
    assert not torch.equal(flat(work_until(fast, 256).policy), before)
    monkeypatch.setattr("okulo.nn.numpy_actor._MOST_PRODUCTS", 0)
    plain = work_until(make_trainer(method, env, **settings), 256)
    assert plain.policy.numpy_actor(4) is None
    assert torch.equal(flat(fast.policy), flat(plain.policy))


@pytest.mark.parametrize("method", ["dqn", "drqn"])
def test_frames_mirrored_on_the_device_give_the_same_batches(monkeypatch, method):
    settings = {"buffer_size": 60, "frame_stack": 2, "gradient_steps": 1, "train_every": 8}
    plain = work_until(make_trainer(method, POLE, **settings), 160)
    monkeypatch.setattr(DeviceFrameCache, "if_it_fits", lambda *given: DeviceFrameCache(*given[:3]))
    earlier, mirrored = (work_until(make_trainer(method, POLE, **settings), x) for x in (96, 128))
    mirrored.load_state_dict(earlier.state_dict())
    assert torch.equal(flat(work_until(mirrored, 160).policy), flat(plain.policy))
    assert mirrored.replay._frame_cache.copied > 160


def test_a_changed_setting_reaches_the_compiled_update(traced):
    trainers = [work_until(make_trainer("ppo", POLE, compile=x), 64) for x in ("off", "on", "off")]
    for index, choice in enumerate(("off", "on")):
        state = trainers[index].state_dict()
        trainers[index] = make_trainer("ppo", POLE, compile=choice, entropy_coef=5.0)
        trainers[index].load_state_dict(state)
    plain, fast, unchanged = (flat(work_until(x, 128).policy) for x in trainers)
    assert (fast - plain).abs().max() < 1e-5 < (unchanged - plain).abs().max()


@pytest.mark.compiler
@pytest.mark.usefixtures("without_kinds")
def test_a_really_compiled_run_matches_the_plain_one_and_resumes_exactly():
    plain, whole = (train("ppo", SWING, out=x, compile=x, num_envs=1, batch_size=16) for x in ("off", "on"))
    torch.testing.assert_close(*(flat(okulo.load(x, "last")) for x in (whole, plain)), rtol=0, atol=1e-5)
    assert metrics(whole.path) != metrics(plain.path)
    train("ppo", SWING, out="cut", compile=True, num_envs=1, batch_size=16, steps=128)
    train("ppo", SWING, out="cut", num_envs=1, batch_size=16)  # auto keeps the choice
    assert_same_run("cut", "on")


@pytest.mark.compiler
def test_a_layer_that_goes_to_onednn_is_really_compiled(monkeypatch):
    monkeypatch.setattr(kernels, "AVOIDS_MKL", torch.backends.mkldnn.is_available())
    monkeypatch.setattr(kernels, "HAS_AVX512", True)
    x = torch.randn(128, 128)
    weights = []
    for is_compiled in (False, True):
        torch.manual_seed(0)
        network = MLP(128, [128, 128], "tanh")
        optimizer = Optimizer(network, Workers())

        def step(x, network=network, optimizer=optimizer):
            return optimizer.step(network(x).square().sum(), 1e-3, OptimizerSettings())

        (compiled.Compiled(step, x.device) if is_compiled else step)(x)
        weights.append(optimizer.flat)
    torch.testing.assert_close(*weights)


@pytest.mark.compiler
def test_a_library_that_a_kill_cut_short_is_built_elsewhere_and_left_alone():
    from torch._inductor import utils

    with utils.fresh_cache():
        cache, total = Path(os.environ["TORCHINDUCTOR_CACHE_DIR"]), torch.zeros(3)

        def add():
            utils.clear_caches()  # as in a new process
            for name, module in list(sys.modules.items()):  # torch 2.11 also looks for a library there
                if str(vars(module).get("__file__")).endswith(".main.so"):
                    del sys.modules[name]
            compiled.Compiled(lambda x: total.add_(2 * x), total.device)(torch.ones(3))

        add()
        (library,) = cache.rglob("*.main.so")
        library.unlink()
        shutil.copytree(cache, moved := Path("cache").resolve())  # where it has never been loaded from
        (library := moved / library.relative_to(cache)).touch()
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(moved)
        with pytest.warns(OkuloWarning, match=f"delete {moved}"):
            add()
    assert (total.tolist(), library.exists()) == ([4, 4, 4], True)


def choice(tmp_path, method="ppo", env=POLE, **settings):
    job = plan(method, env, {"device": "cpu"} | settings)
    return fit_machine(job, tmp_path / "run", ClusterSettings()).config.run.compile


def test_auto_compiles_only_what_repays_it(traced, tmp_path, monkeypatch):
    assert (
        choice(tmp_path, steps="10M") == choice(tmp_path, "sac", SWING, steps="60k", batch_size=512) == "on"
    )
    assert choice(tmp_path) == choice(tmp_path, steps="10M", workers=2) == "off"
    assert choice(tmp_path, "drqn", steps="10M") == choice(tmp_path, env="ALE/Pong-v5", steps="10M") == "off"
    assert choice(tmp_path, "drac", "okulo/Doors-v0", steps="100M", encoder="resnet-pooled") == "off"
    monkeypatch.undo()
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert choice(tmp_path, steps="10M") == "off"
    with pytest.raises(UsageError, match=r"no C\+\+ compiler \(no-such-compiler\)"):
        choice(tmp_path, compile="ON")


@pytest.mark.parametrize(
    ("method", "env", "settings", "cause"),
    [
        ("drqn", POLE, {}, "changes its shape"),
        ("ppo", POLE, {"workers": 2}, "workers"),
        ("drac", "okulo/Doors-v0", {"encoder": "resnet"}, "ResNet"),
    ],
)
def test_what_cannot_be_compiled_is_refused_before_a_folder_is_made(traced, method, env, settings, cause):
    with pytest.raises(UsageError, match=f"{cause}.*--compile off"):
        okulo.train(method, env, compile="on", device="cpu", **small(method, **settings))
    assert not contents(".")


class Branching(torch.nn.Flatten):
    def forward(self, x):
        return x if x.sum() > 0 else -x


def test_an_encoder_that_branches_on_its_data_is_refused_and_goes_on_uncompiled(traced):
    with pytest.raises(UsageError, match=r"cannot be compiled.*--compile off"):
        train("ppo", POLE, encoder=Branching(), compile="on")
    with pytest.warns(OkuloWarning, match="had --compile on"):
        assert train("ppo", POLE, encoder=Branching(), compile="off").steps == 256


def test_bfloat16_changes_the_features_by_rounding_alone():
    full, half = (make_trainer("ppo", "okulo/Catch-v0", bfloat16=x) for x in (False, True))
    values, rounded = (x.collector.collect(x.settings).steps.values[:4] for x in (full, half))
    assert 0 < (values - rounded).abs().max() < 0.02
    assert half.train_step().metrics["gradient_norm"] > 0
    with pytest.raises(UsageError, match="--bfloat16 has no effect"):
        make_trainer("ppo", POLE, bfloat16=True)
