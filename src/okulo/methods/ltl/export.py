"""A policy with one instruction built in, as a graph of tensors."""

import numpy as np
import torch
from torch import Tensor, nn

from okulo.core.errors import UsageError
from okulo.core.export import PROPOSITION, ExportPolicy
from okulo.core.policy import Inputs
from okulo.methods.ltl.formula import NOTHING, Formula
from okulo.methods.ltl.policy import LTLPolicy
from okulo.methods.ltl.task import Task, read_task
from okulo.methods.ltl.task_observation import TASK, task_observation


def export_policy(policy: LTLPolicy, task: str | None = None) -> ExportPolicy:
    if not policy.progression:
        if task is not None:
            raise UsageError("--task is for runs of ltl that follow instructions; this one follows none.")
        return ExportPolicy(policy.network)
    if policy.network.tree:
        raise UsageError("A compositional policy builds a new network for each formula that remains.")
    if task is None:
        raise UsageError('A graph cannot read formulas, so it needs one built in: add --task "F(a & F b)".')
    return TaskExportPolicy(policy, task)


class TaskExportPolicy(ExportPolicy):
    """One task's automaton as a table. The RNN state ends with its state."""

    def __init__(self, policy: LTLPolicy, formula: str) -> None:
        super().__init__(policy.network)
        assert policy.progression
        task = read_task(formula, policy.spaces.propositions)
        letters = len(policy.spaces.propositions)
        formulas, moves = _table(task, letters)
        task_observations = task_observation(policy.progression, [task] * len(formulas), formulas, letters)
        policy.network.tabulate(torch.from_numpy(task_observations))
        self.moves = nn.Buffer(torch.from_numpy(moves))
        self.rnn_state_size = self.rnn_state_size + 1
        self.grounder = policy.grounder if policy.progression != "none" else None
        self.takes_proposition = not policy.grounder and policy.progression != "none"

    def forward(self, inputs: Inputs, rnn_state: Tensor) -> tuple[Tensor, Tensor]:
        state = rnn_state[:, -1].long()
        if self.grounder is not None:
            symbols = self.grounder(inputs).argmax(1)
        else:
            symbols = inputs[PROPOSITION] if self.takes_proposition else torch.zeros_like(state)
        state = self.moves[state, symbols]
        actions, rnn_state = super().forward(inputs | {TASK: state}, rnn_state[:, :-1])
        return actions, torch.cat([rnn_state, state[:, None].float()], dim=1)


def _table(task: Task, letters: int) -> tuple[list[Formula], np.ndarray]:
    """What the policy is told in each state, and [state, symbol] the next. The last symbol is none.

    State 0 precedes the first action, and ignores its symbol. Once the task is decided, the last open
    formula stays.
    """
    states = [(task.formula, "new"), (task.formula, "open")]
    moves = [[1] * (letters + 1)]
    numbers = {state: number for number, state in enumerate(states)}
    for formula, phase in states:  # it grows as we go
        if phase != "new":
            following = [task.advance(formula, symbol) for symbol in (*range(letters), NOTHING)]
            row = [(formula, "over") if phase == "over" or x.is_constant else (x, "open") for x in following]
            for state in row:
                if numbers.setdefault(state, len(states)) == len(states):
                    states.append(state)
            moves.append([numbers[state] for state in row])
    return [formula for formula, _ in states], np.array(moves)
