"""From an env's id or factory and its settings to Envs."""

import contextlib
import functools
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self, cast

import gymnasium
from gymnasium.envs.registration import EnvSpec

from okulo.core.envs import Envs
from okulo.core.errors import OkuloError, UsageError
from okulo.core.settings.run import AtariSettings, EnvSettings, LevelSettings, ProcgenSettings
from okulo.core.spaces import Spaces
from okulo.core.usercode import explain, with_traceback
from okulo.envs import cartpoles, labels
from okulo.envs.arcade import ArcadeEnv
from okulo.envs.atari import AtariGame, is_atari
from okulo.envs.bars import Bars
from okulo.envs.builtin import CATCH, DOORS, PROCGEN, PROCGEN_GAMES, WORLD
from okulo.envs.footage import Footage, FootageEnvs
from okulo.envs.gym import EnvFailure, GymEnvs
from okulo.envs.layers import EnvFactory, EnvWrapper, GymEnv, Layers, layers_of
from okulo.envs.probing import Findings, probe
from okulo.envs.processes import ProcessEnvs
from okulo.envs.resumable import EnvConfig, ResumableEnv, make_game
from okulo.envs.statistics import Gatherers, Statistics
from okulo.envs.streams import RandomStreams, globals_kept
from okulo.envs.worlds.play import WorldEnvs, make_world
from okulo.envs.wrappers import Checked, ClipRewards, FrameStack

Game = EnvSpec | EnvFactory | Footage
_Use = Literal["training", "evaluation", "video"]
_BATCHED = (WORLD, CATCH, DOORS, PROCGEN)
_GYMNASIUMS_OWN = {"max_episode_steps", "render_mode", "disable_env_checker"}


class Inspection(NamedTuple):
    spaces: Spaces
    """Before any frame stack."""
    name: str
    num_envs: int = 0
    """If the env is a vector of ordinary envs."""


