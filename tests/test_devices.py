"""What okulo does when a GPU fails, and how often it waits for one."""

import importlib
import sys

import pytest
import torch
from helpers import CONTINUOUS, small, train, work_until
from pretend_gpu import DeviceFault, PretendGPU

import okulo
from okulo.config.planning import plan
from okulo.core import devices
from okulo.core.settings.optimizer import OptimizerSettings
from okulo.core.settings.tuning import ClusterSettings
from okulo.core.workers import Workers
from okulo.launch.placing import fit_machine
from okulo.launch.single import built
from okulo.nn import compiled
from okulo.nn.optimizer import Optimizer, Target

CATCH = "okulo/Catch-v0"


@pytest.fixture
def gpu(monkeypatch):
    with PretendGPU("cuda").installed(monkeypatch) as pretended:
        yield pretended


@pytest.fixture
def mps(monkeypatch):
    with PretendGPU("mps").installed(monkeypatch) as pretended:
        yield pretended


@pytest.mark.parametrize(
    "fault", [lambda x: x + torch.ones(2), lambda x: x.numpy(), lambda x: x[:1].double()]
)
def test_the_pretended_gpu_refuses_what_a_real_one_would(fault, mps):
    on_device = torch.ones(2).to("mps") * 2
    with pytest.raises(DeviceFault):
        fault(on_device)
    assert (on_device.cpu().numpy().tolist(), on_device.sum().item(), mps.transfers.total()) == ([2, 2], 4, 2)


@pytest.mark.parametrize(
    ("method", "env", "settings", "most"),
    [
        ("ppo", CATCH, {}, 8),
        ("ppo", CATCH, {"async_rollouts": True}, 8),
        ("a2c", CATCH, {}, 6),
        ("drac", CATCH, {}, 8),
        ("dqn", CATCH, {"gradient_steps": 4}, 1),
        ("dqn", CATCH, {"gradient_steps": 4, "prioritized": True}, 1 + 4),
        ("drqn", CATCH, {"gradient_steps": 4}, 1),
        *[(x, "Pendulum-v1", {"gradient_steps": 4, "normalize_observations": True}, 1) for x in CONTINUOUS],
    ],
)
def test_a_training_step_waits_for_its_actions_and_seldom_otherwise(method, env, settings, most, gpu):
    job = plan(method, env, small(method, device="cuda", threads=1, **settings))
    with built(job, Workers(), None) as (trainer, envs):
        before = work_until(trainer, 64).steps
        gpu.transfers.clear()
        trainer.train_step()
        actions = (trainer.steps - before) // envs.num_envs
    assert gpu.transfers.total() - actions <= most, gpu.transfers


def test_a_world_model_waits_for_nothing_but_its_metrics_in_an_update(gpu):
    settings = small("simple", device="cuda", threads=1, model_steps=1, updates_per_step=1, steps=132)
    job = plan("simple", CATCH, settings, config_file=settings.pop("config"))
    with built(job, Workers(), None) as (trainer, _):
        work_until(trainer, 44).train_step()
        gpu.transfers.clear()
        assert trainer.train_step().phase == "model"
    assert gpu.transfers.total() == 1, gpu.transfers


def test_a_card_that_cannot_compute_is_not_chosen(gpu, monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nCompile with TORCH_USE_CUDA_DSA")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", fail)
    with pytest.warns(okulo.OkuloWarning, match="runs on the CPU. It says: CUDA error: no kernel image"):
        assert devices.find_device("auto") == "cpu"
    with pytest.raises(
        okulo.UsageError, match=r"cannot use cuda:0\. It says: .*available\. Use --device cpu"
    ):
        devices.find_device("cuda:0")


def test_a_lack_of_gpu_memory_is_named_in_training_and_in_resuming(gpu, cli):
    train("ppo", CATCH, device="cuda", eval_every=0)
    for gpu.free_bytes in (200_000, 100):
        status, _, error = cli("resume", "run", "--steps", 512)
        assert (status, "Traceback" in error) == (1, False)
        assert "The GPU ran out of memory (CUDA out of memory. Tried to allocate 2.00 GiB)" in error
    assert okulo.resume("run", steps=512, device="cpu", progress=False).steps == 512


