"""Members and copies on a real Ray cluster of two nodes, on loopback."""

import json
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest
from forked import assert_all_end
from helpers import ROOT, assert_same_population, assert_same_run, flags, small, start, train, tune

from okulo.core.errors import UsageError
from okulo.core.settings.tuning import ClusterSettings
from okulo.core.signals import Stop
from okulo.launch.cluster import RayExecutor
from okulo.storage import checkpoints, transfer

WALK, HELD_WALK = "toy_envs:Walk-v0", "held_walk:HeldWalk-v0"
QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@pytest.fixture
def cluster(monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as home:  # the paths of Ray's sockets must be short
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        for name, value in (
            QUIET | {"HOME": home, "RAY_TMPDIR": home, "RAY_AUTH_TOKEN": secrets.token_hex()}
        ).items():
            monkeypatch.setenv(name, value)
        command = [sys.executable, ROOT / "tests/ray_nodes.py"]
        # Its own working folder, so that a run's relative path means nothing to the nodes.
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=home
        ) as nodes:
            nodes.address = nodes.stdout.readline().strip()
            assert nodes.address.startswith("127.0.0.1:")
            yield nodes


@pytest.fixture
def drive(cluster):
    """Start a command on the cluster. None outlives a test that fails."""
    started = []

    def run(*words):
        started.append(start(*words, "--ray", cluster.address))
        return started[-1]

    yield run
    for process in started:
        with process:
            process.kill()


def wait_until(is_so, process):
    deadline = time.monotonic() + 120
    while not is_so():
        if time.monotonic() > deadline:
            process.kill()
        assert process.poll() is None, process.communicate()
        time.sleep(0.02)


def finish(process):
    errors = process.communicate(timeout=120)[1]
    assert process.returncode == 0, errors


def test_ray_gives_the_local_results_though_a_node_is_killed(cluster, drive):
    (hold := Path("hold").resolve()).mkdir()
    settings = small(
        "dqn", steps=1200, ready=400, population=3, eval_every=0, checkpoint_every=300, log_every=100
    )
    settings["env_kwargs"] = json.dumps(
        {"log": str(Path("there/metrics.jsonl").resolve()), "hold": str(hold)}
    )
    process = drive("tune", "dqn", HELD_WALK, "--out", "there", *flags(settings))
    wait_until(lambda: len([*hold.iterdir()]) == 2, process)  # each node is within a task of round 2
    workers = [psutil.Process(int(file.name)) for file in hold.iterdir()]
    assert all(worker.nice() <= psutil.Process().nice() for worker in workers)
    family = psutil.Process(cluster.pid).children(recursive=True)
    assert all(x.laddr.ip.endswith("127.0.0.1") for child in family for x in child.net_connections("tcp"))
    of_second_node = max(workers, key=lambda worker: worker.parent().create_time())
    print(file=cluster.stdin, flush=True)
    assert cluster.stdout.readline() == "killed\n"
    assert_all_end([of_second_node])  # or it might yet hand in its task
    hold.rename("released")
    finish(process)
    assert_same_population("there", tune("dqn", HELD_WALK, "here", **settings))

    # The nodes cannot see the run that lends the vision.
    settings = {
        "vision": train("permakey", "okulo/Catch-v0", "eyes").path,
        "checkpoint_every": 100,
        "steps": 256,
    }
    settings = small("ppo", eval_every=128, eval_episodes=2, log_every=64, **settings)
    words = ["train", "ppo", "okulo/Catch-v0", "--copies", 2, *flags(settings)]
    refused = drive(*words, "--ray-gpus", 64, "--out", "none")
    finish(drive(*words, "--out", "copies"))
    assert_same_run("copies/seed-1", train("ppo", "okulo/Catch-v0", "alone", seed=1, **settings))
    assert "No node of the cluster has 1 CPUs and 64 GPUs" in refused.communicate(timeout=120)[1]


def test_a_run_comes_back_whole_and_without_what_it_has_dropped():
    here, there = Path("here"), Path("there")
    settings = {"buffer_size": 100, "checkpoint_every": 64, "eval_every": 0, "epsilon": 0.3}
    train("dqn", WALK, here, steps=128, **settings)
    transfer.unpack(sent := transfer.pack(here), there)
    train("dqn", WALK, there, steps=384, **settings)
    transfer.apply(transfer.changes(there, sent), here)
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
            ("--copies 2 --ray local --ray-gpus 1.5", "--ray-gpus must be a whole number or below 1"),
            ("--copies 2 --ray local --device cuda", "--ray-gpus chooses the device"),
        ]:
            status, _, error = cli("train", "ppo", WALK, *words.split())
            assert (status, says in error, list(tmp_path.iterdir())) == (2, True, []), error
    monkeypatch.setitem(sys.modules, "ray", None)
    assert "pip install ray" in cli("tune", "ppo", WALK, "--ray", "local")[2]


def test_a_machine_that_is_no_node_is_told_so_before_ray_waits_for_one(cli, monkeypatch):
    monkeypatch.setattr(psutil, "process_iter", lambda _: [])
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("Ray would wait for a minute"))
    with socket.create_server(("127.0.0.1", 0)) as head:
        error = cli("train", "ppo", WALK, "--copies", 2, "--ray", f"127.0.0.1:{head.getsockname()[1]}")[2]
    assert "no Ray node runs on this machine" in error
    assert "ray job submit" in error


def test_workers_that_the_autoscaler_has_yet_to_start_are_waited_for(monkeypatch):
    import ray
    from ray.core.generated.autoscaler_pb2 import ClusterConfig

    groups = [
        {"resources": {"CPU": 8, "GPU": 1}, "max_count": -1},
        {"resources": {"CPU": 64}, "max_count": 0},
    ]
    monkeypatch.setattr(ray, "is_initialized", lambda: True)
    monkeypatch.setattr(ray, "nodes", lambda: [{"Alive": True, "Resources": {"CPU": 1}}])
    monkeypatch.setattr(
        "ray._private.state.state.get_cluster_config", lambda: ClusterConfig(node_group_configs=groups)
    )
    RayExecutor(ClusterSettings(ray="auto", ray_cpus=8, ray_gpus=0.5), Stop()).close()
    with pytest.raises(UsageError, match="No node of the cluster has 9 CPUs"):
        RayExecutor(ClusterSettings(ray="auto", ray_cpus=9), Stop())


def test_a_sweep_on_ray_gives_the_local_results(drive):
    settings = small("ppo", steps=256, eval_every=128, eval_episodes=2, log_every=64)
    finish(drive("sweep", "ppo", "--envs", WALK, "--seeds", 0, 1, "--out", "there", *flags(settings)))
    assert_same_run("there/ppo-Walk-v0-s1", train("ppo", WALK, "here", seed=1))
