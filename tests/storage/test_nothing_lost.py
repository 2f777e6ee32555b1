"""No command destroys what it reads or what a run has logged, and damage costs only what is damaged."""

import errno
import fcntl
import os
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same_run, contents, metrics, same_weights, train
from hypothesis import given
from hypothesis import strategies as st

import okulo
from okulo.buffers.replay import Replay
from okulo.core.actions import Actions
from okulo.core.envs import Step
from okulo.core.errors import OkuloWarning, UsageError
from okulo.core.spaces import Part, Spaces
from okulo.evaluation import video
from okulo.storage import files, folder

WALK, CATCH = "toy_envs:Walk-v0", "okulo/Catch-v0"


def test_no_output_replaces_an_input_or_lands_among_checkpoints(cli):
    Path("clips").mkdir()
    video.write(
        Path("clips/a.mp4"), iter(np.random.default_rng(0).integers(0, 256, (12, 24, 24, 3), np.uint8)), 10
    )
    Path("link.mp4").symlink_to("clips/a.mp4")
    brief = "--steps 8 --batch-size 4"
    assert cli(*f"train permakey clips/a.mp4 --out eyes {brief}".split())[0] == 0
    train("ppo", WALK)
    before = contents(".")
    for command, says in [
        (f"train permakey clips/a.mp4 --out new --video clips/a.mp4 {brief}", "part of the input"),
        (f"train permakey clips --out new --video clips/new.mp4 {brief}", "part of the input"),
        ("eval eyes --video link.mp4", "part of the input"),
        ("keypoints eyes --out clips/../clips/a.mp4", "part of the input"),
        ("keypoints eyes link.mp4 --out link.mp4", "part of the input"),
        ("train ppo CartPole-v1 --out new --video new/checkpoints/a.mp4", "checkpoints"),
        (f"train ppo {WALK} --out run/checkpoints/chunks/new", "checkpoints"),
        ("eval eyes --video run/checkpoints/chunks/a.mp4", "checkpoints"),
        ("export run --out run/checkpoints/a.onnx", "checkpoints"),
        ("report run --pdf run/checkpoints", "checkpoints"),
        ("report run --csv run/checkpoints/a.csv", "checkpoints"),
    ]:
        status, _, error = cli(*command.split())
        assert (status, says in error) == (2, True), command
    assert contents(".") == before

    # A run inside its own footage does not come to learn from its videos.
    for _ in range(2):
        assert cli(*f"train permakey clips --out clips/run --video clips/run/a.mp4 {brief}".split())[0] == 0


def test_a_tilde_is_the_home_folder_in_every_path(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    home.mkdir()
    (home / "own.toml").write_text("steps = 40\neval_episodes = 1")
    assert cli("train", "a2c", CATCH, "--out=~/run", "--config=~/own.toml", "--video=~/a.gif")[0] == 0
    assert cli("eval", "~/run", "--video=~/b.gif", "--episodes=1")[0] == 0
    assert {x.name for x in home.iterdir()} == {"own.toml", "run", "a.gif", "b.gif"}
    assert not Path("~").exists()


@pytest.mark.parametrize("gone", ["checkpoints", "checkpoints/*", "checkpoints/*-step-*"])
def test_a_run_whose_checkpoints_were_deleted_keeps_its_metrics(gone):
    run = train("ppo", WALK)
    for path in list(Path("run").glob(gone)):
        shutil.rmtree(path)
    before = contents("run")
    for call in (lambda: okulo.resume("run"), lambda: train("ppo", WALK), lambda: okulo.evaluate("run")):
        with pytest.raises(UsageError, match="its checkpoints are gone"):
            call()
    assert contents("run") == before
    (group,) = okulo.report("run")["groups"]
    assert (group["scores"], group["finished"]) == ([run.score], True)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.rstrip().encode("utf-8-sig"),
        lambda text: text.replace("\n", " \r\n\r\n").encode("utf-16"),
    ],
)
@pytest.mark.usefixtures("without_kinds")
def test_metrics_that_an_editor_has_saved_lose_no_row(save):
    train("ppo", WALK, steps=128)
    file = Path("run/metrics.jsonl")
    file.write_bytes(save(file.read_text() + '{"step": 192, "from a lost future": 1}\n'))
    assert_same_run(train("ppo", WALK), train("ppo", WALK, "whole"))


def damage(pattern):
    (chunk, *_) = sorted(Path("run/checkpoints/chunks").glob(pattern))
    chunk.write_bytes(chunk.read_bytes()[:-1])


