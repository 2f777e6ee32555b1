"""What the games share that draw a whole batch of screens at once."""

from abc import abstractmethod
from typing import Any, ClassVar

import gymnasium
import numpy as np

from okulo.core.envs import Envs
from okulo.core.spaces import Observations
from okulo.envs.spaces import describe


class Arcade(Envs):
    """Each env observes one RGB screen, and has a few buttons."""

    side: ClassVar[int]
    buttons: ClassVar[int]

    def __init__(self, num_envs: int, recording: bool) -> None:
        self.num_envs = num_envs
        self.spaces = describe(*self.gymnasium_spaces())
        self._film: list[np.ndarray] | None = [] if recording else None

    @classmethod
    def gymnasium_spaces(cls) -> tuple[gymnasium.spaces.Box, gymnasium.spaces.Discrete[Any]]:
        screen = gymnasium.spaces.Box(0, 255, (cls.side, cls.side, 3), np.uint8)
        return screen, gymnasium.spaces.Discrete(cls.buttons)

    def frames(self) -> list[np.ndarray]:
        frames = list(self._film or ())
        if self._film:
            self._film.clear()
        return frames

    def _observe(self, screens: np.ndarray, first: np.ndarray, is_new: bool = True) -> Observations:
        """`is_new` says whether the first env's screen has changed since the last call."""
        self.observation = {"observation": screens}
        self.first = first
        if self._film is not None and is_new:
            self._film.append(screens[0])
        return self.observation


class ArcadeEnv(gymnasium.Env[np.ndarray, int]):
    """One such game, as `gymnasium.make` gives it."""

    def __init__(self, kind: type[Arcade], render_mode: str | None) -> None:
        self.render_mode = render_mode
        self.observation_space, self.action_space = kind.gymnasium_spaces()

    @abstractmethod
    def batch(
        self, num_envs: int, seed: int, recording: bool = False, max_steps: int | None = None
    ) -> Arcade:
        """Any number of this game. An episode that the game would let go on is cut at `max_steps`."""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._game = self.batch(1, int(self.np_random.integers(2**63)))
        self._screen = self._game.observation["observation"][0]
        return self._screen, {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if action not in self.action_space:
            raise ValueError(f"The actions are 0 to {self._game.buttons - 1}; got {action!r}.")
        step = self._game.step(np.array([action]))
        self._screen = step.next_observation["observation"][0]
        return self._screen, float(step.reward[0]), bool(step.terminated[0]), bool(step.truncated[0]), {}

    def render(self) -> Any:
        return self._screen.copy() if self.render_mode else None
