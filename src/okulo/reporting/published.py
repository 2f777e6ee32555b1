"""The scales and scores that the field has agreed on, for Atari and Procgen."""

import functools
import re
import tomllib
from importlib import resources
from typing import Any, NamedTuple

from okulo.config.run_config import Config
from okulo.core.settings.run import ProcgenSettings
from okulo.envs.builtin import PROCGEN_GAMES

_ATARI_ID = re.compile(r"(?:ALE/)?(\w+?)(?:NoFrameskip|Deterministic)?(?:-ram)?-v\d+")


class Standard(NamedTuple):
    suite: str
    scale: str
    source: str
    bounds: tuple[float, float]
    """The scores that count as 0 and 1."""
    scores: dict[str, float]


def standard_for(config: Config) -> Standard | None:
    """Another mode of a game has other scores, so an env with arguments has none. Nor has a run that is
    evaluated on another env.
    """
    if config.envs.env_kwargs.keys() - {"obs_type", "full_action_space"} or not config.method.acts:
        return None
    if any(config.values().get(name) for name in ("eval_env", "eval_env_kwargs")):
        return None
    env = config.env.rpartition(":")[2]
    if config.atari and (match := _ATARI_ID.fullmatch(env)) and (scores := _scores("atari", match[1])):
        return _standard("atari", (scores.pop("random"), scores.pop("human")), scores)
    is_easy = isinstance(config.levels, ProcgenSettings) and config.levels.difficulty == "easy"
    if is_easy and (scores := _scores("procgen", game := env.removeprefix("procgen/"))):
        return _standard("procgen", PROCGEN_GAMES[game], scores)
    return None


def _standard(suite: str, bounds: tuple[float, float], scores: dict[str, float]) -> Standard:
    return Standard(suite.capitalize(), _tables()[suite]["scale"], _tables()[suite]["source"], bounds, scores)


def _scores(suite: str, game: str) -> dict[str, float]:
    table = _tables()[suite]
    return dict(zip(table["columns"], table["games"].get(game, ()), strict=False))


@functools.cache
def _tables() -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath("published.toml").read_text("utf-8"))
