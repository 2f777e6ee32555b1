"""The figure and the LaTeX table for a paper."""

import itertools
import os
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from helpers import contents
from made_up_runs import evenly, logged
from matplotlib.text import Text
from PIL import Image

import okulo
from okulo.core.errors import OkuloWarning
from okulo.reporting import figures

ENVS = ["CartPole-v1", "gymnasium_robotics:FetchPickAndPlaceDense-v4", "W" * 50, "dm_control/cheetah-run-v0"]
ENVS += ["MiniGrid-ObstructedMaze-2Dlhb-v0", "Acrobot-v1", "MountainCarContinuous-v0"]
ODD = r"_$\frac$ 5% & #{x}^~ <b> [é] " + "\N{GREEK SMALL LETTER ALPHA}"


@pytest.fixture
def drawn(monkeypatch):
    """The figures that have been saved."""
    found = []
    save = figures.saved
    monkeypatch.setattr(figures, "saved", lambda figure, kind: found.append(figure) or save(figure, kind))
    return found


def three_seeds(env="CartPole-v1", method="ppo", finals=(1, 2, 3), **settings):
    for seed, final in enumerate(finals):
        path = f"runs/{len(list(Path().glob('runs/*'))):03}"
        logged(path, {"eval/mean": evenly([0, final])}, env, method, seed=seed, **settings)


def texts(file):
    return [x.text for x in ElementTree.parse(file).findall(".//{*}text")]


@pytest.mark.parametrize(
    ("count", "options", "pixels", "columns"),
    [
        (1, {"width": 3.25}, 975, 1),
        (3, {"width": "12.7cm"}, 1500, 3),
        (7, {}, 2025, 4),
        (7, {"width": "361.35pt", "columns": 2}, 1500, 2),
    ],
)
def test_a_grid_has_its_width_and_no_text_is_cut_or_covered(drawn, count, options, pixels, columns):
    for env in ENVS[:count]:
        three_seeds(env)
        three_seeds(env, "a2c", [-1e5, 0.001], name="A method with a name that goes on and on, and on again")
    okulo.report("runs", figure="grid.png", **options)
    with Image.open("grid.png") as image:
        assert image.width == pixels
    (figure,) = drawn
    assert (len(figure.axes), len({x.get_position().x0 for x in figure.axes})) == (count, columns)
    (legend,) = figure.legends
    assert len(legend.get_texts()) == 2
    assert set(ENVS[:count]) <= {x.get_text().replace("\n", "") for x in figure.texts}
    with figures.styled():
        boxes = [
            x.get_window_extent() for x in (*figure.texts, legend) if not isinstance(x, Text) or x.get_text()
        ]
        boxes += [axes.get_tightbbox() for axes in figure.axes]
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert not any(x.padded(-2).overlaps(y.padded(-2)) for x, y in itertools.combinations(boxes, 2))


def test_a_panel_has_the_means_and_a_group_has_one_colour(drawn):
    three_seeds("CartPole-v1", "ppo", [1, 2, 3])
    three_seeds("CartPole-v1", "a2c", [4, 5, 9])
    three_seeds("Acrobot-v1", "a2c", [7, 7, 7])
    with pytest.warns(OkuloWarning, match="across envs"):
        okulo.report("runs", figure="grid.pdf")
    (ppo, a2c), (other,) = (axes.lines for axes in drawn[0].axes)
    assert [x.get_xydata().tolist() for x in (ppo, a2c, other)] == [[[100, 0], [200, x]] for x in (2, 6, 7)]
    assert ppo.get_color() != a2c.get_color() == other.get_color()
    data = Path("grid.pdf").read_bytes()
    assert re.search(rb"/MediaBox \[ 0 0 486 ", data)
    assert b"/Type3" not in data


def test_too_few_evaluations_give_way_to_training_unless_they_are_asked_for(drawn):
    for seed in range(3):
        steps = range(100, 2001, 100) if seed else [2000]
        columns = {"eval/mean": dict.fromkeys(steps, seed), "train/score": evenly(range(20))}
        logged(f"runs/{seed}", columns, seed=seed)
    with pytest.warns(OkuloWarning, match="would have 1. --metric eval/mean draws"):
        okulo.report("runs", figure="a.svg")
    assert "score in training" in texts("a.svg")
    okulo.report("runs", figure="b.svg", metric="eval/mean")
    (axes,) = drawn[1].axes
    assert (axes.lines[0].get_xydata().tolist(), axes.lines[0].get_marker()) == ([[2000, 1]], "o")
    assert axes.collections[0].get_segments()[0].tolist() == [[2000, 0], [2000, 2]]


def test_labels_rename_and_order_and_stay_text(cli):
    for lr in (0.1, 0.2):
        three_seeds(lr=lr)
    labels = [f"ppo lr=0.2={ODD}", "ppo lr=0.1=x=1", "CartPole-v1=$Pole$"]
    files = "--figure", "a.svg", "--latex", "a.tex", "--out", "a.html"
    assert cli("report", "runs", *files, "--labels", *labels, "--xlabel", r"$\x", "--ylabel", "a<b")[0] == 0
    assert texts("a.svg")[-2:] == [ODD, "x=1"]
    assert {"$Pole$", r"$\x", "a<b"} <= set(texts("a.svg"))
    assert "<b>" not in Path("a.html").read_text()
    table = Path("a.tex").read_text()
    assert r"\_\$\textbackslash{}frac\$ 5\% \& \#\{x\}\textasciicircum{}\textasciitilde{}" in table
    assert r"\textless{}b\textgreater{}\\{[}é{]} $\alpha$\end{tabular} & x=1 \\" in table
    assert "\n\\$Pole\\$ & " in table


