"""Train `simple` on small games and on Atari, beside PPO at as many real steps.

    python benchmarks/world_model.py            everything
    python benchmarks/world_model.py catch ppo  only these

The parts are catch, ppo, planner, dive, coin, ball, pong, boxing and atari.

Runs are kept in --out, so the script goes on where it was stopped. Every run has one thread.
"""

from pathlib import Path
from typing import Any

import games
import machine
import numpy as np
import recorded
from machine import listed, trained
from scipy import ndimage

import okulo
from okulo.methods.simple import rounds
from okulo.methods.simple.experience import Experience

SEEDS = (0, 1, 2)  # the settings were chosen on seeds from 100 up
CATCH, DIVE, COIN, PONG = "okulo/Catch-v0", "games:Dive-v0", "games:Coin-v0", "ALE/Pong-v5"
BOXING = "ALE/Boxing-v5"
ATARI_100K = {"sticky_actions": 0, "noop_max": 30, "steps": 100_000}
PLAIN = {"model_optimizer": "adam", "model_reach": 0}
LEARNERS: dict[str, dict[str, Any]] = {
    "model": {},
    "none": {"dreams_per_step": 0, "updates_per_step": 0, "batch_size": 64},
}
# PPO's tuned settings are for longer runs. With few steps it needs smaller rollouts and more passes.
PPO_TRIALS = [
    {"num_envs": envs, "rollout_steps": 11, "batch_size": 44, "epochs": epochs, "lr": f"linear:{lr}:0"}
    | {"gamma": 0.9, "gae_lambda": 0.8}
    for envs in (4, 16)
    for epochs in (4, 10)
    for lr in (1e-3, 3e-3)
]


def caught(run: okulo.Run, episodes: int = 1000, **options: Any) -> float:
    return (okulo.evaluate(run, episodes, checkpoint="last", **options).mean + 1) / 2


def simple_runs(env: str, out: Path, **settings: Any) -> tuple[list[okulo.Run], list[float]]:
    name = "-".join([env.rpartition("/")[2].rpartition(":")[2], *map(str, settings.values())])
    pairs = [trained("simple", env, out / f"simple-{name}-{seed}", seed=seed, **settings) for seed in SEEDS]
    return [run for run, _ in pairs], [cost["minutes"] for _, cost in pairs]


def tuned_ppo(env: str, steps: int, out: Path) -> list[okulo.Run]:
    """With the best of `PPO_TRIALS` and its own defaults, by the mean of two other seeds."""
    trials, name = [{}, *PPO_TRIALS], f"ppo-{env[-8:].strip(':/')}-{steps}"

    def run(trial: int, seed: int) -> okulo.Run:
        settings = trials[trial] | {"steps": steps, "seed": seed, "eval_every": 0, "progress": False}
        return trained("ppo", env, out / f"{name}-{trial}-{seed}", **settings)[0]

    scores = [okulo.evaluate([run(x, 100), run(x, 101)], 200).mean for x in range(len(trials))]
    print(f"PPO's trials at {steps:,} steps: {listed(scores)}; the best: {trials[np.argmax(scores)]}")
    return [run(int(np.argmax(scores)), seed) for seed in SEEDS]


def catch(out: Path) -> None:
    runs, minutes = simple_runs(CATCH, out)
    print(f"simple catches {listed(map(caught, runs), 3)} in {listed(minutes, 1)} minutes")
    print(f"sampling its actions: {listed((caught(run, temperature=1) for run in runs), 3)}")
    players: dict[str, dict[str, Any]] = {
        "best": {},
        "sampled": {"temperature": 1},
        "random": {"agent": "random"},
    }
    for player, own in players.items():
        scores = [okulo.evaluate(x, 1, checkpoint="last", fresh_steps=22_000, **own).measures for x in runs]
        for name in sorted(set().union(*scores)):  # an agent that never misses has no recall of misses
            print(f"{player} actions, {name}: {listed(x.get(name, np.nan) for x in scores)}", flush=True)


