"""From an env's id or factory and its settings to Envs."""

import contextlib
import functools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, cast

import gymnasium
from gymnasium.envs.registration import EnvSpec

from okulo.envs.arcade import ArcadeEnv
from okulo.envs.atari import AtariGame, is_atari
from okulo.envs.bars import Bars
from okulo.envs.builtin import CATCH, DOORS, PROCGEN, PROCGEN_GAMES, WORLD
from okulo.envs.footage import Footage, FootageEnvs
from okulo.envs.gym import EnvFailure, GymEnvs, explain
from okulo.envs.player import EnvFactory, EnvWrapper, GymEnv, Player, Recipe
from okulo.envs.processes import ProcessEnvs
from okulo.envs.worlds.play import WorldEnvs, make_world
from okulo.envs.wrappers import Checked, ClipRewards, FrameStack
from okulo.errors import OkuloError, UsageError
from okulo.interfaces.envs import Envs
from okulo.interfaces.spaces import Spaces
from okulo.settings.run import AtariSettings, EnvSettings, LevelSettings, ProcgenSettings

Game = EnvSpec | EnvFactory | Footage
_Use = Literal["training", "evaluation", "filming"]
_GYMNASIUMS_OWN = {"max_episode_steps", "render_mode", "disable_env_checker"}


