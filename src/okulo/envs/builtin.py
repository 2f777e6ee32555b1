"""The ids of okulo's own envs."""

from typing import Any

import gymnasium

WORLD = "okulo.envs.worlds.play:WorldEnv"


def register() -> None:
    gymnasium.register("okulo/Catch-v0", "okulo.envs.catch:CatchEnv", reward_threshold=0.9)
    worlds: dict[str, dict[str, Any]] = {
        "FlatWorld-v0": {"world": "flat"},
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
