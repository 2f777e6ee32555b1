"""The run folder: its files, its checkpoints, and what happens when they are damaged."""

import contextlib
import errno
import gc
import itertools
import json
import os
import shutil
import signal
import tomllib
import weakref
from importlib import metadata
from pathlib import Path

import gymnasium
import pytest
import safetensors.torch
import torch
import toy_envs
from helpers import assert_same_run, contents, flat, metrics, small, train, walk
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import okulo
from okulo.evaluation import scoring
from okulo.storage import checkpoints, folder
from okulo.training.loop import Loop

DQN = walk("dqn") | {"checkpoint_every": 64, "buffer_size": 100}


class Crash(BaseException):
    pass


def newest(run="run"):
    return sorted(Path(run, "checkpoints").glob("*-step-*"))[-1]


@contextlib.contextmanager
def failing(functions, at, error):
    """Raise `error` at call number `at` of these functions of `os`, counted together."""
    calls = itertools.count()

    def guarded(function):
        def call(*arguments, **options):
            if next(calls) == at:
                raise error
            return function(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in functions:
            patch.setattr(os, name, guarded(getattr(os, name)))
        yield


def test_the_folder_holds_only_plain_formats():
    run = train("dqn", **DQN)
    assert {path.name for path in run.path.iterdir()} - {".lock"} == {
        "config.toml", "metrics.jsonl", "tensorboard", "checkpoints", "media"
    }  # fmt: skip
    config = tomllib.loads(Path("run/config.toml").read_text())
    assert (config["format"], config["versions"]["torch"]) == (2, metadata.version("torch"))
    files = [path for path in Path("run/checkpoints").rglob("*") if path.is_file()]
    readers = {".json": json.loads, ".safetensors": safetensors.torch.load}
    assert all(readers[path.suffix](path.read_bytes()) for path in files)
    rows = [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]
    assert [row["step"] for row in rows if row.get("steps_per_second", 0) > 0] == [64, 128, 192, 256]
    assert [row["step"] for row in rows if "eval/mean" in row] == [128, 256]
    assert [path.name[5:] for path in sorted(Path("run/checkpoints").glob("*-step-*"))] == [
        "step-192",
        "step-256",
    ]


def test_best_is_the_checkpoint_of_the_highest_evaluation():
    run = train("ppo", "CartPole-v1", steps=1280, lr=0.3)  # too high a rate, so that scores go up and down
    scores = {row["step"]: row["eval/mean"] for row in metrics(run) if "eval/mean" in row}
    best = max(reversed(scores), key=scores.get)
    assert (run.best_step, run.best_score, run.score) == (best, scores[best], scores[1280])
    assert best < 1280
    shorter = train("ppo", "CartPole-v1", "shorter", steps=best, lr=0.3)
    assert torch.equal(flat(okulo.load(run)), flat(okulo.load(shorter, "last")))
    assert okulo.evaluate(run, 1).about["step"] == best
    assert okulo.evaluate(run, 1, checkpoint="last").about["step"] == 1280


def test_training_validation_and_test_episodes_are_all_different():
    seeds = []

    class Recording(toy_envs.PaysOne):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed)

    train("ppo", Recording, "silent", eval_every=0)
    training = set(seeds)
    run = train("ppo", Recording)
    validation = set(seeds) - training
    seeds.clear()
    okulo.evaluate(run, 2, env=Recording)
    assert len(validation) == len(set(seeds)) == 4
    assert not set(seeds) & (training | validation)


def test_a_crash_at_any_point_of_a_checkpoint_loses_nothing():
    train("dqn", out="start", steps=192, eval_every=128, **DQN)
    train("dqn", out="extended", steps=192, **DQN)
    train("dqn", out="extended", **DQN)
    for at in itertools.count():
        shutil.rmtree("run", ignore_errors=True)
        shutil.copytree("start", "run")
        with contextlib.suppress(Crash), failing(["fsync", "rename", "replace", "rmdir"], at, Crash()):
            train("dqn", **DQN)
            break
        assert_same_run(train("dqn", **DQN), "extended")
    assert at > 15


@pytest.mark.usefixtures("without_kinds")
def test_a_full_disk_is_reported_and_the_run_goes_on_later(cli):
    train("dqn", out="unbroken", **DQN)
    train("dqn", steps=128, **DQN)
    with failing(["fsync"], 4, OSError(errno.ENOSPC, "No space left on device")):
        status, _, errors = cli("resume", "run", "--steps", 256)
    assert status == 1
    assert "No space left on device" in errors
    assert_same_run(okulo.resume("run", progress=False), "unbroken")


