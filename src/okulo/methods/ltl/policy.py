"""Policies that take an instruction."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from okulo.core import observing
from okulo.core.errors import UsageError
from okulo.core.policy import Assessment, Inputs, Policy
from okulo.core.spaces import Observations, Spaces
from okulo.core.trainer import CustomEncoder
from okulo.methods.ltl import loops
from okulo.methods.ltl.checking import Verdict, verdict_of
from okulo.methods.ltl.cycles import Cycle
from okulo.methods.ltl.formula import NOTHING, TRUE, show
from okulo.methods.ltl.grounding.grounder import Grounder
from okulo.methods.ltl.holding import holding
from okulo.methods.ltl.met import MetFormulas
from okulo.methods.ltl.networks.actor_critic import TaskActorCritic
from okulo.methods.ltl.progression import UNSEEN
from okulo.methods.ltl.requests import check_playable
from okulo.methods.ltl.settings import LTLSettings
from okulo.methods.ltl.spelling import Alphabet, spelled
from okulo.methods.ltl.syntax import index_of, unknown
from okulo.methods.ltl.task import Task, TaskState, read_task, remaining_of
from okulo.methods.ltl.task_observation import CYCLE, task_observation
from okulo.methods.ltl.traces import TraceStep, words_of

_UNTOLD: Any = object()


class InstructedPolicy(Policy):
    """Call `instruct` with a formula, and then `act` with each observation. `reset` starts the task again.

    It keeps track of the task by its own grounder, if it has learned one. Without one, `act` must be told
    the `proposition` that holds, a set of them, or None.
    """

    def __init__(
        self, spaces: Spaces, grounder: Grounder | None, progression: str | None, overlap: bool
    ) -> None:
        """`progression` is None for a policy that takes no task."""
        self._task: Task | None = None
        super().__init__(spaces)
        self.alphabet = Alphabet(spaces.propositions, overlap)
        self.grounder = grounder
        self.progression = progression
        self.confirms = False
        """Whether a step counts only if the grounder has read the same on the step before."""
        self.reader = grounder.read if grounder and progression in ("full", "partial") else None

    def instruct(self, formula: str) -> None:
        """Start on a task, such as `F(gem & F door)`."""
        self._task = read_task(formula, self.alphabet)
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        super().reset(seed)
        self._remaining: TaskState = self._task.start if self._task else TRUE
        self._open = self._remaining
        self._previous = UNSEEN

    @property
    def remaining(self) -> str:
        """What it believes is left to do, given the observations that it has acted on."""
        return show(remaining_of(self._remaining), self.spaces.propositions)

    @property
    def cycles(self) -> int:
        """How many it believes that it has completed, of a task without an end."""
        return self._open.completed if isinstance(self._open, Cycle) else 0

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self._remaining) if self._task else "pending"

    def read(self, observation: Any) -> str | frozenset[str] | None:
        """The proposition that the grounder sees in one observation, or None. With overlap, a set of them."""
        if self.grounder is None:
            raise UsageError("This run has no grounder: it was trained on the env's own labels.")
        frames, _ = observing.read(self.spaces, observation, None, self.wrapper_normalizer)
        batch = observing.stacked(self.spaces, frames, self._stacks, np.array([not self._stacks]))
        symbol = self.grounder.read(batch)[0]
        held = frozenset(name for index, name in enumerate(self.alphabet.names) if symbol >> index & 1)
        return held if self.alphabet.overlap else next(iter(held), None)

    def _complete(self, batch: Observations, proposition: TraceStep = _UNTOLD) -> Observations:
        if self.progression is None:
            return batch
        if len(next(iter(batch.values()))) > 1:
            raise UsageError("A policy follows one task in one episode, so it takes no batch.")
        if self._task is None:
            raise UsageError('Give the policy a task first: policy.instruct("F(a & F b)").')
        if self._rnn_state is not None:  # a task starts after the first action
            symbol = self._symbol(batch, proposition)
            waits = self.confirms and proposition is _UNTOLD and not self._task.counts_steps
            if symbol == self._previous or not waits:
                self._remaining = self._task.advance(self._remaining, symbol)
            self._previous = symbol
            self._open = self._open if self._remaining.is_constant else self._remaining
        return batch | task_observation(self.progression, [self._task], [self._open], self.alphabet)

    def _symbol(self, batch: Observations, told: TraceStep) -> int:
        if told is _UNTOLD and self.grounder:
            return int(self.grounder.read(batch)[0])
        if told is _UNTOLD and self.progression != "none":
            raise UsageError('This policy has no grounder. Pass proposition=info["proposition"] to act.')
        symbol = NOTHING
        names = self.alphabet.names
        is_name = isinstance(told, str) and told in names
        for word in () if told is _UNTOLD else map(str, [told] if is_name else words_of(told)):
            if (index := index_of(word, names)) is None:
                raise UsageError(f"Unknown proposition {word!r}. {unknown(word, names)}")
            symbol |= 1 << index
        if symbol.bit_count() > 1 and not self.alphabet.overlap:
            raise UsageError(f"This policy takes one proposition at a time; got {spelled(symbol, names)}.")
        return symbol


class LTLPolicy(InstructedPolicy):
    def __init__(self, settings: LTLSettings, spaces: Spaces, encoder: CustomEncoder | None) -> None:
        network = TaskActorCritic(settings, spaces, encoder)  # first, so that a grounder does not alter it
        grounder = Grounder(settings, spaces) if settings.has_grounder else None
        super().__init__(
            spaces, grounder, settings.progression if settings.has_tasks else None, settings.overlap
        )
        self.network = network
        self.confirms = settings.grounder_confirm and self.reader is not None
        self._settings = settings
        self._breaks_loops = settings.break_loops and settings.has_tasks and spaces.actions.kind == "discrete"
        self._held = (1 + spaces.actions.size) * (settings.has_tasks and settings.action_hold > 1)
        self.rnn_state_size = self._held + network.rnn_state_size + loops.WINDOW * self._breaks_loops
        # Runs of format 1 began without a record.
        self.met = MetFormulas() if settings.has_tasks and settings.task_split == "shared" else None

    def instruct(self, formula: str) -> None:
        read_task(formula, self.alphabet)  # so that a set's name is refused as a formula
        check_playable(self._settings, (formula,), self.alphabet)
        super().instruct(formula)

    def decide(
        self, inputs: Inputs, rnn_state: Tensor, temperature: float, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        def anew(state: Tensor) -> tuple[Tensor, Tensor]:
            return self._decide_anew(inputs, state, temperature, rng)

        return (
            holding(anew, rnn_state, self._settings.action_hold, self._held - 1)
            if self._held
            else anew(rnn_state)
        )

    def _decide_anew(
        self, inputs: Inputs, rnn_state: Tensor, temperature: float, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        if not self._breaks_loops:
            return self.network.decide(inputs, rnn_state, temperature, rng)
        rnn_state, recent = rnn_state.split([self.network.rnn_state_size, loops.WINDOW], dim=1)
        if temperature:
            actions, rnn_state = self.network.decide(inputs, rnn_state, temperature, rng)
        else:
            logits, rnn_state = self.network.distribution(inputs, rnn_state)
            actions, recent = loops.without_loops(logits[:, 0], inputs[CYCLE], recent)
        return actions, torch.cat([rnn_state, recent], dim=1) if self.network.rnn_state_size else recent

    def assess(self, inputs: Inputs, rnn_state: Tensor, value_state: Tensor) -> Assessment:
        own = rnn_state[:, self._held : self._held + self.network.rnn_state_size]
        return self.network.assess(inputs, own, value_state)
