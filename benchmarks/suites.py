"""The defaults on the field's suites, with no flag but the budget. It needs the extras `suites` and `bench`.

    python benchmarks/suites.py                          measure every row
    python benchmarks/suites.py Hopper ppo --seeds 0     only the rows that hold all of these words
    python benchmarks/suites.py --seeds                  none

Each then prints the tables, and draws the curves into runs/suites.png.
A result that is in benchmarks/results/suites is not measured again.
"""

import argparse
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import recorded

from okulo.core.registry import find_method


class Row(NamedTuple):
    env: str
    method: str
    steps: int
    bar: float
    """0 if there is none."""
    published: str = ""
    """RL Baselines3 Zoo's score, unless it says otherwise."""
    flags: Mapping[str, Any] = {}
    seeds: tuple[int, ...] = (0, 1, 2)  # never those that the defaults were chosen on
    episodes: int = 100

    @property
    def title(self) -> str:
        return f"{self.env.rpartition(':')[2]}, {self.method}"

    def name(self, seed: int) -> str:
        return f"suites/{re.sub(r'[/, ]+', '-', self.title)}-{seed}"


HER = {"her": True}
PIXELS = {"from_pixels": True}
ROWS = [
    Row("MiniGrid-DoorKey-5x5-v0", "ppo", 150_000, 0.9, "0.96 at 100k", seeds=(3, 4, 5)),
    Row("MiniGrid-Unlock-v0", "ppo", 150_000, 0.9, "0.96 at 100k", seeds=(3, 4, 5)),
    Row("MinAtar/Breakout-v1", "ppo", 1_000_000, 15, seeds=(3, 4, 5)),
    Row("MinAtar/Breakout-v1", "dqn", 1_000_000, 15),
    Row("MinAtar/SpaceInvaders-v1", "ppo", 1_000_000, 0),
    Row("LunarLander-v3", "ppo", 500_000, 200, "242 at 1M (v2)"),
    Row("LunarLander-v3", "dqn", 200_000, 200, "154 at 100k (v2)", seeds=(3, 4, 5)),
    Row("Hopper-v5", "ppo", 1_000_000, 2200, "2,410 (v3)", episodes=20),
    Row("Walker2d-v5", "ppo", 1_000_000, 3000, "3,479 (v3)", episodes=20),
    Row("HalfCheetah-v5", "ppo", 1_000_000, 3000, "5,819 (v3)", episodes=20),
    Row("HalfCheetah-v5", "sac", 200_000, 5000, "9,535 at 1M (v3)", seeds=(0,), episodes=20),
    Row("Taxi-v4", "dqn", 200_000, 7, episodes=500),
    Row("FrozenLake-v1", "ppo", 100_000, 0.65, seeds=(9, 10, 11), episodes=1000),
    Row("CliffWalking-v1", "dqn", 50_000, 0, episodes=1),  # nothing in it is random
    Row("FetchReach-v4", "sac", 10_000, 0.95, flags=HER),
    Row("sb3_envs:BitFlipping15-v0", "dqn", 50_000, 0.95, flags=HER),
    Row("dm_control/cartpole-swingup-v0", "sac", 12_500, 626, "626 (DrQ-v2)", PIXELS, (1,), 10),
    Row("dm_control/finger-spin-v0", "sac", 25_000, 0, "325 (DrQ-v2)", PIXELS, (0,), 10),
]
IDENTITIES = {
    "Discrete": "discrete",
    "MultiDiscrete": "multi-discrete",
    "MultiBinary": "multi-discrete",
    "Box": "continuous",
}
IDENTITY_ROWS = [
    Row(f"sb3_envs:Identity{space}-v0", method, 25_000, 90, flags={"gamma": 0.4}, episodes=20)
    for space, actions in IDENTITIES.items()
    for method in ("ppo", "a2c", "reinforce", "dqn", "drqn", "ddpg", "td3", "sac")
    if actions in find_method(method).actions
]


def results_of(row: Row) -> list[recorded.Result]:
    return [result for seed in row.seeds if (result := recorded.read(row.name(seed)))]


def cells(row: Row) -> list[str]:
    results = results_of(row)
    figure = "success_rate" if row.flags == HER else "mean"
    digits = 2 if 0 < row.bar < 10 else 1 if row.bar < 100 else 0
    scores = [", ".join(f"{x[which][figure]:.{digits}f}" for x in results) for which in ("best", "last")]
    minutes = sum(x["minutes"] for x in results) / len(results)
    env, method = row.title.split(", ")
    return [
        env,
        f"`{method}`",
        f"{row.steps / 1e6:g}M" if row.steps >= 1e6 else f"{row.steps / 1e3:g}k",
        f"{row.bar:g}" if row.bar else "",
        *scores,
        row.published,
        f"{minutes:.1f}",
    ]


def show(picture: Path) -> None:
    for row in filter(results_of, ROWS):
        print(f"| {' | '.join(cells(row))} |")
    print()
    for method in dict.fromkeys(row.method for row in IDENTITY_ROWS if results_of(row)):
        scores = {row.env: cells(row)[4] for row in IDENTITY_ROWS if row.method == method and results_of(row)}
        print(
            f"| `{method}` | {' | '.join(scores.get(f'sb3_envs:Identity{x}-v0', '') for x in IDENTITIES)} |"
        )
    recorded.draw({row.title: results_of(row) for row in filter(results_of, ROWS)}, picture)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--seeds", nargs="*", type=int, default=range(100))
    parser.add_argument("--out", type=Path, default=Path("runs"))
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for row in ROWS + IDENTITY_ROWS:
        if all(word.lower() in row.title.lower() for word in arguments.words):
            for seed in (x for x in row.seeds if x in arguments.seeds):
                settings = {"seed": seed, "steps": row.steps, **row.flags}
                recorded.measure(row.name(seed), arguments.out, row.method, row.env, row.episodes, **settings)
    show(arguments.out / "suites.png")


if __name__ == "__main__":
    main()