def test_a_table_has_means_intervals_and_the_best_in_bold():
    three_seeds("CartPole-v1", "ppo", [100, 200, 300])
    three_seeds("CartPole-v1", "a2c", [50, 50, 50])
    three_seeds("Acrobot-v1", "ppo", [-1, -2, -3], steps=900)
    with pytest.warns(OkuloWarning, match="across envs"):
        okulo.report("runs", latex="final scores.tex")
    lines = Path("final scores.tex").read_text().splitlines()
    assert lines[lines.index(r"\toprule") + 1 : lines.index(r"\bottomrule")] == [
        r"Environment & ppo & a2c \\",
        r"\midrule",
        r"CartPole-v1 & {\boldmath$200.0$} {\scriptsize $[100.0, 300.0]$}"
        r" & $50.0$ {\scriptsize $[50.0, 50.0]$} \\",
        r"Acrobot-v1 & $-2.00$$^{\ddagger}$ {\scriptsize $[-3.00, -1.00]$} & -- \\",
    ]
    assert {r"\label{tab:final-scores}", r"  $^{\ddagger}$A run is unfinished.}"} <= set(lines)


def test_the_lowest_can_be_the_best():
    three_seeds(method="ppo", finals=[1])
    three_seeds(method="a2c", finals=[2])
    okulo.report("runs", latex="a.tex", metric="eval/mean", best="lowest")
    assert r"CartPole-v1 & {\boldmath$1.00$} & $2.00$ \\" in Path("a.tex").read_text()


def test_a_letter_that_the_font_or_latex_lacks_is_named():
    three_seeds(name="\N{GREEK CAPITAL LETTER DELTA} 強")
    with pytest.warns(OkuloWarning) as caught:
        okulo.report("runs", latex="a.tex", figure="a.png")
    assert [str(x.message).partition("強")[0] for x in caught] == [
        "The figure's font has no ",
        "The table has ",
    ]
    assert r"$\Delta$ 強" in Path("a.tex").read_text("utf-8")


@pytest.mark.skipif(not (os.environ.get("CI") or shutil.which("pdflatex")), reason="needs pdflatex")
def test_latex_takes_the_table_and_it_fits_the_page():
    for env, index in itertools.product(ENVS[:2], range(7)):
        three_seeds(env, name=f"{ODD} {index}", action_repeat=2, finals=[-123, 45, 6789][index % 2 :])
    okulo.report("runs", latex="a.tex", figure="a.pdf")
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\setlength{\textwidth}{6.76in}"
        r"\begin{document}\noindent\includegraphics{a.pdf}\input{a.tex}\end{document}"
    )
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper"], capture_output=True)
    assert (done.returncode, b"Overfull" in done.stdout) == (0, False), done.stdout


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--figure a.jpg", "ends in .pdf, .png or .svg"),
        ("--latex a.txt", "ends in .tex"),
        ("--width 5", "--width has no effect without --figure"),
        ("--latex a.tex --columns 2", "--columns has no effect without --figure"),
        ("--best lowest", "--best has no effect without --metric"),
        ("--figure a.pdf --episodes 3", "--figure shows none"),
        ("--metric eval/mean --episodes 3", "Give only one"),
        ("--figure a.pdf --width wide", "must be a length"),
        ("--figure a.pdf --width 400", "from 1.5 to 30 inches"),
        ("--figure a.pdf --columns -1", "--columns must"),
        ("--latex a.tex --figure a.pdf --width 1.5 --columns 2", "too narrow for 2"),
        ("--metric eval/maen", "Did you mean eval/mean?"),
        ("--metric info/cost", "trained with --log-info cost"),
        ("--labels PPO", "takes pairs OLD=NEW"),
        ("--labels pppo=PPO", "Did you mean 'ppo'?"),
        ("--labels ppo=", "a text as its new name"),
        ("--labels ppo=A ppo=B", "twice"),
        ("--labels ppo=a2c", "2 groups of one env would be called 'a2c'"),
    ],
)
def test_a_mistake_is_refused_and_writes_nothing(cli, words, cause):
    for env, method in itertools.product(ENVS[:2], ("ppo", "a2c")):
        three_seeds(env, method, [1])
    before = contents(".")
    status, _, errors = cli("report", "runs", *words.split())
    assert (status, contents(".")) == (2, before)
    assert cause in errors


@pytest.mark.parametrize("output", [{"figure": "a.pdf"}, {"latex": "a.tex"}])
def test_runs_without_a_score_have_nothing_to_show(output):
    logged("run", {})
    with pytest.raises(okulo.UsageError, match="nothing to show"):
        okulo.report("run", **output)
