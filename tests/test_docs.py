"""The manual's examples run, with every budget cut short. Each page runs in order, in an empty folder."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import gymnasium
import pytest
from helpers import METHODS, ROOT, small
from own_methods import forget

from okulo.cli.arguments import parse
from okulo.config import planning
from okulo.config.config_file import read_settings
from okulo.config.foreign_names import COUNTERPARTS
from okulo.core.registry import find_method
from okulo.evaluation import scoring

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```', re.DOTALL | re.MULTILINE)
STEPS = 256
SHORT = {"eval_episodes": 2, "eval_max_steps": 30, "log_every": 64, "compile": "off"}


def blocks(page):
    return FENCE.findall(page.read_text("utf-8"))


def commands(text):
    return [shlex.split(line, comments=True)[1:] for line in text.splitlines() if line.startswith("okulo ")]


@pytest.fixture
def cut_short(monkeypatch):
    """Only the defaults shrink, and the lengths that a page gives. All else is as it is written."""

    def plan(method, env, flags, real=planning.plan, **options):
        cut = {name: 64 for name in ("ready", "eval_every", "warmup_steps") if name in flags}
        cut |= {"eval_episodes": 2} if "eval_episodes" in flags else {}
        if find_method(method).name in ("permakey", "transporter"):
            return real(method, env, {**flags, **cut, "steps": 16}, **options)
        # A borrowed grounder's steps count, and a schedule is as long as the resumed run that wrote it.
        steps = STEPS * (1 + ("grounder_from" in flags or "schedule" in str(options.get("config_file"))))
        return real(method, env, {**flags, **cut, "steps": steps}, **options)

    def defaults_for(method, *arguments, real=planning.defaults.defaults_for):
        own = small(method.name) if method.name in METHODS else {}
        own = read_settings(own["config"]).values if "config" in own else own
        return real(method, *arguments) | SHORT | own

    def score(policy, source, eval_spec, *rest, real=scoring.score):
        return real(policy, source, replace(eval_spec, episodes=min(2, eval_spec.episodes)), *rest)

    for module in ("okulo.api", "okulo.launch.sweeping"):
        monkeypatch.setattr(f"{module}.plan", plan)
    monkeypatch.setattr(planning.defaults, "defaults_for", defaults_for)
    monkeypatch.setattr(scoring, "score", score)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.usefixtures("cut_short", "forking")
@pytest.mark.parametrize("page", [x for x in PAGES if blocks(x)], ids=lambda page: page.name)
def test_the_examples_run(page, cli, monkeypatch, tmp_path, request):
    if page.name == "environments.md" and not os.environ.get("CI"):
        pytest.importorskip("gymnasium_robotics")
    shutil.copytree(ROOT / "examples", ".", dirs_exist_ok=True)
    monkeypatch.syspath_prepend(tmp_path)
    request.addfinalizer(forget)
    names = {"__name__": "__main__"}
    taxi = next(x for x in gymnasium.registry if x.startswith("Taxi-"))
    for language, title, written in blocks(page):
        text = written.replace("Taxi-v4", taxi)
        if title:
            Path(title).write_text(text)
        elif language == "python":
            exec(text, names)
        elif language == "py":  # a fragment
            compile(text, page.name, "exec")
        for words in commands(text) if language in ("sh", "console") else ():
            if language == "console":  # it needs hours, a display or a server
                assert parse(words)[0] == words[0]
                continue
            if words[0] == "resume" and "--steps" in words:
                words[words.index("--steps") + 1] = str(2 * STEPS)
            if "--fresh-steps" in words:
                words[words.index("--fresh-steps") + 1] = str(STEPS)
            status, _, errors = cli(*words)
            assert status == 0, (words, errors)


def test_the_page_for_users_of_sb3_has_every_name():
    rows = [x.split("|")[1:3] for x in (ROOT / "docs/sb3.md").read_text("utf-8").splitlines() if x[:1] == "|"]
    for name, counterpart in COUNTERPARTS.items():
        assert any(f"`{name}`" in theirs and f"`{counterpart.ours}`" in ours for theirs, ours in rows), name


def test_the_site_builds_with_whole_links_and_a_reference():
    command = [
        sys.executable,
        "-m",
        "mkdocs",
        "build",
        "-f",
        ROOT / "mkdocs.yml",
        "-d",
        Path("site").resolve(),
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "okulo.sweep" in Path("site/api.html").read_text("utf-8")
    assert "--target-kl" in Path("site/settings.html").read_text("utf-8")
    assert "<mfrac>" in Path("site/agents.html").read_text("utf-8")
