"""Train the keypoint methods, score them on known centres, and let agents play from them.

    python benchmarks/keypoints.py               everything
    python benchmarks/keypoints.py recall catch  some of: recall, pictures, catch, atari

Runs are kept in --out, so the script goes on where it was stopped. Every run has one thread.
"""

import json
from pathlib import Path
from typing import Any

import machine
import numpy as np
import scenes
from machine import listed
from PIL import Image

import okulo
from okulo.core import layout

SEEDS = (0, 1, 2)  # the settings were chosen on seeds from 100 up
PACMAN, SEAQUEST, SCENES, CATCH = "ALE/MsPacman-v5", "ALE/Seaquest-v5", "scenes:Scenes-v0", "okulo/Catch-v0"
MODELS = {
    "permakey": ("permakey", {}),
    "plain-peaks": ("permakey", {"centre_peaks": False}),
    "untrained": ("permakey", {"steps": 1, "lr": 1e-12}),
    "pointnet": ("permakey", {"readout": "pointnet"}),
    "vae": ("permakey", {"decoder": "conv"}),
    "paper-vae": ("permakey", {"decoder": "conv", "vae_loss": "paper"}),
    "transporter": ("transporter", {}),
}
RECALLS = {
    (PACMAN, "none"): list(MODELS),
    (PACMAN, "both"): ["permakey", "plain-peaks", "vae", "transporter"],
    (SEAQUEST, "none"): ["permakey", "plain-peaks", "vae", "untrained"],
    (SCENES, "none"): ["permakey", "plain-peaks", "untrained"],
}
OTHER_GAMES = ["BattleZone", "Enduro", "Frostbite", "MontezumaRevenge", "SpaceInvaders"]


def trained(method: str, env: str, path: Path, **settings: Any) -> tuple[okulo.Run, float]:
    """The run, and the processor's minutes that its command took."""
    run, cost = machine.trained(method, env, path, **settings)
    return run, cost["minutes"]


def vision(model: str, env: str, bars: str, seed: int, out: Path) -> tuple[okulo.Run, float]:
    method, settings = MODELS[model]
    settings = settings | ({"keypoints": 10} if env == SCENES else {})
    path = out / f"{model}-{env.rpartition('/')[2].rpartition(':')[2]}-{bars}-{seed}"
    return trained(method, env, path, bars=bars, seed=seed, **settings)


def labels_of(env: str, out: Path) -> Path:
    if env != SCENES:
        return Path(__file__).parent / "labels" / f"{env[4:-3].lower()}.npz"
    np.savez(out / "scenes.npz", **scenes.labelled())
    return out / "scenes.npz"


def recall(out: Path) -> None:
    for (env, bars), models in RECALLS.items():
        labels = labels_of(env, out)
        print(f"\n{env}, bars: {bars}\n| | Recall | Precision | On bars | Beside bars | Minutes |")
        for model in models:
            seeds = SEEDS[:1] if model.endswith("vae") else SEEDS
            runs, minutes = zip(*(vision(model, env, bars, seed, out) for seed in seeds), strict=True)
            results = [okulo.evaluate(run, labels=labels).measures for run in runs]
            names = ("recall", "precision", "on_bars", "beside_bars")
            cells = [listed(x[name] for x in results if name in x) for name in names]
            print(f"| {model} | {' | '.join(cells)} | {listed(minutes, 1)} |", flush=True)
            if model.endswith("vae"):
                last = json.loads((runs[0].path / "metrics.jsonl").read_text().splitlines()[-1])
                print({name: last[name] for name in ("eval/kl", "eval/unexplained") if name in last})
        print({name: round(value, 3) for name, value in results[0].items() if "/" in name})


def pictures(out: Path) -> None:
    """The same row of what `okulo keypoints` draws, for the first seed of each."""
    from okulo.methods.keypoints.command import show

    cases = [("permakey", env, "none") for env in (PACMAN, SEAQUEST, SCENES)]
    cases += [("permakey", f"ALE/{game}-v5", "none") for game in OTHER_GAMES]
    cases += [("pointnet", PACMAN, "none"), ("transporter", PACMAN, "none")]
    cases += [("permakey", PACMAN, "both"), ("transporter", PACMAN, "both")]
    tiles = []
    for model, env, bars in cases:
        run, _ = vision(model, env, bars, SEEDS[0], out)
        show([str(run.path)], str(file := run.path / "media" / "keypoints.png"), frames=2)
        tiles.append(layout.captioned(np.asarray(Image.open(file))[-252:], f"{model}, {env}"))
    sheet = layout.joined([layout.joined(tiles[x : x + 3], 1) for x in range(0, len(tiles), 3)], 0)
    Image.fromarray(sheet).quantize(256).save(out / "keypoints.png", optimize=True)


def catch(out: Path) -> None:
    print("\n| Encoder | Bars | Caught, of 1,000 | Minutes |")
    for bars in ("none", "both"):
        for encoder in ("gnn", "cnn"):
            caught, minutes = [], []
            for seed in SEEDS:
                eyes, _ = vision("permakey", CATCH, bars, seed, out)
                settings = {"vision": eyes, "encoder": encoder, "bars": bars, "seed": seed}
                run, taken = trained("drqn", CATCH, out / f"drqn-{encoder}-{bars}-{seed}", **settings)
                caught.append((okulo.evaluate(run, 1000).mean + 1) / 2)
                minutes.append(taken)
            print(f"| {encoder} | {bars} | {listed(caught, 3)} | {listed(minutes, 1)} |", flush=True)


def atari(out: Path) -> None:
    eyes, _ = vision("permakey", SEAQUEST, "none", SEEDS[0], out)
    run, minutes = trained("drqn", SEAQUEST, out / "drqn-Seaquest", vision=eyes, seed=SEEDS[0])
    print(f"\ndrqn on {SEAQUEST}: {run.steps:,} steps, {minutes:.0f} minutes")
    result = okulo.evaluate(run, 10, seeds=range(5))
    print(result, "by seed:", listed((x.mean for x in result.parts), 0), result.median_seed)
    # At this temperature every action is as likely.
    print("random play", okulo.evaluate(run, 10, seeds=range(5), temperature=1e9), flush=True)


if __name__ == "__main__":
    machine.run_parts([recall, pictures, catch, atari], __doc__, Path("runs/keypoints"))
