"""`dqn --preset atari100k` on the 26 games of Atari 100k.

    python benchmarks/atari100k.py                        every game, on seed 0
    python benchmarks/atari100k.py Pong Qbert --seeds 1   only these
    python benchmarks/atari100k.py --seeds                none
    python benchmarks/atari100k.py --keypoints            the same learner on keypoints, also with bars
    python benchmarks/atari100k.py --ppo --seeds 0 1      PPO's defaults on Pong, for 2M steps
    python benchmarks/atari100k.py --cost                 the time for a step of each recipe, and nothing else

It then prints the tables, and draws the scores and the curves into runs/.
A result that is in benchmarks/results/atari100k is not measured again.
"""

import argparse
import itertools
import tempfile
import time
import tomllib
from collections.abc import Iterable, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import machine
import matplotlib.pyplot as plt
import numpy as np
import recorded

import okulo
from okulo.reporting.estimates import iqm

_TABLE = tomllib.loads((resources.files("okulo.reporting") / "published.toml").read_text("utf-8"))["atari"]
PUBLISHED = {game: dict(zip(_TABLE["columns"], row, strict=True)) for game, row in _TABLE["games"].items()}
CHOSEN_ON = ("Boxing", "Breakout", "Freeway", "MsPacman", "Pong", "RoadRunner")
BESIDE = ("DrQ(eps)", "SPR", "DreamerV3", "BBF")
EPISODES = 100
KEYPOINT_GAMES = ("BattleZone", "Frostbite", "MsPacman", "Seaquest")
WITH_BARS = ("Frostbite", "Seaquest")
VISIONS = ("permakey", "transporter")
VISION_FRAMES = 5000
"""They count among the 100,000 steps, so the agent has that many fewer."""
TIMED_STEPS = {"atari100k": 1000, "der": 200, "drq": 200, "spr": 30, "bbf": 3}


def results_of(name: str) -> list[recorded.Result]:
    files = sorted((recorded.RESULTS / "atari100k").glob(f"{name}-[0-9]*.json"))
    return [result for file in files if (result := recorded.read(f"atari100k/{file.stem}"))]


def measure(name: str, game: str, seed: int, out: Path, **more: Any) -> None:
    # The final games are played apart, so that the minutes are those of training.
    settings = {"preset": "atari100k", "seed": seed, "eval_every": 0, **more}
    recorded.measure(f"atari100k/{name}-{seed}", out, "dqn", f"ALE/{game}-v5", EPISODES, **settings)


def keypoint_rows(games: Iterable[str]) -> list[tuple[str, str]]:
    """Each game and its bars."""
    plain = [(game, "none") for game in games if game in KEYPOINT_GAMES]
    return plain + [(game, "both") for game in games if game in WITH_BARS]


def measure_on_keypoints(game: str, bars: str, method: str, seed: int, out: Path) -> None:
    name = f"{game}-{method}-{bars}"
    if recorded.read(f"atari100k/{name}-{seed}"):
        return
    # The vision sees the screens that the agent will see.
    settings = {"frames": VISION_FRAMES, "max_pool": True, "sticky_actions": 0, "fire_reset": False}
    vision, _ = machine.trained(
        method,
        f"ALE/{game}-v5",
        out / f"{name}-vision-{seed}",
        bars=bars,
        seed=seed,
        progress=False,
        **settings,
    )
    measure(name, game, seed, out, vision=vision.path, bars=bars, steps=100_000 - VISION_FRAMES)


def show_keypoints() -> None:
    print(f"| Game | Bars | Pixels | {' | '.join(VISIONS)} | SimPLe | SPR |")
    for game, bars in keypoint_rows(KEYPOINT_GAMES):
        names = [game if bars == "none" else "", *(f"{game}-{method}-{bars}" for method in VISIONS)]
        own = ["; ".join(f"{x['last']['mean']:,.0f}" for x in results_of(name)) for name in names]
        theirs = [f"{PUBLISHED[game][agent]:,.0f}" for agent in ("SimPLe", "SPR")]
        print(f"| {game} | {bars} | {' | '.join(own + theirs)} |")


def ppo_on_pong(seeds: Iterable[int], out: Path) -> None:
    for seed in seeds:
        recorded.measure(f"atari100k/Pong-ppo-{seed}", out, "ppo", "ALE/Pong-v5", 50, seed=seed)
    print("| Seed | Best checkpoint | Last checkpoint | Minutes |")
    for x in (results := results_of("Pong-ppo")):
        print(f"| {x['settings']['seed']} | {x['best']['mean']} | {x['last']['mean']} | {x['minutes']} |")
    recorded.draw({"Pong": results}, out / "pong-ppo.png", columns=1)


def normalised(scores: Mapping[str, list[float]]) -> list[np.ndarray]:
    return [
        (np.array(own) - PUBLISHED[game]["random"]) / (PUBLISHED[game]["human"] - PUBLISHED[game]["random"])
        for game, own in scores.items()
    ]


