"""A report's estimates against known answers, and its page, table and figures on real and made-up runs."""

import base64
import csv
import json
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import contents, train
from hypothesis import given
from hypothesis import strategies as st
from made_up_runs import made_up
from scipy import stats

import okulo
from okulo.core.errors import OkuloWarning
from okulo.reporting import estimates, published

RUNS = st.integers(1, 6).flatmap(
    lambda count: st.lists(
        st.lists(st.integers(-9, 9), min_size=count, max_size=count), min_size=1, max_size=5
    )
)


@given(RUNS)
def test_aggregates_are_those_of_scipy_and_numpy(table):
    scores = list(np.array(table, float))
    assert estimates.iqm(scores) == pytest.approx(stats.trim_mean(table, 0.25, axis=None))
    assert estimates.median(scores) == pytest.approx(np.median(np.mean(table, 1)))
    assert estimates.mean(scores) == pytest.approx(np.mean(table))
    assert estimates.profile(scores, np.array([0, 3])) == pytest.approx(
        [np.mean(np.array(table) > x) for x in (0, 3)]
    )
    others = [np.array([0.0, 2, 5])] * len(scores)
    chances = [stats.mannwhitneyu(x, y).statistic / (3 * len(x)) for x, y in zip(scores, others, strict=True)]
    assert estimates.improvement(scores + others) == pytest.approx(np.mean(chances))


def test_an_env_with_more_seeds_weighs_no_more():
    scores = [np.zeros(3), np.ones(9)]
    assert [estimates.iqm(scores), estimates.mean(scores)] == pytest.approx([0.5, 0.5])
    # Resampling across the envs would spread this.
    assert estimates.estimate(estimates.mean, scores) == {"value": 0.5, "low": 0.5, "high": 0.5}


def test_an_interval_is_scipys_and_needs_three_seeds():
    runs = np.random.default_rng(0).normal(size=30)
    own = estimates.estimate(estimates.mean, [runs])
    theirs = stats.bootstrap((runs,), np.mean, method="percentile", random_state=0).confidence_interval
    assert (own["low"], own["high"]) == pytest.approx(theirs, abs=0.02)
    assert estimates.estimate(estimates.mean, [runs, runs[:2]])["low"] is None


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.images = set(), "", {}
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        own = dict(attributes)
        assert own.get("href", "#").startswith("#")
        if "src" in own:
            self.images[own["alt"]] = base64.b64decode(
                re.fullmatch("data:image/.*;base64,(.*)", own["src"])[1]
            )

    def handle_data(self, data):
        self.text += data


def test_play_from_keypoints_is_a_method_of_its_own():
    made_up("runs/a", "okulo/Catch-v0", 0, [1], vision="eyes")
    made_up("runs/b", "okulo/Doors-v0", 0, [1])
    with pytest.warns(OkuloWarning, match="not compared"):
        assert [x["label"] for x in okulo.report("runs")["groups"]] == ["ppo on keypoints", "ppo"]


def test_atari_is_human_normalised_and_groups_are_told_apart():
    for seed in range(3):
        for name, lr, gain in (("slow", 1e-4, 0), ("fast", 1e-3, 1)):
            share = gain + seed / 10  # of the way from random play to a human
            made_up(
                f"runs/pong/{name}{seed}",
                "ALE/Pong-v5",
                seed,
                [21, -20.7 + 35.3 * share],
                lr=lr,
                threads=seed,
            )
            made_up(f"runs/box/{name}{seed}", "ALE/Boxing-v5", seed, [0, 0.1 + 12 * share], lr=lr, gamma=0.9)
    numbers = okulo.report(["runs", "runs/pong/slow0"], "page.html", csv="all.csv", pdf="figures")
    assert [(x["env"], x["label"], len(x["runs"])) for x in numbers["groups"]] == [
        (f"ALE/{game}-v5", f"ppo lr={lr}", 3) for game in ("Boxing", "Pong") for lr in (0.001, 0.0001)
    ]
    (suite,) = numbers["suites"]
    fast, slow = suite["groups"]
    assert [x[name]["value"] for x in (fast, slow) for name in ("iqm", "mean")] == pytest.approx(
        [1.1, 1.1, 0.1, 0.1]
    )
    assert 1 <= fast["iqm"]["low"] < 1.1 < fast["iqm"]["high"] <= 1.2
    assert suite["improvements"] == [
        {"label": slow["label"], "over": fast["label"], "value": 0, "low": 0, "high": 0}
    ]
    assert suite["published"][0]["mean"] == pytest.approx((7.7 / 12 + 33.5 / 35.3) / 2)
    assert numbers["groups"][0]["curves"]["eval/mean"]["value"] == pytest.approx([0, 13.3])
    assert json.loads(json.dumps(numbers, allow_nan=False)) == numbers

    page = Page(Path("page.html").read_text())
    assert all(x in page.text for x in ("What differs", "SimPLe (published)", "so far", "1.1 ["))
    assert "too few seeds" not in page.text
    rows = list(csv.DictReader(Path("all.csv").read_text().splitlines()))
    assert [float(x["value"]) for x in rows if x["kind"] == "iqm"][:2] == pytest.approx([1.1, 0.1])
    assert [x.read_bytes()[:4] for x in Path("figures").iterdir()] == [b"%PDF"] * 5


