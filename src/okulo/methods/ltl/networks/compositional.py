"""The baseline of Kuo et al. (2020): a recurrent cell for each token, laid out as the formula's tree."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from okulo.core.errors import UsageError
from okulo.methods.ltl.formula import ARITY, Token
from okulo.methods.ltl.networks.graph import SIZE
from okulo.methods.ltl.task_observation import codes_in

MAX_NODES = 100
_WIDTH = 64


class Tree(nn.Module):
    """A node reads the state's features, its operands' messages, and its parent's message of the step before.

    The RNN state is every node's hidden state, in prefix order. The root's message is the output.
    """

    rnn_state_size = MAX_NODES * _WIDTH

    def __init__(self, features: int, propositions: int) -> None:
        super().__init__()
        arities = ARITY[: Token.PROPOSITION + propositions]
        self.cells = nn.ModuleList(nn.GRUCell(features + 2 * SIZE, _WIDTH) for _ in arities)
        self.messages = nn.ModuleList(nn.Linear(_WIDTH, SIZE) for _ in arities)
        self.merges = nn.ModuleList(nn.Linear(n * SIZE, SIZE) if n else nn.Identity() for n in arities)
        self._fixed: tuple[int, ...] = ()

    def fix(self, tokens: Tensor) -> None:
        """From now on, every env has this one formula, and a step is a fixed graph that can be exported."""
        self._fixed = tuple(_codes(tokens)[0])

    def unroll(
        self, features: Tensor, tokens: Tensor, rnn_state: Tensor, first: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """As `LSTM.unroll`. Envs with one formula share each operation, so one task at a time is fast."""
        if used := len(self._fixed):
            output, hidden = self._step(self._fixed, features, rnn_state.unflatten(1, (-1, _WIDTH))[:, :used])
            return output, _as_rnn_state(hidden)
        count = len(rnn_state)
        codes = _codes(tokens)
        used = max(map(len, codes))
        hidden = rnn_state.view(count, MAX_NODES, _WIDTH)[:, :used]
        outputs = []
        for start in range(0, len(features), count):
            if first is not None:
                hidden = hidden * ~first[start : start + count, None, None]
            groups: dict[bytes, list[int]] = {}
            for env, code in enumerate(codes[start : start + count]):
                groups.setdefault(code, []).append(env)
            results = []
            for code, envs in groups.items():
                results.append(self._step(code, features[start : start + count][envs], hidden[envs]))
            order = (
                torch.tensor([env for envs in groups.values() for env in envs]).argsort().to(rnn_state.device)
            )
            output, hidden = (torch.cat(column)[order] for column in zip(*results, strict=True))
            outputs.append(output)
        return torch.cat(outputs), _as_rnn_state(hidden)

    def _step(self, code: Sequence[int], features: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        silence = features.new_zeros(features.shape[0], SIZE)
        before = hidden.unbind(1)
        after = list(before)
        sent: list[Tensor] = []
        for node, parent in reversed(list(enumerate(_parents(code)))):  # leaves first
            token = code[node]
            operands = [sent.pop() for _ in range(ARITY[token])]
            from_below = self.merges[token](torch.cat(operands, dim=1)) if operands else silence
            from_above = silence if parent is None else self.messages[code[parent]](before[parent])
            after[node] = self.cells[token](
                torch.cat([features, from_below, from_above], dim=1), before[node]
            )
            sent.append(self.messages[token](after[node]))
        return sent.pop(), torch.stack(after, dim=1)


def _codes(tokens: Tensor) -> list[bytes]:
    codes = codes_in(tokens.cpu().numpy())
    if max(map(len, codes)) > MAX_NODES:
        raise UsageError(f"The compositional encoder takes formulas of at most {MAX_NODES} tokens.")
    return codes


def _as_rnn_state(hidden: Tensor) -> Tensor:
    return nn.functional.pad(hidden.flatten(1), (0, (MAX_NODES - hidden.shape[1]) * _WIDTH))


def _parents(code: Sequence[int]) -> list[int | None]:
    parents: list[int | None] = []
    waiting: list[int | None] = [None]
    for node, token in enumerate(code):
        parents.append(waiting.pop())
        waiting += [node] * ARITY[token]
    return parents
