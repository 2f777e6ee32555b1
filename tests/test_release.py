"""What a release promises: its runs still open, and its names, arguments and flags still work."""

import inspect
import json
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import METHODS, metrics, train
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from saved_runs import TINY, archive, fingerprint, scores

import okulo
from okulo.config import config_file
from okulo.config.planning import plan
from okulo.config.run_config import FORMAT
from okulo.core.errors import UsageError
from okulo.core.settings.space import as_tables

ROOT = Path(__file__).parents[1]
KINDS = [*METHODS, "sighted", "atari", "copies", "population"]


@pytest.fixture(scope="session", params=range(1, FORMAT + 1))
def saved(request, tmp_path_factory):
    with tarfile.open(archive(request.param)) as packed:
        packed.extractall(
            folder := tmp_path_factory.mktemp("saved") / f"format-{request.param}", filter="data"
        )
    return folder


@pytest.mark.filterwarnings("ignore:.*cut")
@pytest.mark.filterwarnings("error:.*(not exact|damaged)")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.usefixtures("forking")
def test_a_saved_run_opens_evaluates_and_resumes(saved, kind):
    shutil.copytree(saved / kind, kind)
    one = "copies/seed-1" if kind == "copies" else kind
    assert fingerprint(one) == pytest.approx(json.loads((saved / "weights.json").read_text())[one], rel=1e-9)
    result, then = okulo.evaluate(one, 3), json.loads(scores(saved.name[-1]).read_text())[one]
    assert (list(result.lengths), list(result.scores)) == (
        then["lengths"],
        pytest.approx(then["scores"], rel=1e-3),
    )
    rows, before = metrics(one), fingerprint(one)
    assert okulo.resume(kind, steps=rows[-1]["step"] + 64, progress=False).steps > rows[-1]["step"]
    assert metrics(one)[: len(rows)] == rows
    assert fingerprint(one) != before


@pytest.mark.filterwarnings("ignore:.*cut")
def test_repeating_the_call_goes_on_with_a_saved_run_and_a_report_pools_it_with_new_seeds(saved):
    shutil.copytree(saved / "reinforce", "runs/old")
    train("reinforce", "CartPole-v1", "runs/new", seed=1, **TINY)
    assert [len(group["scores"]) for group in okulo.report("runs")["groups"]] == [2]
    assert train("reinforce", "CartPole-v1", "runs/old", **TINY | {"steps": 192}).steps == 192
    assert "env max_episode_steps" in Path("runs/old/config.toml").read_text()


@pytest.mark.parametrize(
    ("method", "env", "then"),
    [
        ("ppo", "ALE/Pong-v5", {"screen_size": 84, "encoder": "atari-small", "lr": "linear:5e-4:0"}),
        pytest.param("drac", "procgen/starpilot", {"encoder": "atari-small"}, marks=pytest.mark.procgen),
        (
            "simple",
            "okulo/Catch-v0",
            {"entropy_coef": 0.03, "judge_frames": False, "model_optimizer": "adam", "model_reach": 0},
        ),
    ],
)
def test_a_run_keeps_the_defaults_that_it_began_with(method, env, then):
    today = plan(method, env, {}).config
    old = today.with_values(first_format=1, **then)
    assert today.continuing(old).differences(old) == []


def test_a_world_model_on_atari_keeps_the_learner_that_it_began_with():
    job = plan("simple", "ALE/Pong-v5", {})
    old = plan("simple", "ALE/Pong-v5", {"learner": "ppo", "noop_max": 8}).config.with_values(first_format=1)
    assert "--learner is ppo, not mbpo" in job.config.differences(old)
    assert job.config.continuing(old, job.format_1_config, job.given).differences(old) == []


@pytest.mark.procgen
def test_drac_on_procgen_keeps_the_loss_that_it_began_with():
    published = {"augmentation": "crop", "aug_coef": 0.1, "aug_share": 1.0, "aug_symmetric": False}
    job = plan("drac", "procgen/jumper", {})
    old = plan("drac", "procgen/jumper", published).config.with_values(first_format=1)
    assert len(job.config.differences(old)) > len(published)
    assert job.config.continuing(old, job.format_1_config, job.given).differences(old) == []
    assert published.items() <= plan("drac", "procgen/jumper", {}, preset="paper").config.values().items()


def test_a_flag_is_not_taken_for_a_changed_default():
    job = plan("simple", "okulo/Catch-v0", {"model_reach": 2})
    old = job.config.with_values(first_format=1, model_reach=0)
    assert len(job.config.continuing(old, given=job.given).differences(old)) == 1


def test_a_population_keeps_the_model_that_it_began_with(saved):
    old = config_file.read(saved / "population" / "config.toml")
    today = replace(old, tuning=old.tuning.model_copy(update={"robust": True}))
    assert today.continuing(old).tuning.robust is (old.run.first_format > 1)


@pytest.mark.parametrize(
    ("then", "now", "is_same"), [("5%", {}, True), ("5%", {"ready": "10%"}, False), ("20%", {}, False)]
)
def test_a_population_keeps_the_default_rounds_that_it_began_with(then, now, is_same):
    old = plan("ppo", "CartPole-v1", {"ready": then}, tunes=True).config.with_values(first_format=1)
    today = plan("ppo", "CartPole-v1", now, tunes=True)
    assert (today.config.continuing(old, given=today.given).differences(old) == []) is is_same


