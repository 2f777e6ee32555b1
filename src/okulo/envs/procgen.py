"""The 16 games of Procgen (Cobbe et al., 2020), through EnvPool."""

import functools
import zlib
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np

from okulo.core.envs import Episode, Step
from okulo.core.errors import UsageError, suggest, warn
from okulo.core.seeding import derive
from okulo.core.settings.run import ProcgenSettings
from okulo.core.state import State
from okulo.envs.arcade import Arcade, ArcadeEnv
from okulo.envs.builtin import PROCGEN_GAMES

FPS = 15
GAMES_PER_POOL = 64
# The hard levels that Cobbe et al. chose because PPO finds no reward in them.
_EXPLORATION_LEVELS = {
    "caveflyer": 1259048185,
    "climber": 1561126160,
    "coinrun": 1949448038,
    "heist": 876640971,
    "jumper": 1434825276,
    "leaper": 1318677581,
    "maze": 158988835,
    "ninja": 1123500215,
}
_SWITCHES = (
    "center_agent",
    "paint_vel_info",
    "restrict_themes",
    "use_backgrounds",
    "use_generated_assets",
    "use_monochrome_assets",
)


def _envpool() -> Any:
    try:
        import envpool
    except ImportError as error:
        raise UsageError(
            "Procgen needs EnvPool, which is okulo's extra `procgen`. Run: pip install envpool"
            if error.name == "envpool"
            else f"Procgen needs EnvPool, which fails to import: {error}."
        ) from None
    try:
        from envpool.procgen import ProcgenEnvSpec  # noqa: F401
    except ImportError:
        raise UsageError("Procgen needs Qt 5. On Debian or Ubuntu: sudo apt install libqt5gui5") from None
    return envpool


