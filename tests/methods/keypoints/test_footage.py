"""The user's own pictures and videos: as training data, and as input of `okulo keypoints`."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import toy_envs
from helpers import contents, flags, same_weights, small, train
from PIL import Image

import okulo
from okulo.config.planning import plan
from okulo.core import media
from okulo.envs.footage import Footage
from okulo.evaluation import video

FRAMES = toy_envs.labelled_sprites(20)["frames"]


def folder(name="frames", frames=FRAMES):
    Path(name).mkdir(parents=True)
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(f"{name}/shot {number}.{'PNG' if number % 2 else 'bmp'}")
    return Path(name)


def read(path):
    return np.array([shot.frame for shot in media.read(Path(path))])


def test_a_folder_is_read_in_natural_order_without_its_clutter():
    path = folder()
    for name in (".DS_Store", "._shot 1.png", "notes.txt"):
        (path / name).write_text("not a picture")
    np.testing.assert_array_equal(read(path), FRAMES)


def test_each_kind_of_picture_reads_like_the_plain_one():
    frame, grey = FRAMES[0], FRAMES[0, ..., 1]
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.fromarray(np.dstack([frame, np.full_like(grey, 255)])).save("rgba.png")
    Image.fromarray(frame).quantize().save("palette.png")
    Image.fromarray(np.rot90(frame)).save("turned.png", exif=turned)
    Image.fromarray(grey.astype(np.uint16) * 257).save("deep.png")
    Image.fromarray((grey / 255).astype(np.float32)).save("floats.tif")
    Image.fromarray(np.dstack([frame, np.zeros_like(grey)])).save("clear.png")
    for name in ("rgba.png", "palette.png", "turned.png"):
        np.testing.assert_array_equal(read(name), [frame])
    for name in ("deep.png", "floats.tif"):
        np.testing.assert_array_equal(read(name), [np.dstack([grey] * 3)])
    assert not read("clear.png").any()
    Image.fromarray(grey.astype(np.uint16)).save("dim.png")
    with pytest.warns(okulo.OkuloWarning, match="nearly black"):
        read("dim.png")


def test_a_preset_that_records_does_not_stand_in_the_way_of_footage():
    assert plan("transporter", folder(), {}, preset="paper").config.agent.frames == 20
    with pytest.raises(okulo.UsageError, match="--frames is for recording"):
        plan("transporter", "frames", {"frames": 5})


def test_videos_and_folders_are_clips_of_one_size():
    path = folder("all/a", FRAMES[:4]).parent
    video.write(path / "b.mp4", iter(FRAMES[:5].repeat(3, 2)), 10)
    video.write(path / "c.GIF", iter(FRAMES[:3, :33]), 10)
    with pytest.warns(okulo.OkuloWarning, match="differ in size, as in all/c.GIF"):
        sequence = Footage(path).read(84)
    assert {shot.fps for shot in media.read(path / "b.mp4")} == {10}
    assert (sequence.frames.shape, np.flatnonzero(sequence.first).tolist()) == ((12, 28, 84, 3), [0, 5, 8])
    assert Footage(folder("grey", FRAMES[..., 0])).read(84).frames.shape == (20, 48, 48, 1)


@pytest.mark.parametrize("method", ["permakey", "transporter"])
def test_a_vision_trains_on_footage_and_resumes_from_anywhere(cli, method, monkeypatch):
    path = folder("my frames: 1", FRAMES[:, :45, :47])
    settings = flags({k: x for k, x in small(method, lr=0.01).items() if k != "frames"})
    assert cli("train", method, path, *settings, "--steps", 64, "--out", "whole")[0] == 0
    assert cli("train", method, path, *settings, "--steps", 32, "--eval-every", 0)[0] == 0
    monkeypatch.chdir("runs")
    half = f"{method}-my-frames-1-s0"
    assert cli("resume", half, "--steps", 64)[0] == 0
    assert same_weights(half, "../whole")
    result = json.loads(cli("eval", half, "--episodes", 2, "--json", "--video", "held.gif")[1])
    assert (result["mean_length"], result["mean"]) == (2, result["loss"])  # the last tenth


@pytest.mark.parametrize(
    ("frames", "method", "says"),
    [
        (FRAMES[:0], "permakey", "holds no pictures"),
        (FRAMES[:2], "permakey", "2 of the 3 frames"),
        (FRAMES * 0 + 9, "permakey", "blank"),
        (FRAMES[[0] * 9], "transporter", "Nothing moves"),
        (FRAMES, "ppo", "needs an env to act in"),
    ],
)
def test_footage_that_cannot_be_learned_from_is_refused(cli, frames, method, says):
    status, _, errors = cli("train", method, folder(frames=frames))
    assert (status, says in errors, Path("runs").exists()) == (2, True, False), errors


@pytest.mark.parametrize("name", ["broken.png", "broken.mp4"])
def test_an_unreadable_file_is_named(cli, name):
    path = folder()
    (path / name).write_bytes((path / "shot 1.PNG").read_bytes()[:70] if "png" in name else b"text")
    status, _, errors = cli("train", "permakey", path)
    assert (status, f"Cannot read {path.resolve() / name}" in errors) == (2, True), errors
    assert "no file or folder" in cli("train", "permakey", "./missing")[2]


def test_the_command_draws_and_lists_keypoints(cli):
    first = train("permakey", "toy_envs:Sprites-v0", out="=first").path
    second = train("transporter", "okulo/Catch-v0", out="second", keypoints=3).path
    path = folder(frames=FRAMES.repeat(2, 2))
    assert cli("keypoints", first, second, path, "--out", "points.CSV")[1].startswith(
        "Wrote the keypoints of 20"
    )
    with Path("points.CSV").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 20 * 5
    listed = [(float(row["y"]), float(row["x"])) for row in rows if row["run"] == "'=first"]
    expected = okulo.keypoints.load(first).locate(FRAMES.repeat(2, 2))
    np.testing.assert_allclose(listed, expected.reshape(-1, 2), atol=0.01)

    assert cli("keypoints", first, second, "--out", "both.png", "--frames", 2, "--bars", "both")[0] == 0
    assert Image.open("both.png").size == (4 * 252 + 3 * 4, 18 + 2 * 252 + 4)
    assert cli("keypoints", first, path / "shot 0.bmp", "--out", "one.png")[0] == 0
    picture = np.asarray(Image.open("one.png"))[18:]
    y, x = np.rint((expected[0, 0] + 0.5) * 252 / 96 - 0.5).astype(int)
    assert (picture[y, x - 7 : x - 3] == 255).all(1).any()  # a white ring
    for name in ("play.mp4", "play.gif"):
        assert cli("keypoints", second, "--out", name, "--frames", 7)[0] == 0
        assert len(read(name)) == 7

    before = contents(".")
    (path / "shot 9.PNG").write_text("broken")
    for words, says in [
        ((first, "--out", "a.jpg"), "must name"),
        ((first, "missing.png", "--out", "a.png"), "no file or folder"),
        ((first, path, "--out", "points.CSV"), "Cannot read"),
        ((first, "one.png", "--out", "one.png"), "part of the input"),
        ((first, "one.png", "--out", "a.png", "--seed", 1), "for fresh play"),
        ((path, "--out", "a.png"), "is not a run"),
    ]:
        status, _, errors = cli("keypoints", *words)
        assert (status, says in errors) == (2, True), errors
    assert {x for x, data in contents(".").items() if before.get(x) != data} == {path / "shot 9.PNG"}
