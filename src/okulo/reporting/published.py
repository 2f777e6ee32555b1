"""The scales and scores that the field has agreed on, for Atari and Procgen."""

import functools
import re
import tomllib
from importlib import resources
from typing import Any, NamedTuple

from okulo.config.defaults import protocol_of
from okulo.config.run_config import Config
from okulo.core.settings.base import flag
from okulo.core.settings.run import ProcgenSettings
from okulo.envs.builtin import PROCGEN_GAMES

_ATARI_ID = re.compile(r"(?:ALE/)?(\w+?)(?:NoFrameskip|Deterministic)?(?:-ram)?-v\d+")
_PROTOCOL = ("steps", "sticky_actions", "frame_skip", "noop_max", "fire_reset", "eval_epsilon")
_UNPUBLISHED = ("env_kwargs", "wrapper", "bars", "eval_max_steps", "init_from", "vision")


class Standard(NamedTuple):
    suite: str
    scale: str
    source: str
    bounds: tuple[float, float]
    """The scores that count as 0 and 1."""
    scores: dict[str, float]
    differences: list[str]
    """How the run's protocol differs from that of the published scores."""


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
        return _standard("atari", (scores.pop("random"), scores.pop("human")), scores, _differences(config))
    is_easy = isinstance(config.levels, ProcgenSettings) and config.levels.difficulty == "easy"
    if is_easy and (scores := _scores("procgen", game := env.removeprefix("procgen/"))):
        return _standard("procgen", PROCGEN_GAMES[game], scores, [])
    return None


def known_iqm(suite: str, agent: str, games: int) -> float | None:
    """The one that was published, which holds only for the whole suite."""
    table = _tables()[suite.lower()]
    return table.get("iqm", {}).get(agent) if games == len(table["games"]) else None


def profiled(suite: str) -> list[str]:
    """The published agents that a performance profile shows. All of them would hide the user's."""
    return _tables()[suite.lower()].get("profiled", [])


def _differences(config: Config) -> list[str]:
    assert config.atari
    wanted = protocol_of(_tables()["atari"]["protocol"], {"atari"})
    own = config.values() | {"eval_epsilon": config.atari.epsilon}
    found = [
        f"{flag(x)} is {_shown(own[x])}, not {_shown(wanted[x])}" for x in _PROTOCOL if own[x] != wanted[x]
    ]
    found += [
        f"it has {flag(name)}" for name in _UNPUBLISHED if own.get(name) not in (None, "", "none", 0, [], {})
    ]
    return found + ["it has wrappers from Python"] * ("wrappers" in config.from_python)


def _shown(value: Any) -> str:
    return ("off", "on")[value] if isinstance(value, bool) else f"{value:,.10g}"


def _standard(
    suite: str, bounds: tuple[float, float], scores: dict[str, float], differences: list[str]
) -> Standard:
    table = _tables()[suite]
    return Standard(suite.capitalize(), table["scale"], table["source"], bounds, scores, differences)


def _scores(suite: str, game: str) -> dict[str, float]:
    table = _tables()[suite]
    return dict(zip(table["columns"], table["games"].get(game, ()), strict=False))


@functools.cache
def _tables() -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath("published.toml").read_text("utf-8"))