def test_the_whole_of_atari_100k_stands_beside_the_published_agents():
    """Its scores are those of DrQ(eps), whose mean is published as 0.465."""
    protocol = {"steps": 100_000, "sticky_actions": 0, "fire_reset": False}
    for game, scores in published._tables()["atari"]["games"].items():
        made_up(f"runs/{game}", f"ALE/{game}-v5", 0, [scores[0], scores[4]], **protocol)
    (suite,) = okulo.report("runs")["suites"]
    (own,) = suite["groups"]
    drq = next(x for x in suite["published"] if x["label"] == "DrQ(eps)")
    assert own["mean"]["value"] == pytest.approx(drq["mean"]) == pytest.approx(0.465, abs=0.001)
    assert (drq["iqm"], drq["iqm_is_rough"], drq["profile"]) == (0.28, False, own["profile"]["value"])
    assert own["differences"] == []


def test_a_report_names_how_a_protocol_differs_from_the_published_one():
    made_up("runs/a", "ALE/Pong-v5", 0, [0, 1], steps=2_000_000, fire_reset=False)
    okulo.report("runs", "page.html")
    said = "--steps is 2,000,000, not 100,000; --sticky-actions is 0.25, not 0"
    assert said in Page(Path("page.html").read_text()).text


def test_procgen_is_scored_on_unseen_levels_and_other_envs_by_their_own_range():
    made_up("runs/a", "procgen/maze", 0, [8.5])
    made_up("runs/b", "procgen/bigfish", 0, [41])
    made_up("runs/c", "CartPole-v1", 0, [100, 500, 200])
    made_up("runs/d", "Acrobot-v1", 0, [-500, -100])
    made_up("runs/e", "Acrobot-v1", 0, [0], method="a2c", steps=7)
    with pytest.warns(OkuloWarning, match="leaves out a2c"):
        numbers = okulo.report("runs")
    suites, groups = numbers["suites"], numbers["groups"]
    assert [(x["label"], x["settings"]) for x in groups[3:]] == [
        ("ppo", {"steps": 10**5}),
        ("a2c", {"steps": 7}),
    ]
    assert [x["groups"][0]["mean"] for x in suites] == [
        {"value": value, "low": None, "high": None} for value in ((0.5 + 1) / 2, (0.25 + 1) / 2)
    ]


def test_another_mode_of_a_game_is_another_group_on_no_standard_scale():
    for difficulty in ("easy", "hard"):
        made_up(difficulty, "procgen/maze", 0, [1], difficulty=difficulty)
    found = [(x["label"], bool(x["standard"])) for x in okulo.report(".")["groups"]]
    assert found == [("ppo difficulty=easy", True), ("ppo difficulty=hard", False)]


def test_a_copy_that_waits_to_be_extended_is_unfinished():
    train("ppo", "CartPole-v1", out="five/seed-0")
    text = Path("five/seed-0/config.toml").read_text()
    Path("five/config.toml").write_text(
        text.replace("copies = 1", "copies = 2").replace("\nsteps = 256", "\nsteps = 999")
    )
    (group,) = okulo.report("five")["groups"]
    assert [(x["steps"], x["finished"]) for x in group["runs"]] == [(256, False), (0, False)]


