"""Every method on CUDA, and on a pretended one, which needs no GPU and also refuses what MPS would."""

import contextlib

import pytest
import torch
from helpers import AGENTS, CONTINUOUS, flat, metrics, same_weights, train, tune
from pretend_gpu import PretendGPU

import okulo


@pytest.fixture(params=[pytest.param("cuda", marks=pytest.mark.gpu), "pretended"])
def device(request, monkeypatch):
    is_real = request.param == "cuda"
    with contextlib.nullcontext() if is_real else PretendGPU("cuda").installed(monkeypatch):
        yield "cuda"


@pytest.mark.parametrize("method", AGENTS)
def test_a_run_moves_between_gpu_and_cpu(method, device):
    env = "Pendulum-v1" if method in CONTINUOUS else "okulo/Catch-v0"
    settings = {"lstm": True} if method == "ppo" else {}
    early = flat(okulo.load(train(method, env, device=device, steps=128, **settings), "last"))
    for steps, place in [(256, "cpu"), (384, device)]:
        run = okulo.resume("run", steps=steps, device=place, progress=False)
    assert not torch.equal(flat(okulo.load(run, "last")), early)
    assert okulo.evaluate(run, 2, device=device).episodes == 2


def test_asynchronous_rollouts_move_between_gpu_and_cpu(device):
    train("drac", "okulo/Catch-v0", device=device, steps=128, async_rollouts=True, normalize_rewards=True)
    for steps, place in [(192, "cpu"), (256, device)]:
        early = flat(okulo.load("run", "last"))
        run = okulo.resume("run", steps=steps, device=place, progress=False)
        assert not torch.equal(flat(okulo.load(run, "last")), early)


@pytest.mark.parametrize("encoder", ["rgcn", "gru", "reach-avoid", "compositional"])
def test_ltl_trains_on_a_gpu_and_goes_on_without(encoder, device):
    train("ltl", "okulo/GridWorld-v1", device=device, steps=512, task_encoder=encoder)
    run = okulo.resume("run", steps=768, device="cpu", progress=False)
    assert okulo.evaluate(run, 2, device=device).episodes == 2


@pytest.mark.parametrize(("method", "encoder"), [("permakey", "gnn"), ("transporter", "cnn")])
def test_keypoints_train_on_a_gpu_and_an_agent_plays_from_them(method, encoder, device):
    eyes = train(method, "okulo/Catch-v0", out="eyes", device=device)
    run = train("drqn", "okulo/Catch-v0", vision=eyes, encoder=encoder, device=device)
    assert okulo.evaluate(run, 2, device=device).episodes == 2


@pytest.mark.parametrize(
    "settings",
    [{"keep_objects": True}, {"model": "stochastic"}, {"learner": "mbpo", "prioritized": True}],
    ids=str,
)
def test_a_world_model_trains_and_plans_on_a_gpu(settings, device):
    run = train("simple", "okulo/Catch-v0", device=device, video_every=1, **settings)
    assert (
        okulo.evaluate(
            run, 2, device=device, agent="planner", plan_rollouts=3, plan_steps=1, temperature=1
        ).episodes
        == 2
    )


def test_a_grounder_learns_sets_on_a_gpu(device):
    settings = {"tasks": "Sequence_1_1", "grounder_loss": "episode", "walk_steps": 1500, "num_envs": 16}
    run = train("grounder", "okulo/VennWorld-v0", device=device, steps=1500, eval_every=0, **settings)
    assert any("train/grounder/loss" in row for row in metrics(run))


def test_drac_takes_every_augmentation_on_a_gpu(device):
    run = train("drac", "okulo/Doors-v0", device=device, augmentation="ucb", steps=640, aug_share=0.5)
    assert (
        sum(value for row in metrics(run) for name, value in row.items() if name.endswith("/color-jitter"))
        > 0
    )


@pytest.mark.parametrize("preset", ["atari100k", "spr", "rainbow"])
def test_the_switches_of_dqn_on_a_gpu(preset, device):
    run = train("dqn", "okulo/Catch-v0", device=device, preset=preset, steps=48, eval_every=0, batch_size=4)
    assert "train/value_loss" in metrics(run)[-1]


def test_dropout_on_a_gpu_follows_the_seed_and_resumes_exactly(device):
    def encoder(shape):
        return torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout())

    settings = {"device": device, "encoder": encoder, "lr": 1e-3, "eval_every": 64}
    train("dqn", "CartPole-v1", "halves", steps=64, **settings)
    runs = [train("dqn", "CartPole-v1", out, steps=128, **settings) for out in ("whole", "halves")]
    assert same_weights(*runs)


@pytest.mark.gpu
def test_a_population_shares_a_gpu():
    assert okulo.evaluate(tune("drac", "okulo/Doors-v0", device="cuda"), 2, device="cuda").episodes == 2


@pytest.mark.gpu
@pytest.mark.parametrize("method", ["ppo", "dqn", "sac"])
def test_cuda_graphs_agree_with_plain_operations(method):
    env = "Pendulum-v1" if method in CONTINUOUS else "CartPole-v1"
    runs = [train(method, env, out=choice, device="cuda", compile=choice) for choice in ("on", "off")]
    torch.testing.assert_close(*(flat(okulo.load(run, "last")) for run in runs), rtol=0, atol=1e-3)


@pytest.mark.gpu
def test_ppo_learns_from_pixels_in_bfloat16():
    run = okulo.train("ppo", "okulo/Catch-v0", device="cuda", bfloat16=True, progress=False)
    assert okulo.evaluate(run, 200).mean > 0.8


@pytest.mark.gpu
def test_ppo_learns_on_a_gpu():
    run = okulo.train("ppo", "CartPole-v1", device="cuda", progress=False)
    assert okulo.evaluate(run).mean > 400
