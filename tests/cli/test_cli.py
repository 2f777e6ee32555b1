"""The command as a user meets it."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import pytest
import toy_envs
from helpers import OKULO, assert_same_run, contents, flags, logged_step, small, train
from PIL import Image, ImageSequence

import okulo
from okulo.envs.catch import BALL_COLOUR

TINY = flags(small("ppo", steps=128, eval_episodes=2))


@pytest.mark.parametrize(
    "words", ["--help", "train --help", "train ppo ALE/Pong-v5 --help", "eval --help", "list"]
)
def test_help_needs_no_torch(words):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "okulo", *words.split()], capture_output=True, text=True
    )
    assert done.returncode == 0
    assert len(done.stdout.splitlines()) > 5
    assert "okulo.cli" in done.stderr
    assert not re.search(r"\| +torch\b", done.stderr)


def test_list(cli):
    for what, names in [
        ("methods", "ppo sac"),
        ("envs", "okulo/Catch-v0 ALE/Pong-v5 CartPole-v1"),
        ("presets", "paper"),
    ]:
        assert set(names.split()) <= set(cli("list", what)[1].split())


def test_train_repeat_extend_and_eval(cli):
    words, run = ["train", "ppo", "toy_envs:Chatty-v0", *TINY], "runs/ppo-Chatty-v0-s0"
    status, text, progress = cli(*words)
    assert (status, text.splitlines()[0]) == (0, f"Trained ppo on toy_envs:Chatty-v0 for 128 steps: {run}")
    assert "128 of 128 steps" in progress
    assert cli(*words)[1] == text
    assert "for 256 steps" in cli(*words, "--steps", 256)[1]
    assert "for 384 steps" in cli("resume", run, "--steps", "3.84e2")[1]

    result = json.loads(cli("eval", run, "--episodes", 13, "--json")[1])  # the env's prints stay out of it
    assert result["episodes"] == len(set(result["scores"])) == 13
    statistics = [np.mean(result["scores"]), np.std(result["scores"]), np.median(result["scores"])]
    assert [result["mean"], result["std"], result["median"]] == pytest.approx(statistics)
    assert result["mean"] == okulo.evaluate(run, episodes=13).mean
    assert f"mean {result['mean']:.4g}" in cli("eval", run, "--episodes", 13)[1]

    pooled = json.loads(cli("eval", run, run, "--episodes", 13, "--seeds", 0, 1, "--json")[1])
    assert (pooled["episodes"], [part["seed"] for part in pooled["parts"]]) == (52, [0, 1, 0, 1])
    assert pooled["parts"][0]["scores"] == result["scores"] != pooled["parts"][1]["scores"]
    assert okulo.evaluate(run, 13, temperature=1).mean != result["mean"]
    assert okulo.evaluate(run, 13, env="toy_envs:Walk-v0", env_kwargs={"pay": 6}).mean == pytest.approx(
        2 * result["mean"]
    )


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved")
    okulo.train(
        "ppo", "CartPole-v1", out=path / "run", progress=False, **small("ppo", steps=128, eval_episodes=2)
    )
    train("ppo", toy_envs.Walk, path / "python")
    train("ddpg", "Pendulum-v1", path / "ddpg", steps=64)
    for name, old, new in [("newer", "format = 2", "format = 3"), ("edited", "    16,", "    17,")]:
        config = shutil.copytree(path / "run", path / name) / "config.toml"
        config.write_text(config.read_text().replace(old, new))
    (path / "notes").mkdir()
    (path / "notes" / "thesis.txt").write_text("precious")
    return path


SAME = f"train ppo CartPole-v1 {' '.join(TINY)}"
MISTAKES = {
    "trian ppo CartPole-v1": "Did you mean train?",
    "train pop CartPole-v1": "Did you mean ppo?",
    "train ppo": "required: ENV",
    "train ppo CartPol-v1": "Did you mean CartPole-v1?",
    "train ppo ALE/Pnog-v5": "Did you mean ALE/Pong-v5?",
    "train ppo nowhere:Game-v0": "Cannot import 'nowhere'",
    "train ppo CartPole-v1 --gama 0.9": "Did you mean --gamma?",
    "train ppo CartPole-v1 --dueling": "It belongs to dqn, drqn, simple.",
    "train ppo CartPole-v1 --preset papre": "Did you mean paper?",
    "train ppo CartPole-v1 --config none.toml": "Cannot read none.toml",
    "train ppo CartPole-v1 --env-kwargs size=3": "unexpected keyword argument 'size'",
    "train ppo CartPole-v1 --frame-skip 2": "Atari only",
    "train ppo ALE/Pong-v5 --env-kwargs frameskip=2": "--frame-skip",
    "train dqn CartPole-v1 --priority-alpha 0.5": "no effect without --prioritized",
    "train ppo ALE/Pong-v5 --env-kwargs max_episode_steps=9": "max_num_frames_per_episode",
    "train ppo CartPole-v1 --num-envs 2 --env-processes 3": "needs as many envs",
    "train ppo CartPole-v1 --value-coef 1e39": "--value-coef must be at most",
    "train dqn Pendulum-v1": "Use one of: a2c, ddpg, drac, ppo, reinforce, sac, simple, td3.",
    "train sac CartPole-v1": "needs continuous actions",
    "train ppo CartPole-v1 --gamma 1.5": "--gamma must be less than or equal to 1",
    "train ppo CartPole-v1 --gamma nan": "--gamma must be a finite number",
    "train ppo CartPole-v1 --lr nan": "--lr must be finite",
    "train ppo CartPole-v1 --lr -1e-3": "not negative",
    "train ppo CartPole-v1 --lr cosine:1:0": "linear:START:END",
    "train ppo CartPole-v1 --steps 0": "--steps must be greater than or equal to 1",
    "train ppo CartPole-v1 --num-envs 2.5": "whole number",
    "train dqn CartPole-v1 --epsilon 2": "at most 1",
    "train dqn CartPole-v1 --buffer-size 2 --copies 2": "--buffer-size must be at least",
    "train dqn ALE/Pong-v5 --buffer-size 1e9": "GB of memory, and this machine has",
    "train ppo ALE/Pong-v5 --rollout-steps 1e6 --num-envs 1000": "Lower --rollout-steps",
    "train dqn ALE/Pong-v5 --batch-size 1e6 --frame-stack 64": "Lower --batch-size",
    "train ppo CartPole-v1 --device cuda:99": "There is no device cuda:99",
    "train ppo CartPole-v1 --device tpu": "auto, cpu, cuda",
    "train ppo CartPole-v1 --video clip.avi": ".mp4 or .gif",
    "train ppo toy_envs:Walk-v0 --video clip.mp4": "No video can be made",
    "train ppo CartPole-v1 --out notes": "holds other files, such as thesis.txt",
    "train ppo CartPole-v1 --out notes/thesis.txt/run": "is a file",
    f"{SAME} --out run --lr 0.5": "--lr is linear:0.004:0.0:100%, not 0.5",
    f"{SAME} --out newer": "Upgrade okulo",
    "train dqn CartPole-v1 --out run": "it is ppo on CartPole-v1",
    "resume run --steps 64": "can grow but not shrink",
    "resume newer": "format 2",
    "resume edited": "does not fit",
    "resume python": "Repeat the okulo.train call",
    "resume notes": "not a run",
    "eval missing": "no such folder",
    "eval newer": "format 2",
    "eval edited": "does not fit",
    "eval python": "Python factory",
    "eval run --env Acrobot-v1": "The policy is for",
    "eval run --episodes 0": "--episodes must be",
    "eval run --checkpoint first": "best, last, or the step",
    "eval run --temperature -1": "--temperature must be",
    "eval ddpg --temperature 1": "deterministic",
    "eval run --video notes/thesis.txt/clip.mp4": "Cannot write",
    "list agents": "invalid choice",
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_exits_2_names_its_cause_and_touches_nothing(cli, saved, monkeypatch, words):
    monkeypatch.chdir(saved)
    before = contents(saved)
    status, text, errors = cli(*words.split())
    assert (status, text) == (2, "")
    assert MISTAKES[words] in errors
    assert errors.count("\n") <= 2
    assert contents(saved) == before


def test_an_envs_failure_exits_1_and_the_run_goes_on_once_it_is_mended(cli):
    Path("broken").touch()
    words = ["train", "ppo", "toy_envs:Faulty-v0", *TINY, "--out", "run", "--checkpoint-every", 64]
    status, _, errors = cli(*words, "--env-kwargs", "fault=raise", "while_exists=broken")
    assert status == 1
    assert errors.splitlines()[-1].startswith(
        "Error: toy_envs:Faulty-v0, env 0, at step 120: raised ZeroDivisionError"
    )
    Path("broken").unlink()
    status, _, progress = cli("resume", "run")
    assert status == 0
    assert "64 of 128 steps" in progress.splitlines()[0]


def test_a_strangers_run_imports_nothing_until_it_is_named(cli, saved):
    """The module sits beside the run, as it would in a downloaded archive."""
    Path("gift.py").write_text("open('ran', 'w').close()")
    config = shutil.copytree(saved / "run", "run") + "/config.toml"
    Path(config).write_text(Path(config).read_text().replace('"CartPole-v1"', '"gift:CartPole-v1"'))
    okulo.load("run")
    for command in ("eval", "resume"):
        status, _, errors = cli(command, "run")
        assert (status, "add --env with the id 'gift:CartPole-v1'" in errors) == (2, True)
    assert not Path("ran").exists()
    for naming in (["--env", "gift:CartPole-v1"], []):  # once named, it is known
        subprocess.run([*OKULO, "eval", "run", "--episodes", "1", *naming], check=True, capture_output=True)
    assert Path("ran").exists()


def test_a_gif_shows_whole_episodes(cli):
    train("ppo", "okulo/Catch-v0", steps=64)
    assert cli("eval", "run", "--episodes", 2, "--video", "new/clip.GIF")[0] == 0
    with Image.open("new/clip.GIF") as gif:
        frames = [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(gif)]
    assert frames[0].shape == (240, 240, 3)
    assert [(frame == BALL_COLOUR).all(-1).any(1).argmax() for frame in frames] == 2 * list(range(0, 240, 20))


@pytest.mark.parametrize(("env", "shape"), [("CartPole-v1", (400, 600)), ("ALE/Breakout-v5", (420, 320))])
def test_an_mp4_is_made_without_a_display(cli, monkeypatch, env, shape):
    monkeypatch.delenv("DISPLAY", raising=False)
    words = ["--out", "run", "--steps", 64, "--eval-episodes", 1, "--video-every", 64, "--video", "clip.mp4"]
    assert cli("train", "ppo", env, *TINY, *words)[0] == 0
    for path in ("run/media/step-64.mp4", "clip.mp4"):
        with av.open(path) as video:
            frames = [frame.to_ndarray(format="gray") for frame in video.decode(video=0)]
        assert frames[0].shape == shape
        assert np.abs(frames[0].astype(int) - frames[-1]).max() > 50
    assert len(frames) == okulo.evaluate("run", 1).lengths[0] + 1


def test_render_shows_every_frame(cli, monkeypatch):
    import pygame

    train("ppo", "okulo/Catch-v0", steps=64)
    shown = []
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setattr(
        pygame.display, "flip", lambda: shown.append(pygame.surfarray.array3d(pygame.display.get_surface()))
    )
    assert cli("eval", "run", "--episodes", 1, "--render")[0] == 0
    assert [(frame == BALL_COLOUR).all(-1).any(0).argmax() for frame in shown] == list(range(0, 240, 20))


def test_render_while_training_changes_nothing(monkeypatch):
    import pygame

    logged_when_shown = []
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setattr(pygame.display, "flip", lambda: logged_when_shown.append(logged_step("shown")))
    monkeypatch.setattr("okulo.evaluation.saved.watch", lambda *_: None)
    assert_same_run(train("ppo", "okulo/Catch-v0", "shown", render=True), train("ppo", "okulo/Catch-v0"))
    assert logged_when_shown[0] < 256


if sys.platform == "linux":  # other systems always have a display

    def test_render_without_a_display_is_refused(saved):
        hidden = ("DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR", "SDL_VIDEODRIVER")
        environment = {name: value for name, value in os.environ.items() if name not in hidden}
        done = subprocess.run(
            [*OKULO, "eval", saved / "run", "--render"], env=environment, capture_output=True, text=True
        )
        assert (done.returncode, done.stderr) == (
            2,
            "Error: --render needs a display, and there is none. Use --video FILE instead.\n",
        )
