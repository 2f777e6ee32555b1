"""Every agent on CUDA."""

import pytest
import torch
from helpers import AGENTS, CONTINUOUS, flat, train, tune

import okulo

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("method", AGENTS)
def test_a_run_moves_between_gpu_and_cpu(method):
    env = "Pendulum-v1" if method in CONTINUOUS else "okulo/Catch-v0"
    settings = {"lstm": True} if method == "ppo" else {}
    early = flat(okulo.load(train(method, env, device="cuda", steps=128, **settings), "last"))
    for steps, device in [(256, "cpu"), (384, "cuda")]:
        run = okulo.resume("run", steps=steps, device=device, progress=False)
    assert not torch.equal(flat(okulo.load(run, "last")), early)
    assert okulo.evaluate(run, 2, device="cuda").episodes == 2


@pytest.mark.parametrize("encoder", ["rgcn", "gru", "compositional"])
def test_ltl_trains_on_a_gpu_and_goes_on_without(encoder):
    train("ltl", "okulo/GridWorld-v1", device="cuda", steps=512, task_encoder=encoder)
    run = okulo.resume("run", steps=768, device="cpu", progress=False)
    assert okulo.evaluate(run, 2, device="cuda").episodes == 2


@pytest.mark.parametrize(("method", "encoder"), [("permakey", "gnn"), ("transporter", "cnn")])
def test_keypoints_train_on_a_gpu_and_an_agent_plays_from_them(method, encoder):
    eyes = train(method, "okulo/Catch-v0", out="eyes", device="cuda")
    run = train("drqn", "okulo/Catch-v0", vision=eyes, encoder=encoder, device="cuda")
    assert okulo.evaluate(run, 2, device="cuda").episodes == 2


@pytest.mark.parametrize("model", ["deterministic", "stochastic"])
def test_a_world_model_trains_and_plans_on_a_gpu(model):
    run = train("simple", "okulo/Catch-v0", device="cuda", model=model, video_every=1)
    assert okulo.evaluate(run, 2, device="cuda", agent="planner", plan_rollouts=3).episodes == 2


def test_drac_takes_every_augmentation_on_a_gpu_and_a_population_shares_it():
    train("drac", "okulo/Doors-v0", out="ucb", device="cuda", augmentation="ucb", steps=640, encoder="resnet")
    assert okulo.evaluate(tune("drac", "okulo/Doors-v0", device="cuda"), 2, device="cuda").episodes == 2


@pytest.mark.parametrize("method", ["ppo", "dqn", "sac"])
def test_cuda_graphs_agree_with_plain_operations(method):
    env = "Pendulum-v1" if method in CONTINUOUS else "CartPole-v1"
    runs = [train(method, env, out=choice, device="cuda", compile=choice) for choice in ("on", "off")]
    torch.testing.assert_close(*(flat(okulo.load(run, "last")) for run in runs), rtol=0, atol=1e-3)


def test_ppo_learns_from_pixels_in_bfloat16():
    run = okulo.train("ppo", "okulo/Catch-v0", device="cuda", bfloat16=True, progress=False)
    assert okulo.evaluate(run, 200).mean > 0.8


def test_ppo_learns_on_a_gpu():
    run = okulo.train("ppo", "CartPole-v1", device="cuda", progress=False)
    assert okulo.evaluate(run).mean > 400
