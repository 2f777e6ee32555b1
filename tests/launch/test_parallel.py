"""Copies and data-parallel workers, in real processes on loopback."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import toy_envs
from helpers import AGENTS, assert_same_run, flags, flat, metrics, small, train, walk
from torch import nn

import okulo
from okulo.core.settings.agents import AgentSettings
from okulo.launch import distributed
from okulo.nn.moments import RunningMoments
from okulo.nn.optimizer import Optimizer
from okulo.storage import checkpoints


def tensors(state):
    if isinstance(state, dict):
        return [tensor for inner in state.values() for tensor in tensors(inner)]
    return [state] if isinstance(state, torch.Tensor) else []


@pytest.mark.parametrize("method", AGENTS)
@pytest.mark.usefixtures("forking")
def test_workers_keep_identical_weights_on_different_experience(method):
    few = {"batch_episodes": 1} if method == "reinforce" else {}  # so that a worker often has none
    run = train(method, workers=2, normalize_observations=True, **walk(method), **few)
    one, other = (checkpoints.newest(run.path).state_dict(rank)["trainer"] for rank in (0, 1))
    assert one["steps"] == other["steps"] == run.steps == 256
    assert one["rng"] != other["rng"]
    assert one["envs"]["inner"]["players"][0]["rewards"] != other["envs"]["inner"]["players"][0]["rewards"]
    if method == "drqn":  # the LSTM's state belongs to a worker's own episodes
        assert not torch.equal(one.pop("memory"), other.pop("memory"))
    assert len(tensors(one)) > 5
    assert all(map(torch.equal, tensors(one), tensors(other)))


def step_on_a_share(workers):
    data = torch.arange(24.0).view(8, 3).sin()
    torch.manual_seed(workers.rank)  # worker 1 starts from other weights, and must adopt worker 0's
    network, moments, share = nn.Linear(3, 1), RunningMoments((3,)), data.chunk(workers.size)[workers.rank]
    Optimizer(network, workers).step(network(share).square().mean(), 0.1, AgentSettings(optimizer_eps=1))
    moments.update(share, workers)
    return torch.cat([flat(network), flat(moments)])


@pytest.mark.usefixtures("forking")
def test_workers_step_as_one_would_on_all_of_their_data():
    with distributed.spawned(2, "cpu", 60, step_on_a_share) as workers:
        together = step_on_a_share(workers)
    torch.testing.assert_close(together, step_on_a_share(distributed.Workers()), rtol=0, atol=1e-6)


@pytest.mark.usefixtures("forking")
def test_torchrun_gives_the_run_that_workers_give():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = small("ppo", steps=512, eval_every=256, eval_episodes=2, log_every=64)
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
    ]
    words = [f"--master-port={port}", "-m", "okulo", "train", "ppo", "CartPole-v1", "--out", "launched"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    done = subprocess.run(
        [*launcher, *words, *flags(settings)], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Trained ppo") == 1
    assert_same_run("launched", train("ppo", "CartPole-v1", workers=2, **settings))


@pytest.mark.parametrize(
    ("fault", "says"),
    [("reward", "in worker 1, env 0, at step 240: .* nan"), ("die", "Worker 1 was killed by SIGKILL")],
)
def test_another_workers_failure_is_reported(fault, says):
    parent = os.getpid()

    def make():
        return toy_envs.Faulty(fault=fault, at=-1 if os.getpid() == parent else 30)

    with pytest.raises(okulo.OkuloError, match=says):
        train("ppo", make, workers=2, checkpoint_every=100)
    assert okulo.evaluate("run", 1, env=make, checkpoint="last").about["step"] == 128


@pytest.mark.usefixtures("forking")
def test_copies_are_the_runs_of_their_seeds(cli):
    settings = small("ppo", steps=256, eval_every=128, eval_episodes=2, log_every=64)
    status, text, _ = cli(
        "train", "ppo", "CartPole-v1", "--copies", 2, "--seed", 7, "--out", "both", *flags(settings)
    )
    alone = [train("ppo", "CartPole-v1", str(seed), seed=seed) for seed in (7, 8)]
    assert status == 0
    for run in alone:
        assert_same_run(f"both/seed-{run.seed}", run)
        assert f"\n{run.seed}     {run.score:.4g}" in text
    assert metrics(alone[0])[0] != metrics(alone[1])[0]
    summary = json.loads(Path("both/summary.json").read_text())
    assert summary["score"]["mean"] == pytest.approx((alone[0].score + alone[1].score) / 2)
    assert okulo.evaluate("both", 3).scores == okulo.evaluate(alone, 3).scores
    with pytest.raises(okulo.UsageError, match="seed-7"):
        okulo.load("both")
