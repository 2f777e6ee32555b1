"""Members and copies on a real Ray cluster of two nodes, on loopback."""

import contextlib
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest
from helpers import assert_same_population, assert_same_run, flags, small, start, train, tune, wait_for_step

from okulo.run import checkpoints, parcels

WALK = "toy_envs:Walk-v0"
QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@pytest.fixture
def cluster(monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as home:  # the paths of Ray's sockets must be short
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        for name, value in (
            QUIET | {"HOME": home, "RAY_TMPDIR": home, "RAY_AUTH_TOKEN": secrets.token_hex()}
        ).items():
            monkeypatch.setenv(name, value)
        command = [sys.executable, Path(__file__).with_name("ray_nodes.py")]
        # Its own working folder, so that a run's relative path means nothing to the nodes.
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=home
        ) as nodes:
            nodes.address = nodes.stdout.readline().strip()
            assert nodes.address.startswith("127.0.0.1:")
            yield nodes


def hold_if_all_at_work(workers):
    """So that the node is sure to die within a task."""
    assert len(workers) == 2
    time.sleep(0.02)
    for worker in workers:
        worker.suspend()
    if all("_leg" in "".join(worker.cmdline()) for worker in workers):
        return True
    for worker in workers:
        worker.resume()
    return False


def finish(process):
    errors = process.communicate()[1]
    assert process.returncode == 0, errors


def test_ray_gives_the_local_results_though_a_node_is_killed(cluster):
    settings = small(
        "dqn", steps=1200, ready=400, population=3, eval_every=0, checkpoint_every=300, log_every=100
    )
    process = start("tune", "dqn", WALK, "--out", "there", "--ray", cluster.address, *flags(settings))
    wait_for_step(process, "there", 400)
    family = psutil.Process(cluster.pid).children(recursive=True)
    assert all(x.laddr.ip.endswith("127.0.0.1") for child in family for x in child.net_connections("tcp"))
    workers = [child for child in family if child.memory_info().rss > 200e6]  # those that have torch
    while not hold_if_all_at_work(workers):
        assert process.poll() is None
    print(file=cluster.stdin, flush=True)
    assert cluster.stdout.readline() == "killed\n"
    for worker in workers:
        with contextlib.suppress(psutil.NoSuchProcess):
            worker.resume()
    finish(process)
    assert_same_population("there", tune("dqn", WALK, "here", **settings))

    # The nodes cannot see the run that lends the vision.
    settings = {
        "vision": train("permakey", "okulo/Catch-v0", "eyes").path,
        "checkpoint_every": 100,
        "steps": 256,
    }
    settings = small("ppo", eval_every=128, eval_episodes=2, log_every=64, **settings)
    words = ["train", "ppo", "okulo/Catch-v0", "--copies", 2, "--ray", cluster.address, *flags(settings)]
    refused = start(*words, "--ray-gpus", 64, "--out", "none")
    finish(start(*words, "--out", "copies"))
    assert_same_run("copies/seed-1", train("ppo", "okulo/Catch-v0", "alone", seed=1, **settings))
    assert "No node of the cluster has 1 CPUs and 64 GPUs" in refused.communicate()[1]


def test_a_run_comes_back_whole_and_without_what_it_has_dropped():
    here, there = Path("here"), Path("there")
    settings = {"buffer_size": 100, "checkpoint_every": 64, "eval_every": 0, "epsilon": 0.3}
    train("dqn", WALK, here, steps=128, **settings)
    parcels.unpack(sent := parcels.pack(here), there)
    train("dqn", WALK, there, steps=384, **settings)
    parcels.apply(parcels.changes(there, sent), here)
    assert checkpoints.newest(here).checksums == checkpoints.newest(there).checksums
    ours, theirs = ({x.relative_to(run) for x in run.glob("checkpoints/**/*")} for run in (here, there))
    assert ours == theirs
    assert_same_run(here, there)


def test_a_cluster_that_cannot_be_used_is_refused_at_once(cli, tmp_path, monkeypatch):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        for words, says in [
            (f"--copies 2 --ray 127.0.0.1:{unheard.getsockname()[1]}", "Connection refused"),
            ("--copies 2 --ray local", "it is not HOST:PORT"),
            ("--ray local", "Add --copies"),
            ("--copies 2 --ray local --device cuda", "--ray-gpus chooses the device"),
        ]:
            status, _, error = cli("train", "ppo", WALK, *words.split())
            assert (status, says in error, list(tmp_path.iterdir())) == (2, True, []), error
    monkeypatch.setitem(sys.modules, "ray", None)
    assert "pip install ray" in cli("tune", "ppo", WALK, "--ray", "local")[2]