@dataclass(frozen=True)
class EnvSource:
    """Makes any number of one kind of env."""

    name: str
    game: Game
    settings: EnvSettings
    atari: AtariSettings | None = None
    wrappers: Sequence[EnvWrapper] = ()
    eval_max_steps: int | None = None
    labelled: bool = False
    """Whether the envs are to name their propositions, and report the one that holds."""
    side: int = 84
    """Footage is shrunk to this longer side as it is read."""
    levels: LevelSettings | None = None

    def probe(self) -> tuple[Spaces, str]:
        """Make one env to see that it can be made. Returns its spaces, before any frame stack, and name."""
        if isinstance(self.game, Footage):
            settings = self.settings
            if self.wrappers or settings.env_kwargs or settings.env_processes or settings.num_envs > 1:
                raise UsageError("Footage takes no wrappers, --env-kwargs, --env-processes or --num-envs.")
            return self._make("training", self.name, 1, seed=0, stride=1).spaces, self.name
        if self._is_batched and self.settings.env_processes:
            raise UsageError(f"{self.name} steps a whole batch at once; leave out --env-processes.")
        try:
            with contextlib.closing(Player(self._recipe("training"), seed=0)) as player:
                if self.settings.bars != "none" and not player.spaces.has_images:
                    raise UsageError(f"--bars needs images, and {self.name} observes none.")
                return player.spaces, player.name
        except OkuloError:
            raise
        except Exception as error:
            raise UsageError(f"Cannot make {self.name}: {explain(error)}.") from error

    def spaces(self) -> Spaces:
        return self.probe()[0].stacked(self.settings.frame_stack)

    def for_training(self, seed: int, rank: int = 0, workers: int = 1) -> Envs:
        name = self.name if workers == 1 else f"{self.name} in worker {rank}"
        count = self.settings.num_envs
        envs = self._make("training", name, count, seed, stride=count * workers)
        return ClipRewards(envs) if self.settings.clip_rewards else envs

    def for_evaluation(self, num_envs: int, seed: int) -> Envs:
        return self._make("evaluation", f"{self.name} in evaluation", num_envs, seed, stride=num_envs)

    def for_planning(self, seed: int) -> Envs:
        """One env of evaluation, with the rewards of training."""
        envs = self.for_evaluation(1, seed)
        return ClipRewards(envs) if self.settings.clip_rewards else envs

    def with_noops(self, most: int) -> Self:
        return replace(self, atari=self.atari and self.atari.model_copy(update={"noop_max": most}))

    def on_all_levels(self) -> Self:
        """So many that none of a run's training levels is likely to come up."""
        return replace(self, levels=self.levels and self.levels.model_copy(update={"num_levels": 0}))

    @property
    def score_range(self) -> tuple[float, float] | None:
        """The scores that count as 0 and 1, where the field has agreed on them."""
        is_easy = isinstance(self.levels, ProcgenSettings) and self.levels.difficulty == "easy"
        return PROCGEN_GAMES[self._kwargs["game"]] if is_easy else None

    def for_filming(self, seed: int) -> Envs:
        return self._make("filming", f"{self.name} on film", 1, seed, stride=1)

    @property
    def _is_batched(self) -> bool:
        """A built-in game has its own batch, unless Gymnasium's wrappers or arguments have to apply."""
        if (
            self.wrappers
            or not isinstance(self.game, EnvSpec)
            or _GYMNASIUMS_OWN & {*self.settings.env_kwargs}
        ):
            return False
        return self.game.entry_point in (WORLD, CATCH, DOORS, PROCGEN)

    @property
    def _kwargs(self) -> dict[str, Any]:
        registered = self.game.kwargs if isinstance(self.game, EnvSpec) and self.atari is None else {}
        return registered | self.settings.env_kwargs | dict(self.levels or {})

    def _batch(self, use: _Use, num_envs: int, seed: int) -> Envs:
        assert isinstance(self.game, EnvSpec)
        if self.game.entry_point != WORLD:
            game = cast(ArcadeEnv, _make_registered(self.game, self._kwargs, filming=False).unwrapped)
            return game.batch(
                num_envs, seed, use == "filming", None if use == "training" else self.eval_max_steps
            )
        world = make_world(**self._kwargs)
        if use != "training" and self.eval_max_steps:
            world = world.model_copy(update={"max_steps": min(world.max_steps, self.eval_max_steps)})
        return WorldEnvs(world, num_envs, seed, use == "filming", self.labelled)

    def _make(self, use: _Use, name: str, num_envs: int, seed: int, stride: int) -> Envs:
        envs: Envs
        processes = 0 if use == "filming" else min(self.settings.env_processes, num_envs)
        try:
            if isinstance(self.game, Footage):
                envs = FootageEnvs(self.game.read(self.side), num_envs, held_out=use != "training")
            elif self._is_batched:
                envs = self._batch(use, num_envs, seed)
            elif processes:
                envs = ProcessEnvs(self._recipe(use), seed, num_envs, processes, self.settings.hang_seconds)
            else:
                envs = GymEnvs(self._recipe(use), seed, range(num_envs))
            envs = Checked(envs, name, stride)
        except EnvFailure as failure:
            raise failure.named(name, 0) from failure.__cause__
        if self.settings.bars != "none":
            envs = Bars(envs, self.settings.bars, seed, use == "filming")
        return FrameStack(envs, self.settings.frame_stack) if self.settings.frame_stack > 1 else envs

    def _recipe(self, use: _Use) -> Recipe:
        make: EnvFactory
        assert not isinstance(self.game, Footage)
        kwargs = self._kwargs
        if not isinstance(self.game, EnvSpec):
            make = functools.partial(self.game, **kwargs)
        elif self.atari and is_atari(self.game):
            make = functools.partial(AtariGame, self.game, kwargs, self.atari)
        else:
            make = functools.partial(_make_registered, self.game, kwargs, use == "filming")
        recipe = Recipe(make, self.wrappers, labelled=self.labelled)
        if use == "training":
            return replace(
                recipe, terminal_on_life_loss=bool(self.atari and self.atari.terminal_on_life_loss)
            )
        return replace(recipe, filming=use == "filming", max_steps=self.eval_max_steps)


def _make_registered(spec: EnvSpec, kwargs: dict[str, object], filming: bool) -> GymEnv:
    if filming:
        with warnings.catch_warnings(), contextlib.suppress(TypeError, gymnasium.error.Error):
            warnings.simplefilter("ignore")  # an env that cannot render may still have images to show
            return _make_registered(spec, kwargs | {"render_mode": "rgb_array"}, filming=False)
    # Gymnasium's checker only warns; `Checked` stops, and names the env and the step.
    return gymnasium.make(spec, **{"disable_env_checker": True, **kwargs})  # type: ignore[arg-type]
