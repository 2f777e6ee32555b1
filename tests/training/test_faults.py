"""Faults strike real processes. Each run then ends as an unbroken one, and leaves no process behind."""

import signal
from pathlib import Path

import psutil
import pytest
from forked import Forked, assert_all_end, family
from helpers import assert_same_run, contents, flags, logged_step, small, wait_for_step

STEPS = 1536
CADENCE = {"steps": STEPS, "log_every": 64, "eval_every": 0, "checkpoint_every": 128}


def command(out, env="toy_envs:Walk-v0", **more):
    return ["train", "ppo", env, "--out", out, *flags(small("ppo", **CADENCE | more))]


def frozen(out="run", **more):
    """Halfway through a checkpoint, so that a fault can be laid before it goes on."""
    process = Forked(*command(out, **more), freezes_after=300)
    process.wait_until_frozen()
    return process


def killed(out="run"):
    (process := frozen(out)).kill()
    process.communicate()


def failure(process):
    errors = process.communicate()[1]
    assert (process.poll(), "Traceback" in errors) == (1, False)
    return errors.splitlines()[-1]


def assert_goes_on(cli, out="run", **more):
    status, _, progress = cli("resume", out)
    assert status == cli(*command("unbroken", **more))[0] == 0
    assert ": 0 of" not in progress
    assert_same_run(out, "unbroken")
    return progress


def test_a_disk_that_fills_up(cli):
    process = frozen()
    psutil.Process(process.pid).rlimit(psutil.RLIMIT_FSIZE, (4000, 4000))
    psutil.Process(process.pid).resume()
    assert "Cannot write to run: File too large. Its checkpoints are whole" in failure(process)
    assert_goes_on(cli)


def test_a_damaged_checkpoint_and_a_half_written_log_line(cli):
    killed()
    weights = max(Path("run/checkpoints").glob("*-step-*")) / "last.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1] + b"?")
    with Path("run/metrics.jsonl").open("a") as log:
        log.write('{"step": 9')
    assert "last.safetensors is cut short or altered. Using 0001-step-128, the one before" in assert_goes_on(
        cli
    )


@pytest.mark.parametrize(
    ("helper", "number", "cause"),
    [
        ("env_processes", signal.SIGKILL, "Env process 1 was killed by SIGKILL"),
        ("env_processes", signal.SIGSTOP, "Env process 1 gave no answer in 3 seconds"),
        ("workers", signal.SIGKILL, "Worker 1 was killed by SIGKILL"),
        ("workers", signal.SIGSTOP, "A worker gave no answer within --hang-seconds"),
    ],
)
def test_a_helper_that_dies_or_hangs(cli, helper, number, cause):
    process = Forked(*command("run", **{helper: 2}, hang_seconds=3, steps="1M", compile="off"))
    wait_for_step(process, "run", 400)
    children = family(process)
    max(children, key=lambda child: (child.create_time(), child.pid)).send_signal(number)
    assert cause in failure(process)
    assert_all_end(children)
    assert cli("eval", "run", "--episodes", 1)[0] == 0
    saved = int(max(Path("run/checkpoints").glob("*-step-*")).name.rpartition("-")[2])
    assert saved >= logged_step("run") - CADENCE["checkpoint_every"] > 0


def test_resume_takes_another_patience_where_there_is_someone_to_wait_for(cli):
    for out, processes in [("shared", 1), ("alone", 0)]:
        assert cli(*command(out, steps=64, env_processes=processes))[0] == 0
    assert cli("resume", "shared", "--steps", 128, "--hang-seconds", "1e3")[0] == 0
    assert "hang_seconds = 1000" in Path("shared/config.toml").read_text()
    assert "--hang-seconds has no effect" in cli("resume", "alone", "--hang-seconds", 5)[2]


def test_a_loss_that_is_no_longer_a_number(cli):
    Path("storm").touch()
    faulty = {"env": "toy_envs:Faulty-v0", "env_kwargs": "fault=huge at=100 while_exists=storm"}
    faulty["normalize_rewards"] = False
    assert "Training diverged at step 448" in failure(Forked(*command("run", **faulty)))
    Path("storm").unlink()
    assert_goes_on(cli, **faulty)


def test_a_folder_that_is_moved_to_an_odd_name_and_made_read_only(cli):
    killed("first place")
    (moved := Path("Año nuevo", "l'été 100% [ß]")).parent.mkdir()
    Path("first place").rename(moved)
    assert_goes_on(cli, moved)
    for path in (moved, *moved.rglob("*")):
        path.chmod(0o555)
    before = contents(moved)
    assert cli("eval", moved, "--episodes", 1)[0] == cli("report", moved, "--json")[0] == 0
    assert contents(moved) == before  # root could write all the same
    for path in (moved, *moved.rglob("*")):
        path.chmod(0o755)