def test_a_population_keeps_the_default_space_that_it_began_with():
    def planned(**space):
        return plan("drac", "okulo/Doors-v0", {"space": space} if space else {}, tunes=True)

    today = planned()
    then = as_tables(today.config.tuning.space) | {"entropy_coef": {"low": 0.0, "high": 0.2}}
    old = planned(**then).config.with_values(first_format=1)
    assert today.config.continuing(old, given=today.given).differences(old) == []
    other = planned(**then | {"lr": {"low": 0.1, "high": 0.2}})
    assert other.config.continuing(old, given=other.given).differences(old)


@pytest.mark.filterwarnings("ignore:.*(cut|leaves out)")
def test_a_report_on_them_has_each_methods_own_pictures(saved):
    kinds = ("permakey", "sighted", "simple", "grounder", "ltl", "drac", "population", "copies")
    numbers = okulo.report([saved / kind for kind in kinds], "page.html")
    assert [len(group["scores"]) for group in numbers["groups"] if group["finished"]] == [1] * 7 + [2]
    captions = " ".join(re.findall("<figcaption>(.*?)<", Path("page.html").read_text()))
    words = ("keypoints", "dream", "grounder", "augmentations", "who copied whom")
    assert [captions.count(word) for word in words] == [2, 1, 2, 1, 1]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=2),
    max_leaves=4,
)


def places(data):
    for key in range(len(data)) if isinstance(data, list) else data if isinstance(data, dict) else ():
        yield data, key
        yield from places(data[key])


@pytest.mark.filterwarnings("ignore")
@settings(suppress_health_check=list(HealthCheck), phases=[Phase.generate])
@given(data=st.data())
@pytest.mark.parametrize("kind", ["dqn", "population"])
def test_any_damage_to_a_run_is_borne_or_refused(saved, kind, data):
    """`policy.json` gets a matching checksum, as from another tool."""
    shutil.rmtree("run", ignore_errors=True)
    shutil.copytree(saved / kind, "run")
    top = sorted(x for x in Path("run").rglob("*") if x.suffix in (".json", ".jsonl", ".toml"))
    file = data.draw(st.sampled_from([x for x in top if "members" not in x.parts]))
    if file.suffix == ".json" and data.draw(st.integers(0, 4)):
        content = json.loads(file.read_text())
        owner, key = data.draw(
            st.sampled_from(range(len(found := list(places(content))))).map(found.__getitem__)
        )
        owner[key] = data.draw(JSON)
        file.write_text(json.dumps(content))
    else:
        text = file.read_bytes()
        start = data.draw(st.integers(0, len(text)))
        file.write_bytes(
            text[:start] + data.draw(st.binary(max_size=4)) + text[start + data.draw(st.integers(0, 9)) :]
        )
    if file.name == "policy.json":
        manifest = file.with_name("manifest.json")
        files = json.loads(manifest.read_text())["files"]
        manifest.write_text(json.dumps({"files": files | {file.name: zlib.crc32(file.read_bytes())}}))
    for call in (
        okulo.load,
        okulo.report,
        *[lambda run: okulo.resume(run, progress=False)] * (kind == "dqn"),
    ):
        try:
            assert call("run") is not None
        except UsageError as error:
            assert 0 < len(str(error).splitlines()) <= 2  # noqa: PT017


def surface(cli):
    """One line for each public function, member and command."""

    def described(name, thing):
        if not inspect.isfunction(thing):
            return name
        own = inspect.signature(thing).parameters.values()
        return f"{name}{inspect.Signature([x.replace(annotation=x.empty) for x in own])}"

    for module in (okulo, okulo.keypoints, okulo.ltl, okulo.world_model):
        for name in module.__all__:
            yield described(prefix := f"{module.__name__}.{name}", thing := getattr(module, name))
            if inspect.isclass(thing) and not issubclass(thing, BaseException):
                members = dict.fromkeys(
                    getattr(thing, "_fields", None) or getattr(thing, "__dataclass_fields__", ())
                )
                members |= {
                    x: y
                    for x, y in vars(thing).items()
                    if not issubclass(thing, okulo.Policy) or x in ("act", "reset")
                }
                yield from (
                    described(f"{prefix}.{x}", y) for x, y in members.items() if not x.startswith("_")
                )
    for module in (okulo.core, okulo.buffers, okulo.nn):
        yield " ".join([module.__name__, *sorted(name for name in module.__all__ if hasattr(module, name))])
    shared = set()
    commands = re.findall(r"^    (\w+)", cli("--help")[1], re.MULTILINE)
    for words in [*([x] for x in commands), *(["train", x] for x in METHODS)]:
        own = set(re.findall(r"^  (--[\w-]+)", cli(*words, "--help")[1], re.MULTILINE))
        yield " ".join(["okulo", *words, *sorted(own - shared if words[0] in ("train", "tune") else own)])
        shared = shared or own


def test_the_public_names_arguments_and_flags_are_those_pinned(cli):
    """Add what is new to the file. Nothing that has been released may leave it."""
    now, pinned = "".join(f"{line}\n" for line in surface(cli)), ROOT / "tests" / "data" / "public.txt"
    Path("public.txt").write_text(now)
    assert now == pinned.read_text(), f"Today's is {Path('public.txt').resolve()}"


def test_the_wheel_holds_every_file_of_the_package():
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", Path.cwd()], cwd=ROOT, check=True
    )
    (wheel,) = Path().glob("*.whl")
    files = [x for x in (ROOT / "src").rglob("*") if x.is_file() and x.suffix != ".pyc"]
    assert {x.relative_to(ROOT / "src").as_posix() for x in files} <= set(zipfile.ZipFile(wheel).namelist())