def ppo(out: Path) -> None:
    print("PPO catches, at 3,300 steps:", listed(map(caught, tuned_ppo(CATCH, 3300, out)), 3))
    for steps in (10_000, 20_000, 30_000, 50_000, 70_000):
        settings = {"steps": steps, "eval_every": 0, "progress": False}
        runs = [
            trained("ppo", CATCH, out / f"ppo-{steps}-{seed}", seed=seed, **settings)[0] for seed in SEEDS
        ]
        print(f"at {steps:,}, with its defaults: {listed(map(caught, runs), 3)}", flush=True)


def planner(out: Path) -> None:
    """Both take their best actions, since the planner falls back on the policy's best."""
    runs, _ = simple_runs(CATCH, out)
    planning = {"agent": "planner", "plan_rollouts": 3}
    players: dict[str, dict[str, Any]] = {
        "random play": {"agent": "random"},
        "the planner with random rollouts": planning | {"plan_with": "random", "plan_rollouts": 30},
        "the policy": {},
        "the planner": planning,
        "the planner without a margin": planning | {"plan_margin": 0},
        "the policy of round 6": {"round": 6},
        "the planner of round 6": planning | {"round": 6},
    }
    for name, own in players.items():
        options = {"temperature": 0, "model_scores": False, "round": "last"} | own
        print(
            f"{name}: {listed(((okulo.evaluate(x, 200, **options).mean + 1) / 2 for x in runs), 3)}",
            flush=True,
        )


def dive(out: Path) -> None:
    runs, minutes = simple_runs(DIVE, out)
    for name, own, agent in (
        ("simple", runs, "policy"),
        ("PPO", tuned_ppo(DIVE, runs[0].steps, out), "policy"),
        ("random", runs[:1], "random"),
    ):
        print(f"{name}: {listed(okulo.evaluate(x, 200, checkpoint='last', agent=agent).mean for x in own)}")
    print(f"simple took {listed(minutes, 1)} minutes for {runs[0].steps:,} steps")


def coin(out: Path) -> None:
    for model in ("stochastic", "deterministic"):
        for run in simple_runs(COIN, out, model=model, rounds=1, dreams_per_step=0, steps=2000)[0]:
            world, data = model_and_data(run)
            windows = data.windows(np.resize(data.starts[data.ahead[data.starts] >= 10], 200), 10)
            dreamed = world.replay(windows, np.random.default_rng(0))
            frames = world.tokenizer.colours(dreamed.cells)
            heads, tails = ((frames == games.Coin.face(side)).all((2, 3, 4)) for side in (True, False))
            shares = heads.mean(), tails.mean(), (dreamed.rewards == heads).mean()
            print(f"{model} {run.seed}: heads, tails, paid to match: {listed(shares, 3)}")


def model_and_data(run: okulo.Run) -> tuple[Any, Experience]:
    kept = rounds.Rounds(run.path)
    return okulo.load(run, "last").model, kept.held_out(kept.number("last"))