@dataclass(frozen=True)
class EnvSource:
    """Makes any number of one kind of env."""

    name: str
    game: Game
    settings: EnvSettings
    atari: AtariSettings | None = None
    wrappers: Sequence[EnvWrapper] = ()
    eval_max_steps: int = 0
    """0 cuts only the episodes of an env without a limit of its own."""
    labelled: bool = False
    """Whether the envs are to name their propositions, and report those that hold."""
    side: int = 84
    """Footage is shrunk to this longer side as it is read."""
    levels: LevelSettings | None = None
    centres_actions: bool = True
    gatherers: Gatherers = field(default_factory=Gatherers)
    statistics: Statistics = field(default_factory=dict)
    """Those of training's wrappers, which all other envs get."""

    def inspect(self) -> Inspection:
        """Make an env to see that it can be made."""
        if isinstance(self.game, Footage):
            settings = self.settings
            if (
                self._needs_gymnasium
                or settings.env_kwargs
                or settings.env_processes
                or settings.num_envs > 1
            ):
                raise UsageError(
                    "Footage is no env: it takes no wrappers, --env-kwargs, --num-envs or the like."
                )
            return Inspection(self._make("training", self.name, 1, seed=0, stride=1).spaces, self.name)
        if self.atari and (self.settings.from_pixels or self.settings.action_repeat > 1):
            raise UsageError(
                "On Atari, --screen-size and --frame-skip replace --from-pixels and --action-repeat."
            )
        if self._is_batched and self.settings.env_processes:
            raise UsageError(f"{self.name} steps a whole batch at once; leave out --env-processes.")
        env = self._closed_env()
        if self.settings.bars != "none" and not env.spaces.has_images:
            raise UsageError(f"--bars needs images, and {self.name} observes none.")
        if self.wrappers or not isinstance(self.game, EnvSpec) or not env.is_standard:
            _check_apart(env.layers, self._closed_env().layers)
        return Inspection(env.spaces, env.name, len(env.sub_factories))

    def spaces(self) -> Spaces:
        return self.inspect()[0].stacked(self.settings.frame_stack)

    def layers(self) -> Layers:
        """Those of an env that is closed already."""
        return self._closed_env().layers

    def unwrapped_layers(self) -> Layers:
        """Likewise, without the user's wrappers. They may be what makes the env fit for an agent."""
        with self._making(), RandomStreams(0):
            game, _ = make_game(self._env_config("evaluation"))
            game.close()
        return layers_of(game)

    def probe(self) -> Findings:
        if isinstance(self.game, Footage) or (self.is_built_in and not self.wrappers):
            return Findings()
        return probe(
            self._env_config("training"), self.settings.env_processes > 0, self.settings.hang_seconds
        )

    def reports_sets(self) -> bool:
        """Whether several of its propositions can hold at once. Training will name any fault of the env."""
        with self._making(), contextlib.closing(ResumableEnv(self._env_config("evaluation"), seed=0)) as env:
            with RandomStreams(0), contextlib.suppress(Exception):
                return labels.reports_sets(env.env)
            return False

    def _closed_env(self) -> ResumableEnv:
        with self._making(), contextlib.closing(ResumableEnv(self._env_config("evaluation"), seed=0)) as env:
            return env

    @contextlib.contextmanager
    def _making(self) -> Iterator[None]:
        try:
            with globals_kept():
                yield
        except OkuloError:
            raise
        except Exception as error:
            raise with_traceback(UsageError(f"Cannot make {self.name}: {explain(error)}."), error) from error

    def for_training(self, seed: int, rank: int = 0, workers: int = 1) -> Envs:
        name = self.name if workers == 1 else f"{self.name} in worker {rank}"
        count = self.settings.num_envs
        envs = self._make("training", name, count, seed, stride=count * workers, warns=rank == 0)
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

    def held_out(self) -> dict[str, Self]:
        """Forms of the env that training never meets, by name."""
        return {"unseen": self.on_all_levels()} if self.levels and self.levels.num_levels else {}

    @property
    def score_range(self) -> tuple[float, float] | None:
        """The scores that count as 0 and 1, where the field has agreed on them."""
        is_easy = isinstance(self.levels, ProcgenSettings) and self.levels.difficulty == "easy"
        return PROCGEN_GAMES[(cast(EnvSpec, self.game).kwargs | self._kwargs)["game"]] if is_easy else None

    def for_video(self, seed: int) -> Envs:
        return self._make("video", f"{self.name} in a video", 1, seed, stride=1)

    @property
    def is_built_in(self) -> bool:
        """Whether the game is okulo's own or Atari, so that its id and the settings tell all about it."""
        return isinstance(self.game, EnvSpec) and (is_atari(self.game) or self.game.entry_point in _BATCHED)

    @property
    def _needs_gymnasium(self) -> bool:
        own = self.settings
        return bool(
            self.wrappers or own.from_pixels or own.action_mask or own.log_info or own.action_repeat > 1
        )

    @property
    def _is_batched(self) -> bool:
        """A built-in game has its own batch, unless Gymnasium's wrappers or arguments have to apply."""
        if (
            self._needs_gymnasium
            or not isinstance(self.game, EnvSpec)
            or _GYMNASIUMS_OWN & {*self.settings.env_kwargs}
        ):
            return False
        return self.game.entry_point in _BATCHED

    def _limit_of_cartpoles(self, num_envs: int) -> int | None:
        """Their time limit, if the envs are plain CartPoles that gain from a batch."""
        if self._needs_gymnasium or self._kwargs or self.labelled or not isinstance(self.game, EnvSpec):
            return None
        return self.game.max_episode_steps if cartpoles.can_batch(self.game, num_envs) else None

    @property
    def _kwargs(self) -> dict[str, Any]:
        """Those over the ones that the env was registered with."""
        return self.settings.env_kwargs | dict(self.levels or {})

    def _batch(self, use: _Use, num_envs: int, seed: int) -> Envs:
        assert isinstance(self.game, EnvSpec)
        envs: Envs
        cut_at = None if use == "training" else self.eval_max_steps or None
        if self.game.entry_point != WORLD:
            game = cast(ArcadeEnv, _make_registered(self.game, self._kwargs, recording=False).unwrapped)
            envs = game.batch(num_envs, seed, use == "video", cut_at)
        else:
            world = make_world(**self.game.kwargs | self._kwargs)
            cut_at = cut_at if cut_at and cut_at < world.max_steps else None
            world = world.model_copy(update={"max_steps": cut_at or world.max_steps})
            envs = WorldEnvs(world, num_envs, seed, use == "video", self.labelled)
        envs.cut_at = cut_at
        return envs

    def _make(self, use: _Use, name: str, num_envs: int, seed: int, stride: int, warns: bool = False) -> Envs:
        envs: Envs
        processes = 0 if use == "video" else min(self.settings.env_processes, num_envs)
        try:
            if isinstance(self.game, Footage):
                envs = FootageEnvs(self.game.read(self.side), num_envs, held_out=use != "training")
            elif self._is_batched:
                envs = self._batch(use, num_envs, seed)
            elif processes:
                envs = ProcessEnvs(
                    self._env_config(use), seed, num_envs, processes, self.settings.hang_seconds
                )
            elif use == "training" and (limit := self._limit_of_cartpoles(num_envs)):
                envs = cartpoles.CartPoles(self._env_config(use), seed, num_envs, limit)
            else:
                envs = GymEnvs(self._env_config(use), seed, range(num_envs))
            envs = Checked(envs, name, stride, warns)
        except EnvFailure as failure:
            raise failure.named(name, 0) from failure.__cause__
        if self.settings.bars != "none":
            envs = Bars(envs, self.settings.bars, seed, use == "video")
        return FrameStack(envs, self.settings.frame_stack) if self.settings.frame_stack > 1 else envs

    def _env_config(self, use: _Use) -> EnvConfig:
        make: EnvFactory
        assert not isinstance(self.game, Footage)
        kwargs = self._kwargs
        own = self.settings
        if not isinstance(self.game, EnvSpec):
            make = functools.partial(self.game, **kwargs)
        elif self.atari and is_atari(self.game):
            make = functools.partial(AtariGame, self.game, kwargs, self.atari)
        elif self.game.entry_point is None:
            make = functools.partial(gymnasium.make_vec, self.game, 1, **kwargs)  # type: ignore[assignment]
        else:
            make = functools.partial(_make_registered, self.game, kwargs, use == "video" or own.from_pixels)
        env_config = EnvConfig(
            make,
            self.wrappers,
            labelled=self.labelled,
            centres_actions=self.centres_actions,
            action_repeat=own.action_repeat,
            pixel_size=own.pixel_size * own.from_pixels,
            masked=own.action_mask,
            info_keys=own.log_info,
        )
        if use == "training":
            ends_at_lives = bool(self.atari and self.atari.terminal_on_life_loss)
            return replace(env_config, terminal_on_life_loss=ends_at_lives, gatherers=self.gatherers)
        return replace(
            env_config, recording=use == "video", max_steps=self.eval_max_steps, statistics=self.statistics
        )


