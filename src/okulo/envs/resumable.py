"""One Gymnasium env, played so that its state can be saved."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium
import numpy as np

from okulo.core.errors import UsageError
from okulo.core.seeding import derive
from okulo.core.settings.run import ENDLESS_STEPS
from okulo.core.spaces import Part
from okulo.core.state import State
from okulo.envs import suites, vectors
from okulo.envs.adapters import RenderedPixels, RepeatAction
from okulo.envs.atari import AtariGame
from okulo.envs.attributes import Attributes, Entries, saves_itself
from okulo.envs.camera import Camera
from okulo.envs.infos import InfoReader
from okulo.envs.labels import propositions_of, symbol_in
from okulo.envs.layers import EnvFactory, EnvWrapper, GymEnv, is_standard, layers_of, time_limit, with_held
from okulo.envs.masks import mask_of, with_mask
from okulo.envs.scorekeeper import Scorekeeper, add_scorekeeper, reward_of, scorekeeper_in
from okulo.envs.spaces import bounds_of, describe
from okulo.envs.statistics import Gatherers, ObservationCheck, Statistics, WrapperStatistics, completed
from okulo.envs.streams import RandomStreams

_NOT_REPEATED = (
    "The env did not repeat its episode from the same seed, data and actions, so new episodes start and the "
    "resume is not exact. It depends on something that cannot be saved, such as a clock or a generator "
    "without a seed. Draw from self.np_random, or give the env state_dict and load_state_dict."
)
_NOT_SAVED = (
    "{} is not plain data or is too large, and was not saved. If it carries anything from one episode to the "
    "next, the resume is not exact. Give the env or wrapper that holds it state_dict and load_state_dict."
)
_CHECK_EVERY = 64


@dataclass(frozen=True)
class EnvConfig:
    """How to make one env, here or in another process."""

    make: EnvFactory
    wrappers: Sequence[EnvWrapper] = ()
    terminal_on_life_loss: bool = False
    recording: bool = False
    max_steps: int | None = None
    """An episode is cut after so many. 0 cuts only those of an env without a limit, and None cuts none."""
    labelled: bool = False
    centres_actions: bool = True
    gatherers: Gatherers = field(default_factory=Gatherers)
    statistics: Statistics = field(default_factory=dict)
    """From training, to be kept frozen."""
    action_repeat: int = 1
    pixel_size: int = 0
    """Unless 0, the env observes what it renders, at this size."""
    masked: bool = False
    info_keys: Sequence[str] = ()
    index: int = 0
    """Which of a vector's envs to make."""


Game = tuple[float, int, Mapping[str, float]]
"""The score, length and further figures of a game that has finished."""
Outcome = tuple[list[np.ndarray], float, bool, bool, int | None, Game | None]
"""Observation, reward, terminated, truncated, symbol and game. A NamedTuple would be slower to make."""


