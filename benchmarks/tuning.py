"""Compare the searches of `okulo tune`, and time a decision.

    python benchmarks/tuning.py         everything
    python benchmarks/tuning.py regret  some of: regret, noisy, decision, real, drac

Runs are kept in --out, so the script goes on where it was stopped.
"""

import shutil
import statistics
import time
from pathlib import Path
from typing import Any

import machine
import noisy_curves
import numpy as np
import recorded
import sincos
from machine import interval, listed

import okulo
from okulo.core import find_method
from okulo.core.errors import Diverged
from okulo.core.settings.tuning import TuneSettings
from okulo.storage.journal import Journal
from okulo.tuning.explorers import Row, drawn
from okulo.tuning.tuner import MAX_ROWS, Result, Tuner

SEARCHES = [
    {"search": "random"},
    {"search": "pbt"},
    {"search": "pb2"},
    {"search": "pb2", "categories": "bandit"},
    {"search": "pb2-mult"},
    {"search": "pb2-mix"},
]
PUBLISHED = {"robust": False}
SEARCHES += [x | PUBLISHED for x in SEARCHES[2:]]
SEARCHES += [x | {"model_score": False} for x in SEARCHES[-2:]]
# Each member's steps. A search has four times as many in all.
REAL = {"LunarLander-v3": 200_000, "Hopper-v5": 300_000, "MinAtar/Breakout-v1": 500_000}
# Differences are pooled in these units: about how far a good agent is above random play at that budget.
SCALES = {"LunarLander-v3": 400, "Hopper-v5": 2500, "MinAtar/Breakout-v1": 15}
MEMBERS, SEEDS = 4, range(5)
PIECES = 20  # random search and Optuna judge a run by its latest twentieth
QUIET = {"eval_every": 0, "progress": False, "threads": 1}


def regret(out: Path) -> None:
    for settings in SEARCHES:
        print(
            f"{settings}: {interval([sincos.regret(seed, **settings) for seed in range(20)], 3)}", flush=True
        )


def noisy(out: Path) -> None:
    for drifts in (False, True):
        searches = [{"search": "random"}, {"search": "pbt"}, {}, PUBLISHED]
        skills = np.array([[noisy_curves.skill(seed, drifts, **x) for seed in range(100)] for x in searches])
        for settings, own in zip(searches, skills, strict=True):
            gain = interval((own - skills[0]).tolist(), 1)
            print(f"drifts {drifts}, {settings}: {own.mean():.1f}; minus random {gain}", flush=True)


def decision(out: Path) -> None:
    """In DrAC's space of four numbers and nine choices, with a full history of noisy gains."""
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


class Pruning(okulo.Callback):
    """Tells Optuna the latest mean training score, which is what a population knows of a member."""

    def __init__(self, trial: Any, steps_left: int) -> None:
        self.trial = trial
        self.score: float | None = None
        self.steps = 0
        self.is_pruned = False
        self._steps_left = steps_left
        self._rounds = 0

    def on_log(self, event: okulo.Event) -> None:
        self.steps = event.step
        self._rounds += 1
        if (score := event.metrics.get("train/score")) is not None:
            self.score = score
            self.trial.report(score, self._rounds)
            self.is_pruned = self.trial.should_prune()
        if self.is_pruned or event.step >= self._steps_left:
            event.end_run()


def with_optuna(env: str, seed: int, out: Path) -> okulo.Run:
    """TPE with the median pruner. Trials go on until a population's steps are spent."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    # Its defaults wait for 10 and 5 trials, which this budget would never reach.
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=3)
    pruner = optuna.pruners.MedianPruner(n_startup_trials=1, n_warmup_steps=2)
    study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
    steps = REAL[env]
    left = MEMBERS * steps
    runs: dict[int, okulo.Run] = {}
    while left > 0:
        trial = study.ask()
        values = {
            name: trial.suggest_float(name, **x) for name, x in find_method("ppo").presets.space.items()
        }
        values |= {"steps": steps, "log_every": steps // PIECES, "seed": seed + 10_000 * trial.number}
        shutil.rmtree(path := out / f"trial-{trial.number}", ignore_errors=True)
        pruning = Pruning(trial, left)
        try:
            runs[trial.number] = okulo.train("ppo", env, out=path, callbacks=[pruning], **values, **QUIET)
        except Diverged:
            pruning.is_pruned = True
        left -= pruning.steps
        if pruning.is_pruned:
            study.tell(trial, state=optuna.trial.TrialState.PRUNED)
        else:
            study.tell(trial, pruning.score)
    return runs[study.best_trial.number]


def searched(env: str, search: str, seed: int, out: Path) -> float:
    """The winner's score on new episodes."""
    name = f"tuning/{env.replace('/', '-')}-{search}-{seed}"
    if not (result := recorded.read(name)):
        if search == "optuna":
            run = with_optuna(env, seed, out / name)
        else:
            settings = QUIET | ({"ready": f"{100 / PIECES:g}%"} if search == "random" else {})
            run = okulo.tune(
                "ppo", env, search=search, steps=REAL[env], seed=seed, out=out / name, **settings
            )
        score = okulo.evaluate(run, 100, checkpoint="last").mean
        result = recorded.write(name, {"machine": machine.describe(), "steps": REAL[env], "score": score})
    return result["score"]


def real(out: Path) -> None:
    searches = ("pb2-mix", "random", "pbt", "optuna")
    scores = np.array([[[searched(x, y, seed, out) for y in searches] for x in REAL] for seed in SEEDS])
    for task, env in enumerate(REAL):
        print(*(f"{env}, {x}: {listed(scores[:, task, n], 1)}" for n, x in enumerate(searches)), sep="\n")
    scaled = scores / np.array([SCALES[x] for x in REAL])[:, None]
    for index, search in enumerate(searches[1:], start=1):
        print(f"pb2-mix minus {search}: {interval((scaled[..., 0] - scaled[..., index]).ravel().tolist())}")


def over_drac(search: str, out: Path) -> recorded.Result:
    """With the scores of the winner's ancestors in each round, on training levels and on unseen ones."""
    name = f"tuning/drac-starpilot-{search}"
    if result := recorded.read(name):
        return result
    settings = {"seed": 0, "bfloat16": True, "out": out / name, "progress": False, "threads": 1}
    result = {"machine": machine.describe()}
    if search == "fixed":
        run = okulo.train("drac", "procgen/starpilot", **settings)
    else:
        run = okulo.tune("drac", "procgen/starpilot", search=search, **settings)
        journal = Journal.read(run.path)
        line = [x[own] for x, own in zip(journal.rounds, journal.ancestors(journal.best), strict=True)]
        result["rounds"] = [{"training": x.score, "unseen": x.unseen, **x.settings} for x in line]
    for levels in ("training", "unseen"):
        result[levels] = okulo.evaluate(run, 500, checkpoint="last", levels=levels).mean
    return recorded.write(name, result)


def drac(out: Path) -> None:
    for search in ("pb2-mix", "pbt", "fixed"):
        result = over_drac(search, out)
        print(f"{search}: training {result['training']:.1f}, unseen {result['unseen']:.1f}")


if __name__ == "__main__":
    machine.run_parts([regret, noisy, decision, real, drac], __doc__, Path("runs/tuning"))