def _check_apart(one: Layers, other: Layers) -> None:
    """Refuse two envs that have a layer in common, or an env that a layer holds."""

    def envs_in(layers: Layers) -> dict[int, GymEnv]:
        held = [x for layer in layers.values() for x in (layer, *vars(layer).values())]
        return {id(x): x for x in held if isinstance(x, gymnasium.Env)}

    ours = envs_in(one)
    for shared in (env for key, env in envs_in(other).items() if key in ours):
        raise UsageError(
            f"The factory or a wrapper gives the same {type(shared).__name__} each time, but every env of "
            "training and evaluation needs its own. Make it inside the function: "
            "`lambda: gymnasium.make(ID)` or `lambda: MyEnv()`, not `lambda: env`."
        )


def _make_registered(spec: EnvSpec, kwargs: dict[str, object], recording: bool) -> GymEnv:
    if recording:
        with warnings.catch_warnings(), contextlib.suppress(TypeError, gymnasium.error.Error):
            warnings.simplefilter("ignore")  # an env that cannot render may still have images to show
            return _make_registered(spec, kwargs | {"render_mode": "rgb_array"}, recording=False)
    # Gymnasium's checker only warns; `Checked` stops, and names the env and the step.
    options: dict[str, Any] = {"disable_env_checker": True}
    options |= {name: x for name, x in kwargs.items() if name in _GYMNASIUMS_OWN}
    # The env's own go into the spec, since one of them may be called `id`, like the first of `make`.
    own = {name: x for name, x in kwargs.items() if name not in _GYMNASIUMS_OWN}
    # okulo always resets first, so the wrapper that enforces this would only cost time.
    return gymnasium.make(replace(spec, kwargs=spec.kwargs | own, order_enforce=False), **options)