def ball_figures(world: Any, data: Experience, steps: int = 15) -> recorded.Result:
    """Over rollouts without a point, whose real ball shows in the stack's last two frames and at the end."""

    def balls(cells: np.ndarray) -> np.ndarray:
        return (world.tokenizer.colours(cells)[..., 9:48, :, :] == 236).all(-1)  # between the walls

    def find(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        is_ball = balls(cells)
        count = is_ball.sum((-2, -1))
        sums = np.stack([(is_ball * axis).sum((-2, -1)) for axis in np.indices(is_ball.shape[-2:])], -1)
        return count > 0, sums / count.clip(min=1)[..., None]

    starts = data.starts[data.ahead[data.starts] >= steps][:: steps // 5]
    windows = data.windows(starts, steps)
    in_play = find(windows.stacks[:, -2:])[0].all(1) & find(windows.steps.cells[:, -1])[0]
    windows = data.windows(starts[in_play & ~windows.steps.rewards.any(1)], steps)
    dreamed = world.replay(windows, np.random.default_rng(0))
    (is_there, place), (_, real) = find(dreamed.cells[:, -1]), find(windows.steps.cells[:, -1])
    counts = np.array([ndimage.label(frame, np.ones((3, 3)))[1] for frame in balls(dreamed.cells[:, -1])])
    has_scored = dreamed.rewards.any(1)
    outcomes = {
        "one": counts == 1,
        "several": counts > 1,
        "none, after a point": (counts == 0) & has_scored,
        "none": (counts == 0) & ~has_scored,
        "near": is_there & (np.linalg.norm(place - real, axis=1) <= 2),
    }
    return {"rollouts": len(counts)} | {name: round(x.mean(), 3) for name, x in outcomes.items()}


def ball(out: Path) -> None:
    """One round: the model learns from the first half of the steps, and is scored on both held-out parts."""
    shared = ATARI_100K | {"learner": "ppo", "rounds": 1, "dreams_per_step": 0, "eval_every": 0}
    variants = {"default": {"updates_per_step": 0.3}, "plain": PLAIN | {"updates_per_step": 0.35}}
    for name, own in variants.items():
        run, cost = trained("simple", PONG, out / f"ball-{name}", seed=SEEDS[0], **shared, **own)
        print(f"{name}: {cost['minutes']:.0f} minutes;", ball_figures(*model_and_data(run)), flush=True)


def whole_loop(game: str, out: Path, **own: Any) -> None:
    for method, settings in (("simple", own | {"learner": "ppo"}), ("ppo", {})):
        path = out / f"{method}-{game[4:-3]}"
        run, cost = trained(method, game, path, seed=SEEDS[0], **ATARI_100K, **settings)
        print(f"{method}: {cost['minutes']:.0f} minutes, {cost['gigabytes']:.2f} GB")
        for part in okulo.evaluate(run, 20, checkpoint="last", temperature=(0.5, 0, 1)).parts:
            print(f"  temperature {part.about['temperature']}: {part}", part.measures, flush=True)
        if (method, game) == ("simple", PONG):
            print("  its model:", ball_figures(*model_and_data(run)))
    print("random play:", okulo.evaluate(run, 20, agent="random"))


def pong(out: Path) -> None:
    whole_loop(PONG, out, **PLAIN)


def boxing(out: Path) -> None:
    """Nothing in it is small and fast, so it does with less than the defaults."""
    whole_loop(BOXING, out, model_reach=0, updates_per_step=[0.5, 0.3, 0.25], dreams_per_step=[5, 10, 12])


def kept_balls(run: okulo.Run) -> recorded.Result:
    world, data = model_and_data(run)
    kept = {f"after {steps}": ball_figures(world, data, steps) for steps in (15, 50)}
    world.keeps_objects = False
    return {"ball": kept | {"after 15, likeliest cells": ball_figures(world, data)}}


def on_atari(game: str, seed: int, name: str, out: Path) -> recorded.Result:
    """`--preset atari100k`, or the same learner without dreams, whose batches are as large."""
    settings = {"preset": "atari100k", "seed": seed, "eval_every": 0, "video_every": 0, **LEARNERS[name]}
    also = kept_balls if (game, name) == ("Pong", "model") else None
    label = f"world-model/{game}-{name}-{seed}"
    return recorded.measure(label, out, "simple", f"ALE/{game}-v5", 100, also, **settings)


def atari(out: Path) -> None:
    for game, seed in [("Pong", 0), ("Boxing", 0), ("Breakout", 0), ("KungFuMaster", 0), ("Pong", 1)]:
        for name in LEARNERS:
            result = on_atari(game, seed, name, out)
            score = f"{result['last']['mean']:,.1f} in {result['minutes']:.0f} minutes"
            print(f"{game} {seed}, {name}: {score}", result.get("ball", ""), flush=True)


if __name__ == "__main__":
    machine.run_parts(
        [catch, ppo, planner, dive, coin, ball, pong, boxing, atari], __doc__, Path("runs/world-model")
    )