def summary(scores: Mapping[str, list[float]]) -> str:
    """The human-normalised IQM, median and mean."""
    means = [x.mean() for x in normalised(scores)]
    return " | ".join(f"{x:.2f}" for x in (iqm(normalised(scores)), np.median(means), np.mean(means)))


def draw_summary(scores: Mapping[str, list[float]], file: Path) -> None:
    """Of the published agents only each game's mean is known, so their IQM is over those means."""
    agents = {name: {game: [PUBLISHED[game][name]] for game in scores} for name in ("SimPLe", "DER", *BESIDE)}
    rows = {name: normalised(own) for name, own in (agents | {"okulo": scores}).items()}
    names = sorted(rows, key=lambda name: iqm(rows[name]))
    figure, axes = plt.subplots(figsize=(7.5, 2.9), layout="constrained")
    for place, name in enumerate(names):
        axes.barh(place, middle := iqm(rows[name]), 0.7, color="C1" if name == "okulo" else "0.78")
        axes.annotate(f"{middle:.2f}", (middle, place), (4, 0), textcoords="offset points", va="center")
    axes.set_yticks(
        range(len(names)), [x.replace("eps", "ε").replace("okulo", "okulo, 1 core") for x in names]
    )
    axes.set_xlabel("Interquartile mean of the scores (0: random play, 1: a human)")
    axes.set_title(f"Atari 100k, {len(scores)} games", loc="left")
    axes.margins(x=0.08)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file, dpi=100)


def show(out: Path) -> None:
    if not (results := {game: own for game in PUBLISHED if (own := results_of(game))}):
        return
    scores = {game: [x["last"]["mean"] for x in own] for game, own in results.items()}
    print(f"| Game | okulo | Minutes | GB | Random | {' | '.join(BESIDE)} | Human |")
    for game, own in results.items():
        costs = [f"{max(x[name] for x in own):.1f}" for name in ("minutes", "gigabytes")]
        theirs = [f"{PUBLISHED[game][name]:,.1f}" for name in ("random", *BESIDE, "human")]
        print(f"| {game} | {'; '.join(f'{x:,.1f}' for x in scores[game])} | {' | '.join(costs + theirs)} |")
    for games in filter(None, [list(scores), [x for x in scores if x not in CHOSEN_ON]]):
        print(f"\n| {len(games)} games | IQM | Median | Mean |")
        print(f"| okulo | {summary({x: scores[x] for x in games})} |")
        for agent in BESIDE:
            print(f"| {agent} | {summary({x: [PUBLISHED[x][agent]] for x in games})} |")
    recorded.draw(results, out / "atari100k-curves.png")
    draw_summary(scores, out / "atari100k.png")


class Stopwatch(okulo.Callback):
    def __init__(self) -> None:
        self.times: dict[int, float] = {}

    def on_log(self, event: okulo.Event) -> None:
        self.times[event.step] = time.process_time()


def cost() -> None:
    """A run has three equal parts: random play, a warm-up with updates, and the steps that are timed."""
    print(machine.describe(), "| Preset | ms per step | Hours for 100k steps |", sep="\n")
    for preset, steps in TIMED_STEPS.items():
        settings = {"steps": 3 * steps, "learning_starts": steps, "log_every": steps, "epsilon": 0.01}
        settings |= {"preset": preset, "reset_every": 0, "eval_every": 0, "threads": 1, "progress": False}
        with tempfile.TemporaryDirectory() as out:
            okulo.train("dqn", "ALE/Pong-v5", out=out, callbacks=[watch := Stopwatch()], **settings)
        seconds = (watch.times[3 * steps] - watch.times[2 * steps]) / steps
        print(f"| `{preset}` | {1000 * seconds:,.0f} | {100_000 * seconds / 3600:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("games", nargs="*", default=list(PUBLISHED))
    parser.add_argument("--seeds", nargs="*", type=int, default=[0])
    parser.add_argument("--keypoints", action="store_true")
    parser.add_argument("--ppo", action="store_true")
    parser.add_argument("--cost", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("runs"))
    arguments = parser.parse_args()
    if arguments.cost:
        return cost()
    arguments.out.mkdir(parents=True, exist_ok=True)
    if arguments.ppo:
        return ppo_on_pong(arguments.seeds, arguments.out)
    if arguments.keypoints:
        for seed, row, method in itertools.product(arguments.seeds, keypoint_rows(arguments.games), VISIONS):
            measure_on_keypoints(*row, method, seed, arguments.out)
        return show_keypoints()
    for seed, game in itertools.product(arguments.seeds, arguments.games):
        measure(game, game, seed, arguments.out)
    return show(arguments.out)


if __name__ == "__main__":
    main()