class ResumableEnv:
    """Plays one game after another, each from its own seed. Use it inside `streams.globals_kept`.

    Its state is the game's number and actions, which restoring replays, and the plain data that the env held
    at the game's start and holds now. The replay brings back what is no plain data, such as a simulator.
    An env with `state_dict`, and a bare Atari game, need no replay.
    """

    def __init__(self, env_config: EnvConfig, seed: int) -> None:
        self._env_config = env_config
        self._seed = seed
        self._actions: list[Any] = []
        self.length = 0
        self._rewards = 0.0
        self._infos = InfoReader(env_config.info_keys)
        self._make()
        game = self._scorekeeper.env
        env = self._env
        self.name = game.spec.id if game.spec else type(game.unwrapped).__name__
        self.fps = float(env.metadata.get("render_fps") or 30) / env_config.action_repeat
        observed = suites.observation_space(env)
        self.spaces = describe(observed, env.action_space, env_config.centres_actions)
        shows_screen = game.shows_screen if isinstance(game, AtariGame) else env_config.pixel_size
        if shows_screen and env.observation_space is game.observation_space:
            parts = {name: replace(part, from_screen=True) for name, part in self.spaces.parts.items()}
            self.spaces = replace(self.spaces, parts=parts)
        if env_config.masked:
            self.spaces = with_mask(self.spaces)
        self.bounds = bounds_of(observed, self.spaces)
        if env_config.labelled:
            self.spaces = replace(self.spaces, propositions=propositions_of(env, self.name))
        first, *others = self.spaces.parts.values()
        # An observation that is one array of this shape and dtype needs no converting.
        self._usual_form = None if others or first.path else (first.shape, np.dtype(first.dtype))
        self.camera = Camera(env, self.spaces) if env_config.recording else None
        self.cut_at = _cut_at(env_config.max_steps, time_limit(self.layers))

    def _make(self) -> None:
        env_config = self._env_config
        streams = RandomStreams(self._seed)
        with streams:
            game, self.sub_factories = make_game(env_config)
            self._scorekeeper = Scorekeeper(game)
            self._env: GymEnv = self._scorekeeper
            for wrapper in env_config.wrappers:
                self._env = _expect_env(wrapper(self._env), "A wrapper")
            self._env = completed(self._env, env_config.statistics)
        self.layers = layers_of(self._env)
        self.is_standard = is_standard(self.layers)
        self.all_layers = self.layers if self.is_standard else with_held(self.layers)
        gatherers = env_config.gatherers
        names = [*gatherers.names, *gatherers.undecided, *env_config.statistics.get("layers", ())]
        self.statistics = WrapperStatistics(self.all_layers, names)
        self.observation_check = ObservationCheck(self.all_layers, gatherers.undecided)
        kinds = [type(layer) for layer in reversed(self.layers.values())]
        self._outside_scorekeeper = kinds[: kinds.index(Scorekeeper)] if Scorekeeper in kinds else []
        self._emulator = game if isinstance(game, AtariGame) and self._env is self._scorekeeper else None
        self._replays = not (self._emulator or (saves_itself(game.unwrapped) and not self.is_standard))
        self._streams = None if self.is_standard else streams
        # Without a wrapper the rewards are raw, and a step can skip the scorekeeper.
        self._bare_game = (
            game if self.is_standard and not env_config.wrappers and self._env is self._scorekeeper else None
        )
        self.attributes: Attributes | None = None
        self._opening: Entries | None = None
        streams.add_spaces(self.all_layers.values())

    @property
    def env(self) -> GymEnv:
        return self._env

    def _make_again(self) -> None:
        self.close()
        self._make()
        self.start(0)

    def start(self, number: int) -> None:
        self._reset(number)
        self._begin(number)
        if self._streams and not self.attributes:  # only now, since a first reset may connect or load
            self.attributes = Attributes(self.layers, {"unseeded generator": self._streams.unseeded})

    def give_up(self) -> None:
        self.start(self._number + 1)

    def step(self, action: Any) -> Outcome:
        if self._replays:
            self._actions.append(action)
        # The env gets its own array, because some clip the action in place.
        given = self.spaces.actions.nested(action)
        if self._bare_game is not None:
            seen, reward, terminated, truncated, info = self._bare_game.step(given)
        elif self._streams:
            with self._streams, self._checking(self.length % _CHECK_EVERY == 0):
                seen, reward, terminated, truncated, info = self._env.step(given)
        else:
            seen, reward, terminated, truncated, info = self._env.step(given)
        reward = reward if type(reward) is float else reward_of(reward)
        self.length += 1
        self._rewards += reward
        is_cut = self.length == self.cut_at
        self._see(seen, info, terminated or truncated or is_cut)
        if info:
            self._infos.read(info)
        observation = self.observation
        game = None
        symbol = symbol_in(info, self.spaces.propositions) if self._env_config.labelled else None
        if terminated or truncated or is_cut:
            scorekeeper = self._scorekeeper
            score = scorekeeper.score if self._bare_game is None else self._rewards
            resets = scorekeeper.resets
            opening = self._opening
            self._reset(self._number + 1)
            # A wrapper may end an episode at a lost life, and let the game go on.
            if is_cut or self._scorekeeper is not scorekeeper or scorekeeper.resets > resets:
                game = score, self.length, self._infos.take()
                self._begin(self._number + 1)
            else:
                self._opening = opening
        elif self._outside_scorekeeper and scorekeeper_in(self._env) is not self._scorekeeper:
            raise ValueError("a wrapper replaced its env within an episode; do that in reset")
        elif self._env_config.terminal_on_life_loss:
            terminated = info.get("life_lost", False)
        return observation, reward, bool(terminated), bool(truncated or is_cut), symbol, game

    def record(self, actions: list[Any], rewards: float, observation: list[np.ndarray]) -> None:
        """Steps that a copy of its game has taken. It can then be saved or start anew, but not step."""
        self._actions += actions
        self.length += len(actions)
        self._rewards += rewards
        self.observation = observation

    def state_dict(self) -> State:
        state = {"number": self._number, "observation": self.observation, "rewards": self._rewards}
        state |= {"length": self.length, "figures": self._infos.figures}
        if self._emulator:
            return state | {"emulator": self._emulator.state_dict()}
        state["actions"] = np.array(self._actions, self.spaces.actions.dtype)
        if self.attributes and self._streams:
            now = self.attributes.snapshot()
            opening = self._opening
            lacks_changes = opening is not None and self.attributes.lacks_changes(opening, now.entries)
            state["data"] = {
                "opening": None if opening is None else self.attributes.changes(opening),
                "now": self.attributes.changes(now.entries),
                "streams": self._streams.state_dict(),
                "suffices": not self._replays or (now.is_whole and lacks_changes),
                "iterators": now.iterators if self._number else [],
                "opaque": now.opaque if self._number else [],
                "left_out": now.left_out,
                "changing": list(self.observation_check.changing),
            }
        return state

    def load_state_dict(self, state: State) -> tuple[bool, str]:
        """Return to `state`, or start a new game. Gives whether it has returned, and any warning."""
        if self._emulator:
            self.start(state["number"])
            self._emulator.load_state_dict(state["emulator"])
            self._place_at(state)
            self._scorekeeper.score = state["rewards"]
            return True, ""
        data = state.get("data") if self.attributes else None
        try:
            has_returned = self._return_to(state, data)
        except Exception:  # its data may count things in a simulator that is gone
            if not data or not self._replays:
                raise
            self._make_again()
            has_returned = False
        if not has_returned:
            self.start(state["number"] + 1)
            return False, _NOT_REPEATED
        if data and self.attributes:
            return True, _unsaved(data, self.attributes.snapshot().left_out)
        return True, ""

    def close(self) -> None:
        self._env.close()

    def _return_to(self, state: State, data: State | None) -> bool:
        has_returned = (self._replays or not data) and self._replay(state, data and data["opening"])
        if data:
            assert self.attributes
            assert self._streams
            is_loaded = self.attributes.load(data["now"])
            has_returned = has_returned or (data["suffices"] and is_loaded)
            self._streams.load_state_dict(data["streams"])
            self._scorekeeper = scorekeeper_in(self._env) or self._scorekeeper
            self.observation_check.changing = list(data.get("changing", ()))
            self._place_at(state)
        self._infos.figures = dict(state.get("figures", {}))
        return has_returned

    def _replay(self, state: State, opening: State | None) -> bool:
        if opening:
            assert self.attributes
            self.attributes.load(opening)
        if state["number"] or self.is_standard:
            self.start(state["number"])
        elif self._number or self.length:  # what it held before its first game is not recorded
            self._make_again()
        kept = self._opening
        ended = any(self.step(action)[-1] for action in state["actions"])
        self._opening = kept
        same = all(map(np.array_equal, self.observation, state["observation"]))
        return same and not ended and self._rewards == state["rewards"]

    def _place_at(self, state: State) -> None:
        self.observation = [array.copy() for array in state["observation"]]
        self._number = state["number"]
        self.length = state["length"]
        self._rewards = state["rewards"]
        self._infos.figures = dict(state.get("figures", {}))
        self._actions = list(state.get("actions", ()))

    def _reset(self, number: int) -> None:
        seed = derive(self._seed, number) >> 32  # some envs need it to fit 32 bits
        if self._env_config.statistics:
            self.statistics.freeze(self._env_config.statistics)
        if self.attributes and self._replays:
            self._opening = self.attributes.quick_snapshot()
        with self._streams or contextlib.nullcontext(), self._checking(True):
            if self._streams:
                self._streams.reseed(seed)
            result = self._env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise TypeError("reset must return (observation, info)")
        if self._outside_scorekeeper:  # a wrapper may have replaced its env
            found = scorekeeper_in(self._env)
            self._scorekeeper = found or add_scorekeeper(self._env, self._outside_scorekeeper)
        elif not self._scorekeeper.resets:
            raise UsageError("A wrapper must play the env that it is given, or no score can be kept.")
        self._see(*result, is_last=False)

    def _checking(self, is_due: bool) -> contextlib.AbstractContextManager[None]:
        is_needed = is_due and self._env_config.gatherers.undecided
        return self.observation_check.during_call() if is_needed else contextlib.nullcontext()

    def _begin(self, number: int) -> None:
        self._number = number
        self.length = 0
        self._rewards = 0.0
        self._actions = []
        self._infos.figures = {}

    def _see(self, observation: Any, info: Mapping[str, Any], is_last: bool) -> None:
        if type(observation) is np.ndarray and (observation.shape, observation.dtype) == self._usual_form:
            self.observation = [observation.copy()]  # envs reuse their arrays
        else:
            self.observation = [
                mask_of(self._env, observation, info, self.spaces.actions, is_last)
                if part.kind == "mask"
                else _checked(part.pick(observation), part, name)
                for name, part in self.spaces.parts.items()
            ]
        if self.camera:
            self.camera.shoot(self.observation)