def test_a_lack_of_memory_while_restoring_is_not_blamed_on_the_config(gpu, monkeypatch):
    def fail(*_):
        raise RuntimeError("MPS backend out of memory")

    train("ppo", CATCH, eval_every=0)
    monkeypatch.setattr(Optimizer, "load_state_dict", fail)
    with pytest.raises(okulo.OkuloError, match="The GPU ran out of memory"):
        okulo.resume("run", steps=512, progress=False)


@pytest.mark.parametrize(("copies", "is_cached"), [(1, True), (4, False)])
def test_copies_share_the_half_of_a_gpu_that_replay_may_take(copies, is_cached, gpu, monkeypatch, tmp_path):
    monkeypatch.setattr("okulo.core.machine.cores", lambda: 8)
    job = plan("dqn", CATCH, small("dqn", device="cuda", copies=copies))
    gpu.free_bytes = 4 * 2000 * 24 * 24 * 3
    with built(fit_machine(job, tmp_path / "run", ClusterSettings()), Workers(), None) as (trainer, _):
        assert bool(trainer.replay._frame_cache) == is_cached


def test_the_caller_keeps_its_current_device_and_its_generator(gpu):
    class Watch(okulo.Callback):
        def on_log(self, event):
            seen.append(gpu.current)

    seen, state = [], gpu.generator.get_state()
    train("ppo", "CartPole-v1", device="cuda", callbacks=[Watch()])
    assert (set(seen), gpu.current) == ({gpu.device}, None)
    assert torch.equal(gpu.generator.get_state(), state)


def test_an_rnn_on_cuda_keeps_its_weights_where_cudnn_put_them(gpu):
    network = torch.nn.ModuleList([torch.nn.Linear(2, 2), torch.nn.GRU(2, 2)]).to("cuda")
    places = [x.data_ptr() for x in network[1].parameters()]
    target = Target(network, optimizer := Optimizer(network, Workers()))
    optimizer.step(sum(x.sum() for x in network.parameters()), 0.1, OptimizerSettings())
    assert [x.data_ptr() for x in network[1].parameters()] == places
    assert not any(map(torch.equal, network.parameters(), target.network.parameters()))
    target.sync(1.0)
    assert all(map(torch.equal, network.parameters(), target.network.parameters()))


@pytest.mark.parametrize("lr", [0.1, torch.tensor(0.1)], ids=["fused", "traced"])
def test_adam_on_mps_clips_by_itself_and_needs_no_doubles(lr, mps, monkeypatch):
    def moments(device):
        torch.manual_seed(0)
        layer = torch.nn.Linear(2, 2).to(device)
        optimizer = Optimizer(layer, Workers())
        optimizer.step(100 * layer.weight.sum(), lr, OptimizerSettings(max_grad_norm=1))
        return optimizer.state_dict()["mean"].cpu(), optimizer.flat.cpu()

    expected, kernel = moments("cpu"), torch._fused_adamw_
    monkeypatch.setattr(torch, "_fused_adamw_", lambda *x, grad_scale, **more: kernel(*x, **more))
    torch.testing.assert_close(moments("mps"), expected)


def test_a_fault_that_cuda_finds_only_at_the_first_call_is_explained(gpu, monkeypatch):
    def late(*_):
        raise torch._dynamo.exc.TorchDynamoException("ptxas fatal\ndetails")

    monkeypatch.setattr(torch, "compile", lambda *_, **__: late)
    monkeypatch.setattr(torch.compiler, "cudagraph_mark_step_begin", lambda: None)
    monkeypatch.setattr("torch._dynamo.mark_static_address", lambda tensor: None)
    with pytest.raises(okulo.UsageError, match=r"cannot be compiled \(ptxas fatal\)"):
        compiled.build(None, [], [torch.ones(1, device="cuda")])()


def test_windows_is_refused_at_once_and_told_of_wsl(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(okulo.UsageError, match="WSL"):
        importlib.reload(sys.modules["okulo.storage"])
