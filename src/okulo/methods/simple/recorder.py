"""Real envs as an agent of the world model sees them."""

import numpy as np

from okulo.core.envs import Envs, Step
from okulo.core.state import State
from okulo.core.workers import Workers
from okulo.envs.wrappers import Wrapper
from okulo.methods.simple.actions import NO_ACTION, is_none, none, stored
from okulo.methods.simple.experience import Rows, pushed
from okulo.methods.simple.tokenizer import FrameTokenizer


class Recorder(Wrapper):
    """Tokenizes each frame once, and keeps every step until `take`. Given workers, the tokenizer learns."""

    def __init__(self, inner: Envs, tokenizer: FrameTokenizer, learning: Workers | None = None) -> None:
        super().__init__(inner)
        self._tokenizer = tokenizer
        self._learning = learning
        self.spaces = tokenizer.spaces
        self._stacks = np.zeros((self.num_envs, tokenizer.stack, *tokenizer.shape), np.uint8)
        self._history = none(self.spaces.actions, self.num_envs, tokenizer.stack)
        self._rows: list[Rows] = []
        self._owners: list[np.ndarray] = []
        self._open(inner.first, tokenizer.look(inner.observation, learning))

    def step(self, actions: np.ndarray) -> Step:
        everyone = np.arange(self.num_envs)
        if len(beginning := everyone[self.first] if self._rows else everyone):
            self._rows.append(Rows.of_stacks(self._stacks[beginning], self._history[beginning]))
            self._owners.append(beginning.repeat(self._tokenizer.stack))
        step = self.inner.step(actions)
        first = self.inner.first
        now = self.inner.observation
        # In one look, because workers learn colours together and so must look equally often.
        both = {name: np.concatenate([x, now[name][first]]) for name, x in step.next_observation.items()}
        cells, openings = np.split(self._tokenizer.look(both, self._learning), [self.num_envs])
        taken = stored(self.spaces.actions, actions)
        raw = step.reward if step.raw_reward is None else step.raw_reward
        self._rows.append(Rows(cells, taken, step.reward, raw, step.terminated, np.ones(len(cells), bool)))
        self._owners.append(everyone)
        self._stacks = pushed(self._stacks, cells)
        self._history = pushed(self._history, taken)
        seen = self.observation = self._tokenizer.shown(self._stacks)
        self.first = first
        if first.any():
            self._open(first, openings)
        return step._replace(next_observation=seen)

    def take(self) -> Rows:
        """The steps since the last call, one env's after another's."""
        rows = Rows.joined(self._rows).take(np.concatenate(self._owners).argsort(kind="stable"))
        self._rows = []
        self._owners = []
        return rows

    def state_dict(self) -> State:
        kept = [*Rows.joined(self._rows), np.concatenate(self._owners)] if self._rows else None
        return {
            "inner": self.inner.state_dict(),
            "stacks": self._stacks,
            "history": self._history,
            "kept": kept,
        }

    def load_state_dict(self, state: State) -> None:
        """The tokenizer must have been restored before."""
        self.inner.load_state_dict(state["inner"])
        self._stacks = state["stacks"].copy()
        self._history = state["history"].copy()
        kept = [column.copy() for column in state["kept"] or ()]
        self._rows = [Rows(*kept[:-1])] if kept else []
        self._owners = kept[-1:]
        lost = self.inner.first & ~is_none(self._history[:, -1])  # episodes that could not go on
        self._open(lost, self._tokenizer.look(self.inner.observation)[lost])

    def _open(self, which: np.ndarray, cells: np.ndarray) -> None:
        self._stacks = self._stacks.copy()
        self._history = self._history.copy()
        self._stacks[which] = cells[:, None]
        self._history[which] = NO_ACTION
        self.observation = self._tokenizer.shown(self._stacks)
        self.first = self.inner.first