@pytest.mark.parametrize(
    "name", ["manifest.json", "worker-0.json", "worker-0.safetensors", "last.safetensors", "chunk"]
)
@pytest.mark.parametrize("damage", ["cut", "altered", "deleted"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(name, damage):
    train("dqn", out="unbroken", **DQN)
    shutil.copytree("unbroken", "run")
    path = newest() / name
    if name == "chunk":
        older, newer = (
            json.loads(x.read_text())["files"] for x in sorted(Path("run").rglob("manifest.json"))
        )
        path = newest().parent / next(file for file in newer if file not in older)
    data = path.read_bytes()
    path.write_bytes(data[:-9] if damage == "cut" else data[:-9] + bytes([data[-9] ^ 1]) + data[-8:])
    if damage == "deleted":
        path.unlink()
    with pytest.warns(okulo.OkuloWarning, match="damaged.*step-192, the one before"):
        okulo.resume("run", progress=False)
    assert_same_run("run", "unbroken")


def test_a_run_with_no_intact_checkpoint_is_not_started_again():
    train("dqn", **DQN)
    for path in Path("run").rglob("last.safetensors"):
        path.write_bytes(b"")
    before = contents("run")
    with pytest.raises(okulo.UsageError, match="no earlier checkpoint is intact"):
        train("dqn", **DQN)
    assert contents("run") == before


def test_replay_is_written_once_and_old_chunks_are_removed(monkeypatch):
    written, write = [], checkpoints.write_durably
    monkeypatch.setattr(
        checkpoints, "write_durably", lambda path, data: written.append((path, data)) or write(path, data)
    )
    for steps in (500, 1000):
        train("dqn", **walk("dqn"), steps=steps, buffer_size=400, checkpoint_every=100)
    rows = [
        len(safetensors.torch.load(data)["reward"]) for path, data in written if path.parent.name == "chunks"
    ]
    total = 1000 + [row["train/episodes"] for row in metrics("run") if "train/episodes" in row][-1]
    assert total <= sum(rows) <= total + 10 * 50  # each of 10 checkpoints may leave a chunk unfinished
    assert len(list(Path("run/checkpoints/chunks").iterdir())) <= 14


def test_rows_after_the_checkpoint_are_not_kept_twice():
    train("dqn", out="unbroken", **DQN)
    train("dqn", **DQN)
    shutil.rmtree(newest())
    with Path("run/metrics.jsonl").open("a") as file:
        file.write('{"step": 320, "steps_per_sec')
    okulo.resume("run", progress=False)
    assert_same_run("run", "unbroken")
    board = EventAccumulator("run/tensorboard").Reload()
    for tag in ("train/score", "eval/mean"):
        rows = [row for row in metrics("run") if tag in row]
        assert [event.step for event in board.Scalars(tag)] == [row["step"] for row in rows]
        assert [event.value for event in board.Scalars(tag)] == pytest.approx([row[tag] for row in rows])


def test_a_stop_during_an_evaluation_leaves_it_due(monkeypatch):
    train("dqn", out="unbroken", **DQN)
    with monkeypatch.context() as patch:
        patch.setattr(
            scoring,
            "play",
            lambda *_, play=scoring.play: signal.raise_signal(signal.SIGINT) or play(*_),
        )
        with pytest.raises(okulo.Interrupted, match="okulo resume run"):
            train("dqn", **DQN)
    assert not any("eval/mean" in row for row in metrics("run"))
    assert_same_run(okulo.resume("run", progress=False), "unbroken")


@pytest.mark.usefixtures("without_probe")
def test_a_loss_that_turns_infinite_stops_the_run_and_spares_the_checkpoint():
    steps = itertools.count()
    explode = [
        lambda env: gymnasium.wrappers.TransformReward(env, lambda r: 1e30 if next(steps) > 150 else r)
    ]
    with pytest.raises(okulo.OkuloError, match="diverged at step 192: value_loss is"):
        train("ppo", "CartPole-v1", wrappers=explode, checkpoint_every=64, eval_every=0)
    assert flat(okulo.load("run")).isfinite().all()


def test_repeating_a_finished_run_changes_nothing():
    train("dqn", **DQN)
    before = contents("run")
    assert train("dqn", **DQN).steps == 256
    okulo.evaluate("run", 2)
    assert contents("run") == before


def test_a_run_that_appears_while_another_starts_is_not_overwritten():
    config = folder.read_config(train("dqn", out="other", **DQN).path)
    with contextlib.closing(folder.FolderLock(Path("run"), config)) as lock:
        Path("other").rename("run")
        with pytest.raises(okulo.UsageError, match="just trained"):
            lock.begin()


def test_a_run_that_ends_before_learning_starts_says_so():
    with pytest.warns(okulo.OkuloWarning, match="learn nothing"):
        train("dqn", learning_starts=1000, **DQN)


@pytest.mark.usefixtures("without_kinds")
def test_a_moved_run_goes_on():
    train("dqn", out="unbroken", **DQN)
    moved = train("dqn", steps=128, **DQN).path.rename("d\xe9j\xe0 vu [1]")
    assert_same_run(okulo.resume(moved, steps=256, progress=False), "unbroken")


@pytest.mark.parametrize(("method", "env"), [("ppo", "CartPole-v1"), ("simple", "okulo/Catch-v0")])
def test_a_finished_run_frees_its_memory_without_a_collection(method, env, monkeypatch):
    trainers, real = [], Loop.run
    monkeypatch.setattr(Loop, "run", lambda x, *y: trainers.append(weakref.ref(x._trainer)) or real(x, *y))
    gc.disable()
    try:
        okulo.train(method, env, **small(method, steps=128, eval_every=0))
        assert trainers[0]() is None
    finally:
        gc.enable()


def test_training_leaves_the_callers_torch_alone():
    torch.manual_seed(5)
    before, handler = torch.get_rng_state(), signal.getsignal(signal.SIGINT)
    run = train("ppo", "CartPole-v1", threads=2)
    okulo.evaluate(run, 1)
    assert torch.equal(torch.get_rng_state(), before)
    assert (torch.get_num_threads(), signal.getsignal(signal.SIGINT)) == (1, handler)
    assert torch.tensor(1e-40) * 0.5 > 0  # denormals are back