def test_real_runs_finished_or_not_are_only_read(cli):
    done = train("ppo", "CartPole-v1", out="runs/done")
    made_up("runs/going", "CartPole-v1", 1, [7, 8])
    Path("runs/going/config.toml").write_text(
        Path("runs/done/config.toml").read_text().replace("seed = 0", "seed = 1")
    )
    with Path("runs/going/metrics.jsonl").open("a") as log:
        log.write('nonsense\n{"step": 300, "eval/mean": NaN}\n{"step": 400, "eval/m')
    shutil.copytree("runs/done", "runs/twin")
    before = contents("runs")
    status, printed, errors = cli("report", "runs", "--json", "--out", "Page.HTML")
    (group,) = json.loads(printed)["groups"]
    assert [(x["steps"], x["finished"], x["score"]) for x in group["runs"]] == [
        (256, True, done.score),
        (300, False, 8),
    ]
    assert (status, group["scores"], group["curves"]["eval/mean"]["steps"]) == (0, [done.score], [128, 200])
    text = Page(Path("Page.HTML").read_text()).text
    assert "1 of 2 too few seeds for an interval" in text
    assert all(x in text and x in errors for x in ("skips line 3 of runs/going", "leaves out runs/twin"))
    fresh = okulo.report(done, episodes=3)["groups"][0]["score"]["value"]
    assert fresh == okulo.evaluate(done, 3, checkpoint="last").mean
    assert contents("runs") == before


HOSTILE = '=1+1</td><script>alert(1)</script> $\\frac$ {{ 7 * 7 }} "é"\x01'


@pytest.fixture
def hostile():
    for seed, text in enumerate((HOSTILE, "@b")):
        made_up(f"-<img src=x>{seed}", HOSTILE, seed, [1, 2], vision=text[-30:] if seed == 0 else text)
    with pytest.warns(OkuloWarning, match="no picture of the keypoints"):
        okulo.report(".", "page.html", csv="all.csv", pdf="figures")


def test_names_stay_text(hostile):
    page = Page(Path("page.html").read_text())
    assert "script" not in page.tags
    assert all(x in page.text for x in (HOSTILE, "-<img src=x>0"))
    (figure,) = page.images.values()
    assert "$\\frac$ {{ 7 * 7 }}" in "".join(ElementTree.fromstring(figure).itertext())
    cells = {cell for row in csv.reader(Path("all.csv").read_text().splitlines()) for cell in row}
    assert {f"'{HOSTILE}", "'-<img src=x>0", "'@b"} <= cells
    assert not any(cell.startswith(("=", "@", "-")) for cell in cells)


@pytest.mark.browser
def test_a_browser_shows_the_figures_without_a_network(hostile):
    """The test's own frame asks the page how wide its pictures came out."""
    Path("frame.html").write_text(
        "<iframe src=page.html onload='document.title = "
        "[...this.contentDocument.images].map(x => x.naturalWidth)"
        " + ` and ${this.contentDocument.scripts.length} scripts`'></iframe>"
    )
    options = "headless no-sandbox disable-gpu allow-file-access-from-files user-data-dir=profile dump-dom"
    words = [
        *(f"--{x}" for x in options.split()),
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]
    shown = subprocess.run(
        ["chromium", *words, Path("frame.html").resolve().as_uri()], capture_output=True, text=True
    )
    assert "<title>864 and 0 scripts</title>" in shown.stdout


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["nowhere"], "no such folder"),
        (["empty"], "has no config.toml"),
        (["run", "--out", "run/metrics.jsonl"], "ends in .html"),
        (["run", "--csv", "run/config.toml"], "ends in .csv"),
        (["run", "--pdf", "run/config.toml"], "Cannot write"),
        (["run", "--episodes", "-1"], "--episodes must"),
        (["long"], "Line 1 of long/metrics.jsonl is over 1,000,000 bytes"),
    ],
)
def test_a_mistake_is_refused_and_writes_nothing(cli, words, cause):
    for name in ("run", "long"):
        made_up(name, "CartPole-v1", 0, [1])
    Path("long/metrics.jsonl").write_text("[" * 2_000_000)
    Path("empty").mkdir()
    before = contents(".")
    status, _, errors = cli("report", *words)
    assert (status, contents(".")) == (2, before)
    assert cause in errors
