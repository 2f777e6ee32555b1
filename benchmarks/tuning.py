"""Compare the searches of `okulo tune`, and time a decision.

    python benchmarks/tuning.py         everything
    python benchmarks/tuning.py regret  some of: regret, catch, decision

Runs are kept in --out, so the script goes on where it was stopped.
"""

import statistics
import time
from pathlib import Path

import machine
import numpy as np
import sincos
from machine import interval, listed

import okulo
from okulo.core import find_method
from okulo.core.settings.tuning import TuneSettings
from okulo.tuning.explorers import Row, drawn
from okulo.tuning.tuner import MAX_ROWS, Result, Tuner

SEARCHES = [
    {"search": "random"},
    {"search": "pbt"},
    {"search": "pb2"},
    {"search": "pb2", "categories": "bandit"},
    {"search": "pb2-mult"},
    {"search": "pb2-mix"},
    {"search": "pb2-mult", "model_score": False},
    {"search": "pb2-mix", "model_score": False},
]
WIDE = {
    "lr": {"low": 1e-5, "high": 3e-2, "log": True},
    "entropy_coef": {"low": 1e-4, "high": 0.5, "log": True},
    "clip_range": {"low": 0.02, "high": 0.6},
    "gae_lambda": {"low": 0.3, "high": 1.0},
    "epochs": {"choices": [1, 2, 4]},
}
# Twenty rounds of four updates. A score is of the round's own episodes.
ON_CATCH = {"steps": 56_320, "ready": 2816, "score_episodes": 256, "eval_every": 0, "progress": False}


def regret(out: Path) -> None:
    for settings in SEARCHES:
        print(
            f"{settings}: {interval([sincos.regret(seed, **settings) for seed in range(20)], 3)}", flush=True
        )


def catch(out: Path) -> None:
    for search in ("pb2-mix", "pbt", "random"):
        runs = [
            okulo.tune(
                "ppo",
                "okulo/Catch-v0",
                search=search,
                space=WIDE,
                seed=seed,
                out=out / f"{search}-{seed}",
                **ON_CATCH,
            )
            for seed in range(5)
        ]
        caught = [(okulo.evaluate(run, 1000).mean + 1) / 2 for run in runs]
        print(f"{search} catches {listed(caught)}: {interval(caught)}", flush=True)


def decision(out: Path) -> None:
    """In DrAC's space of four numbers and eight choices, with a full history of noisy gains."""
    for search in ("pb2", "pb2-mult", "pb2-mix"):
        settings, seconds = (
            TuneSettings.of({"search": search, "space": dict(find_method("drac").presets.space)}),
            [],
        )
        for seed in range(5):
            tuner, rng = Tuner(settings, seed, first_score=0.0), np.random.default_rng(seed)
            for index in range(MAX_ROWS):
                point = drawn(settings.space, rng)
                gain = rng.normal(
                    -abs(point["clip_range"] - index / 2000) + (point["augmentation"] == "crop"), 0.2
                )
                tuner.rows.append(Row(index // 4, point, index / MAX_ROWS, gain))
            tuner.round, started = MAX_ROWS // 4, time.perf_counter()
            tuner.tell([Result(score) for score in rng.random(4).tolist()], 2 * tuner.round)
            seconds.append(time.perf_counter() - started)
        print(f"{search}: median {statistics.median(seconds):.2f} s, most {max(seconds):.2f} s")


if __name__ == "__main__":
    machine.run_parts([regret, catch, decision], __doc__, Path("runs/tuning"))
