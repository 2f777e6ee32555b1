"""The ids of okulo's own envs."""

from typing import Any

import gymnasium

WORLD = "okulo.envs.worlds.play:WorldEnv"
CATCH = "okulo.envs.catch:CatchEnv"
DOORS = "okulo.envs.doors:DoorsEnv"
PROCGEN = "okulo.envs.procgen:ProcgenEnv"

# The scores that count as 0 and 1 in easy mode (Cobbe et al., 2020).
PROCGEN_GAMES = {
    "bigfish": (1, 40), "bossfight": (0.5, 13), "caveflyer": (3.5, 12), "chaser": (0.5, 13),
    "climber": (2, 12.6), "coinrun": (5, 10), "dodgeball": (1.5, 19), "fruitbot": (-1.5, 32.4),
    "heist": (3.5, 10), "jumper": (3, 10), "leaper": (3, 10), "maze": (5, 10),
    "miner": (1.5, 13), "ninja": (3.5, 10), "plunder": (4.5, 30), "starpilot": (2.5, 64),
}  # fmt: skip


def register() -> None:
    gymnasium.register("okulo/Catch-v0", CATCH, reward_threshold=0.9)
    levels = {"num_levels": 200, "start_level": 0}
    gymnasium.register("okulo/Doors-v0", DOORS, kwargs=levels)
    for game in PROCGEN_GAMES:
        gymnasium.register(f"procgen/{game}", PROCGEN, kwargs={"game": game, **levels})
    worlds: dict[str, dict[str, Any]] = {
        "FlatWorld-v0": {"world": "flat"},
        "VennWorld-v0": {"world": "venn"},
        "Zones-5-v0": {"world": "zones"},
        "Bootcamp-v0": {"world": "bootcamp"},
        "Bootcamp-5-v0": {"world": "bootcamp", "letters": 5},
    }
    grids: dict[str, dict[str, Any]] = {"": {}, "-fixed": {"fixed": True}, "-12": {"letters": 12}}
    for suffix, options in grids.items():
        for version, view in enumerate([{}, {"centred": True}, {"wrap": False}]):
            worlds[f"GridWorld{suffix}-v{version}"] = {"world": "grid", **options, **view}
    for version in range(4):
        worlds[f"LetterWorld-v{version}"] = {
            "world": "letters",
            "fixed": version in (1, 3),
            "centred": version in (2, 3),
        }
    for name, kwargs in worlds.items():
        gymnasium.register(f"okulo/{name}", WORLD, kwargs=kwargs)
