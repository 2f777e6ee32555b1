"""An Atari game with the standard preprocessing (Mnih et al., 2015; Machado et al., 2018)."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from okulo.core import images
from okulo.core.errors import UsageError
from okulo.core.settings.run import AtariSettings
from okulo.core.state import State

_SET_ELSEWHERE = {
    "frameskip": "--frame-skip",
    "repeat_action_probability": "--sticky-actions",
    "max_episode_steps": "--env-kwargs max_num_frames_per_episode=N",
}
USUAL_FRAMES = 108_000  # half an hour
# Positions in a game's list of actions.
_NOOP = 0
_FIRE = 1
_POWER_ON: dict[str, Any] = {}
"""The emulator's first state, by the game's arguments."""


def is_atari(spec: EnvSpec) -> bool:
    return spec.entry_point == "ale_py.env:AtariEnv"


def protocol(settings: AtariSettings, kwargs: Mapping[str, Any], epsilon: float, cut_at: int) -> str:
    """What a reader must know to compare a score with another. `cut_at` is 0 if no game was cut."""
    frames = kwargs.get("max_num_frames_per_episode")
    games = f"whole games of at most {frames:,} frames" if frames == USUAL_FRAMES else "whole games"
    if frames and frames < USUAL_FRAMES:
        games = f"games that end after {frames:,} frames"
    terms = [
        f"sticky actions {settings.sticky_actions:g}" if settings.sticky_actions else "no sticky actions",
        f"up to {settings.noop_max} no-op frames" if settings.noop_max else "no no-ops",
        f"frame skip {settings.frame_skip}",
        "automatic FIRE" if settings.fire_reset else "no automatic FIRE",
        "all 18 actions" if kwargs.get("full_action_space") else "the game's minimal actions",
        f"epsilon {epsilon:g}",
        f"games cut at {cut_at:,} steps" if cut_at else games,
    ]
    return ", ".join(terms)


class AtariGame(gymnasium.Env[np.ndarray, int]):
    """Whole games with raw rewards; `info["life_lost"]` marks a lost life.

    Sticky actions are drawn here, frame by frame as ALE draws them, because ALE leaves the action to be
    repeated out of its saved state.
    """

    def __init__(self, spec: EnvSpec, kwargs: dict[str, Any], settings: AtariSettings) -> None:
        import ale_py

        for name, instead in _SET_ELSEWHERE.items():
            if name in kwargs:
                raise UsageError(f"On Atari, use {instead} instead of the argument {name}.")
        if kwargs.get("continuous") or kwargs.get("sound_obs"):
            raise UsageError("Atari with continuous actions or sound needs an env factory, from Python.")
        if kwargs.get("obs_type", "ram") != "ram":
            raise UsageError("On Atari, obs_type can only be ram. Choose colour with --no-grayscale.")
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)  # no banner
        game: Any = gymnasium.make(spec, **kwargs, frameskip=1, repeat_action_probability=0.0).unwrapped
        self._ale = game.ale
        self._settings = settings
        name = repr(spec.kwargs | kwargs)
        if name not in _POWER_ON:  # seeding loads the ROM again, which is slow
            game.reset(seed=0)
            _POWER_ON[name] = self._ale.cloneState(include_rng=True)
        self._power_on = _POWER_ON[name]
        self._actions = [getattr(ale_py.Action, name) for name in game.get_action_meanings()]
        self._fires = settings.fire_reset and self._actions[_FIRE] == ale_py.Action.FIRE
        self.shows_screen = "obs_type" not in kwargs
        self.action_space = game.action_space
        self.max_episode_steps = -(-self._ale.getInt("max_num_frames_per_episode") // settings.frame_skip)
        self.observation_space = gymnasium.spaces.Box(0, 255, self._observe(None).shape, np.uint8)
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 60 / settings.frame_skip}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._ale.restoreState(self._power_on)  # so that a game depends on its seed alone
        self._ale.reset_game()
        self._held = _NOOP
        if self._settings.noop_max:
            self._play(_NOOP, int(self.np_random.integers(1, self._settings.noop_max + 1)))
        earlier = self._fire()[1] if self._fires else None
        return self._observe(earlier), {"lives": self._ale.lives()}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        ale = self._ale
        lives = ale.lives()
        reward, earlier = self._play(action, self._settings.frame_skip)
        # Some games show 0 lives for a few frames before they end; that end is the terminal one.
        life_lost = 0 < ale.lives() < lives
        if life_lost and self._fires and not ale.game_over():
            more, earlier = self._fire()
            reward += more
        terminated = ale.game_over(with_truncation=False)
        truncated = ale.game_truncated()
        info = {"lives": ale.lives(), "life_lost": life_lost}
        return self._observe(earlier), reward, terminated, truncated, info

    def render(self) -> Any:
        return self._ale.getScreenRGB()

    def state_dict(self) -> State:
        emulator = np.frombuffer(self._ale.cloneState(include_rng=True).serialize(), np.uint8)
        return {"emulator": emulator, "held": self._held, "rng": self.np_random.bit_generator.state}

    def load_state_dict(self, state: State) -> None:
        self._ale.restoreState(type(self._power_on)(state["emulator"].tobytes()))
        self._held = state["held"]
        self.np_random.bit_generator.state = state["rng"]

    def _fire(self) -> tuple[float, np.ndarray | None]:
        """Never sticky: a game that missed it would wait for a serve that the agent has never learned."""
        self._held = _FIRE
        return self._play(_FIRE, self._settings.frame_skip)

    def _play(self, action: int, frames: int) -> tuple[float, np.ndarray | None]:
        """Hold `action`. Returns the reward, and the screen before the last if it is to be pooled."""
        reward = 0.0
        earlier = None
        pools = self._settings.max_pool and self.shows_screen
        for frame, draw in enumerate(self.np_random.random(frames).tolist()):
            if draw >= self._settings.sticky_actions:
                self._held = int(action)
            reward += self._ale.act(self._actions[self._held])
            if self._ale.game_over():
                break
            if pools and frame == frames - 2:
                earlier = self._screen()
        return reward, earlier

    def _screen(self) -> np.ndarray:
        return self._ale.getScreenGrayscale() if self._settings.grayscale else self._ale.getScreenRGB()

    def _observe(self, earlier: np.ndarray | None) -> np.ndarray:
        if not self.shows_screen:
            return self._ale.getRAM()
        screen = self._screen() if earlier is None else np.maximum(self._screen(), earlier)
        size = self._settings.screen_size
        return images.resize(screen, size, size) if size else screen
