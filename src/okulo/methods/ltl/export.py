"""A policy with one instruction built in, as a graph of tensors."""

import numpy as np
import torch
from torch import Tensor, nn

from okulo.core.errors import UsageError
from okulo.core.export import PROPOSITION, ExportPolicy
from okulo.core.policy import Inputs, to_inputs
from okulo.methods.ltl.cycles import Cycle
from okulo.methods.ltl.guards import Guard, guards_of
from okulo.methods.ltl.policy import LTLPolicy
from okulo.methods.ltl.task import Task, TaskState, read_task
from okulo.methods.ltl.task_observation import CYCLE, TASK, task_observation


def export_policy(policy: LTLPolicy, task: str | None = None) -> ExportPolicy:
    if not policy.progression:
        if task is not None:
            raise UsageError("--task is for runs of ltl that follow instructions; this one follows none.")
        return ExportPolicy(policy.network)
    if task is None:
        raise UsageError('A graph cannot read formulas, so it needs one built in: add --task "F(a & F b)".')
    return TaskExportPolicy(policy, task)


class TaskExportPolicy(ExportPolicy):
    """One task's automaton as a table. The RNN state ends with its state, and the count of its cycles.

    If the policy confirms what it reads, the last reading comes before those two, as +1 and -1.
    """

    def __init__(self, policy: LTLPolicy, formula: str) -> None:
        super().__init__(policy)
        assert policy.progression
        policy.instruct(formula)
        alphabet = policy.alphabet
        task = read_task(formula, alphabet)
        states, edges = _table(task, alphabet.overlap)
        told = task_observation(policy.progression, [task] * len(states), states, alphabet)
        policy.network.tabulate(to_inputs(told, torch.device("cpu")))
        table = torch.from_numpy(edges)
        bits = table[..., :2, None] >> torch.arange(len(alphabet.names)) & 1
        self.guards = nn.Buffer(bits.flatten(2).float())
        self.moves = nn.Buffer(table[..., 2:].clone())
        confirms = policy.confirms and not task.counts_steps
        self._sizes = [self.rnn_state_size, len(alphabet.names) * confirms, 1, 1]
        self.rnn_state_size = sum(self._sizes)
        self._is_endless = task.is_endless
        self._overlap = alphabet.overlap
        self._count = len(alphabet.names)
        self.grounder = policy.grounder if policy.progression != "none" else None
        if not policy.grounder and policy.progression != "none":
            self.proposition = np.zeros(self._count, bool) if self._overlap else np.zeros((), np.int64)

    def forward(self, inputs: Inputs, rnn_state: Tensor) -> tuple[Tensor, Tensor]:
        rnn_state, previous, before, cycles = rnn_state.split(self._sizes, dim=1)
        state = before[:, 0].long()
        if self.grounder is not None:
            holds = self.grounder.holds(inputs).float()
        elif self.proposition is None:
            holds = torch.zeros_like(before).expand(-1, self._count)
        else:
            given = inputs[PROPOSITION]
            holds = (given if self._overlap else given[:, None] == torch.arange(self._count)).float()
        misfits = (self.guards[state] * torch.cat([1 - holds, holds], dim=1)[:, None]).sum(2)
        state, change = self.moves[state, misfits.argmin(1)].unbind(1)
        read = []
        if self._sizes[1]:
            counts = (previous == 2 * holds - 1).all(1) | (before[:, 0] == 0)
            state, change = torch.where(counts, state, before[:, 0].long()), torch.where(counts, change, 1)
            read = [(2 * holds - 1) * (before > 0)]
        cycles = (cycles + change[:, None] - 1) * (change[:, None] > 0)
        told = {TASK: state, CYCLE: cycles + float(self._is_endless)}
        actions, rnn_state = super().forward(inputs | told, rnn_state)
        return actions, torch.cat([rnn_state, *read, state[:, None].float(), cycles], dim=1)


def _table(task: Task, overlap: bool) -> tuple[list[TaskState], np.ndarray]:
    """What the policy is told in each state, and the edges [state, edge, 4].

    An edge has its guard's two symbols, the next state, and what becomes of a count of 1 cycle. State 0
    precedes the first action, and ignores its symbol. Once the task is decided, the last open state stays.
    """

    def counting(state: TaskState, count: int) -> TaskState:
        return state._replace(completed=count) if isinstance(state, Cycle) else state

    nodes = [(task.start, "new"), (task.start, "open")]
    numbers = {node: number for number, node in enumerate(nodes)}
    rows = []
    for state, phase in nodes:  # it grows as we go
        if phase != "open":
            rows.append([(*Guard(0, 0), 1 if phase == "new" else numbers[state, phase], 1)])
            continue
        rows.append([])
        for guard in guards_of(state.formulas if isinstance(state, Cycle) else [state], overlap):
            after = task.advance(counting(state, 1), guard.required)
            node = (state, "over") if after.is_constant else (counting(after, 0), "open")
            if numbers.setdefault(node, len(nodes)) == len(nodes):
                nodes.append(node)
            rows[-1].append((*guard, numbers[node], after.completed if isinstance(after, Cycle) else 1))
    width = max(map(len, rows))
    return [state for state, _ in nodes], np.array([row + row[-1:] * (width - len(row)) for row in rows])