class ProcgenEnvs(Arcade):
    """EnvPool would spend a step on each reset, so an env that ends is reset here at once.

    It exports no state. An env draws its levels from its own seed, one at each reset, so its state is the
    number of its game and the actions in it. It moves to a new pool every 64 games, which bounds the resets
    that restoring must repeat.
    """

    side = 64
    buttons = 15
    fps = FPS

    def __init__(
        self,
        num_envs: int,
        seed: int,
        recording: bool,
        max_steps: int | None,
        make_pool: Callable[..., Any],
        bootstraps: bool,
    ) -> None:
        super().__init__(num_envs, recording)
        self._seed = seed
        self._max_steps = max_steps
        self._make_pool = make_pool
        self._bootstraps = bootstraps
        self._all = np.arange(num_envs, dtype=np.int32)
        self._pools: dict[int, Any] = {}
        self._games = np.full(num_envs, -1)
        self._scores = np.zeros(num_envs)
        self._actions = [bytearray() for _ in self._all]
        self.levels = np.zeros(num_envs, np.int64)
        """The level that each env plays."""
        self._observe(self._next_games(self._all), np.ones(num_envs, bool))

    def step(self, actions: np.ndarray) -> Step:
        screens, reward, terminated, truncated = self._play(self._all, actions)
        if not self._bootstraps:
            terminated = terminated | truncated
            truncated = np.zeros_like(truncated)
        if self._max_steps:
            truncated |= ~terminated & [len(actions) >= self._max_steps for actions in self._actions]
        first = terminated | truncated
        seen = self._observe(screens, first)
        ended = self._all[first]
        episodes = [Episode(x, float(self._scores[x]), len(self._actions[x])) for x in ended.tolist()]
        if episodes:
            screens = screens.copy()
            screens[ended] = self._next_games(ended)
            self._observe(screens, first, first[0])
        return Step(seen, reward, terminated, truncated, episodes)

    def state_dict(self) -> State:
        return {
            "games": self._games,
            "actions": [np.array(actions, np.uint8) for actions in self._actions],
            "screens": [zlib.crc32(screen) for screen in self.observation["observation"]],
        }

    def load_state_dict(self, state: State) -> None:
        games = state["games"]
        lengths = np.array([len(actions) for actions in state["actions"]])
        screens = np.empty_like(self.observation["observation"])
        self._pools = {}
        self._games = games - games % GAMES_PER_POOL - 1
        while len(envs := self._all[self._games < games]):
            screens[envs] = self._next_games(envs)
        for time in range(lengths.max()):
            envs = self._all[lengths > time]
            screens[envs] = self._play(envs, np.array([state["actions"][env][time] for env in envs]))[0]
        is_lost = np.array([zlib.crc32(screen) for screen in screens]) != state["screens"]
        if is_lost.any():
            warn("Procgen did not repeat its games, so new ones start and the resume is not exact.")
            screens[is_lost] = self._next_games(self._all[is_lost])
        self._observe(screens, is_lost | (lengths == 0))

    def close(self) -> None:
        self._pools.clear()

    def _play(self, envs: np.ndarray, actions: np.ndarray) -> list[np.ndarray]:
        """Screens, rewards, terminations and truncations."""
        results = self._gather(
            envs, lambda pool, own: pool.step(actions[own].astype(np.int32), envs[own])[:4]
        )
        self._scores[envs] += results[1]
        for env, action in zip(envs.tolist(), actions.tolist(), strict=True):
            self._actions[env].append(action)
        return results

    def _next_games(self, envs: np.ndarray) -> np.ndarray:
        def reset(pool: Any, own: np.ndarray) -> tuple[np.ndarray, ...]:
            screens, info = pool.reset(envs[own])
            return screens, info["level_seed"]

        self._games[envs] += 1
        screens, self.levels[envs] = self._gather(envs, reset)
        self._scores[envs] = 0
        for env in envs.tolist():
            self._actions[env].clear()
        for number in self._pools.keys() - set((self._games // GAMES_PER_POOL).tolist()):
            del self._pools[number]
        return screens

    def _gather(
        self, envs: np.ndarray, call: Callable[[Any, np.ndarray], tuple[np.ndarray, ...]]
    ) -> list[np.ndarray]:
        """What each pool answers for its own share of `envs`, in the order of `envs`."""
        shares = list(self._shares(envs))
        answers = [call(pool, own) for pool, own in shares]
        if len(answers) == 1:
            return list(answers[0])
        order = np.argsort(np.concatenate([own for _, own in shares]))
        return [np.concatenate(column)[order] for column in zip(*answers, strict=True)]

    def _shares(self, envs: np.ndarray) -> Iterator[tuple[Any, np.ndarray]]:
        numbers = self._games[envs] // GAMES_PER_POOL
        for number in set(numbers.tolist()):
            if number not in self._pools:
                seeds = [derive(self._seed, number, env) >> 32 for env in range(self.num_envs)]
                self._pools[number] = self._make_pool(num_envs=self.num_envs, seed=seeds)
            yield self._pools[number], np.flatnonzero(numbers == number)


class ProcgenEnv(ArcadeEnv):
    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": FPS}  # type: ignore[misc]

    def __init__(self, game: str, render_mode: str | None = None, **options: Any) -> None:
        super().__init__(ProcgenEnvs, render_mode)
        # Checked here, since EnvPool aborts the process at what it does not like.
        self._settings = settings = ProcgenSettings.of(options)
        switches = {name: x for name, x in options.items() if name not in ProcgenSettings.model_fields}
        for name, value in switches.items():
            if name not in _SWITCHES:
                hint = suggest(name, _SWITCHES, f"It has: {', '.join(_SWITCHES)}.")
                raise UsageError(f"Procgen has no argument {name}. {hint}")
            if not isinstance(value, bool):
                raise UsageError(f"Procgen's {name} must be true or false; got {value!r}.")
        envpool = _envpool()
        levels = {"num_levels": settings.num_levels, "start_level": settings.start_level}
        difficulty = settings.difficulty
        if difficulty == "exploration" and game in _EXPLORATION_LEVELS:
            difficulty = "hard"
            if settings.num_levels:  # unseen levels are all the hard ones
                levels = {"num_levels": 1, "start_level": _EXPLORATION_LEVELS[game]}
        task = f"{str(game).capitalize()}{difficulty.capitalize()}-v0"
        if game not in PROCGEN_GAMES or task not in envpool.list_all_envs():
            raise UsageError(f"procgen/{game} has no --difficulty {settings.difficulty}. Use easy or hard.")
        self._make_pool = functools.partial(
            envpool.make_gymnasium, task, channel_first=False, num_threads=1, **levels, **switches
        )

    def batch(
        self, num_envs: int, seed: int, recording: bool = False, max_steps: int | None = None
    ) -> Arcade:
        bootstraps = self._settings.bootstrap_time_limit
        return ProcgenEnvs(num_envs, seed, recording, max_steps, self._make_pool, bootstraps)