def _checked(array: np.ndarray, part: Part, name: str) -> np.ndarray:
    if array.shape != part.shape:
        raise ValueError(f"{name} has shape {array.shape}, where its space says {part.shape}")
    return part.cast(array, name)


def make_game(env_config: EnvConfig) -> tuple[GymEnv, Sequence[EnvFactory]]:
    """The env beneath the user's wrappers; and if it is one of a vector, the factories of all."""
    made: Any = env_config.make()
    sub_factories = vectors.sub_factories(made)
    if isinstance(made, gymnasium.vector.VectorEnv):
        made = vectors.single(made, env_config.index)
    game = _expect_env(made, "The env factory")
    if env_config.action_repeat > 1:
        game = RepeatAction(game, env_config.action_repeat)
    if env_config.pixel_size:
        game = RenderedPixels(game, env_config.pixel_size)
    return game, sub_factories


def _cut_at(max_steps: int | None, own_limit: int | None) -> int | None:
    """An env's own limit comes first. A cut far beyond it remains, in case the number meant another thing."""
    if max_steps == 0:
        return ENDLESS_STEPS + (own_limit or 0)
    return None if max_steps == own_limit else max_steps


def _unsaved(data: State, left_out: list[str]) -> str:
    """A warning, or none. `left_out` is not plain in the restored env either: the replay has rebuilt it."""
    if data["iterators"]:
        return (
            f"The place of the iterator {data['iterators'][0]} cannot be saved, so the resume is not "
            "exact. Keep a list and an index instead, or give the env state_dict and load_state_dict."
        )
    names = [*data.get("opaque", ()), *(x for x in data.get("left_out", ()) if x not in left_out)]
    return _NOT_SAVED.format(names[0]) if names else ""


def _expect_env(env: Any, maker: str) -> GymEnv:
    if not isinstance(env, gymnasium.Env):
        raise UsageError(f"{maker} must return one gymnasium.Env; it returned {type(env).__name__}.")
    return env