@pytest.mark.usefixtures("without_kinds")
def test_a_damaged_chunk_of_replay_costs_only_its_steps():
    settings = {
        "buffer_size": 400,
        "checkpoint_every": 64,
        "eval_every": 0,
        "prioritized": True,
        "priority_beta": 0.5,
        "frame_stack": 2,
    }
    train("dqn", WALK, **settings)
    damage("*-rows-0-*")
    with pytest.warns(OkuloWarning, match="lost stored steps.*goes on without them"):
        okulo.resume("run", steps=320, progress=False)
    shutil.copytree("run", "whole")
    okulo.resume("whole", steps=448, progress=False)
    for steps in (384, 448):
        okulo.resume("run", steps=steps, progress=False)
    assert metrics("run")[-1]["step"] == 448
    assert same_weights("run", "whole")


@given(
    st.integers(0, 2**32), st.integers(1, 3), st.integers(10, 150), st.sampled_from([None, 0.5]), st.data()
)
def test_no_transition_is_drawn_from_a_lost_row(seed, stack, steps, alpha, data):
    """Each frame is one more than the one before it, and none is 0."""
    rng, part = np.random.default_rng(seed), Part("vector", (1,), "float32", stack=stack)
    spaces = Spaces({"x": part}, Actions("discrete", (), "int64", (0,), (1,)))

    def add(memory, time):
        frames = np.float32([1000, 2000])[:, None, None] + time + np.arange(stack + 1)[:, None]
        now, after = ({"x": x if stack > 1 else x[:, 0]} for x in (frames[:, :-1], frames[:, 1:]))
        never = np.zeros(2, bool)
        step = Step(after, np.ones(2, np.float32), never, never, [])
        memory.add(now, rng.random(2) < 0.1, np.zeros((2, 1), int), step)

    old, new, newer = (Replay(spaces, 2, 80, alpha) for _ in range(3))
    for time in range(steps):
        add(old, time)
    state = old.state_dict()
    for chunk in state["ring"]["chunks"]:
        chunk["rows"] = None if data.draw(st.integers(0, 3)) == 0 else chunk["rows"]
    new.load_state_dict(state)
    add(new, steps)
    newer.load_state_dict(new.state_dict())
    for memory in (new, newer):
        drawn = memory.sample(200, 2, 1.0, rng)
        before, after = (x["x"].reshape(200, stack) for x in (drawn.observations, drawn.next_observations))
        assert (before >= 1000).all()
        assert (np.diff(before) == 1).all()
        assert (after - before == drawn.rewards[:, None]).all()


@pytest.mark.parametrize("lost", [["*-data-0-*", "*-weights-0-*"], ["*-data-0-*", "*-data-1-*"]])
def test_simple_goes_on_without_a_damaged_round(lost):
    train("simple", CATCH, stop_after=1)
    for pattern in lost:
        damage(pattern)
    shutil.rmtree(min(Path("run/checkpoints").glob("*-step-*")))
    with pytest.warns(OkuloWarning, match="lost stored steps"):
        assert okulo.resume("run", stop_after=0, progress=False).steps == 256
    assert okulo.evaluate("run", 2, checkpoint="last").episodes == 2
    assert okulo.world_model.load_data("run").training
    with pytest.raises(UsageError, match=r"round 0 .* was lost"):
        okulo.world_model.load_data("run", 0)


def test_a_vision_records_its_lost_frames_again():
    settings = {"eval_every": 0, "lr": 1e-3, "checkpoint_every": 16, "log_every": 16}
    train("transporter", CATCH, steps=32, **settings)
    damage("*-frames-*")
    with pytest.warns(OkuloWarning, match="lost stored steps"):
        train("transporter", CATCH, steps=64, **settings)
    assert_same_run("run", train("transporter", CATCH, "whole", steps=64, **settings))


def refuse(number):
    raise OSError(number, os.strerror(number))


def test_a_mount_without_locks_or_folder_syncs_holds_a_run_and_keeps_others_out(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda x: stat.S_ISDIR(os.fstat(x).st_mode) and refuse(errno.EINVAL))
    monkeypatch.setattr(fcntl, "flock", lambda *_: refuse(errno.ENOLCK))

    def intrude(score, number):
        with pytest.raises(UsageError, match="Another process is training"):
            folder.FolderLock(Path("run"), folder.read_config(Path("run")))

    train("ppo", WALK, steps=128, callback=intrude)
    assert train("ppo", WALK).steps == 256


def test_a_disk_that_fails_to_sync_is_not_ignored(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: refuse(errno.EIO))
    with pytest.raises(OSError, match="Input/output"):
        files.write_durably(Path("file"), b"")


def test_on_macos_the_drive_is_told_to_write(monkeypatch):
    calls = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda descriptor, command: calls.append(command))
    files.write_durably(Path("file"), b"")
    files.sync_folder(Path())
    assert calls == [51, 51]
