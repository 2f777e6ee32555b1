"""Graph networks over a formula's syntax tree (Vaezipoor et al., 2021). Messages go from child to parent."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from okulo.methods.ltl.formula import ARITY, TOKENS

SIZE = 32
"""Of every task encoder's output."""
_EDGE_TYPES = 4  # from a node itself, from its only operand, from its left one and from its right one


class Forest(NamedTuple):
    """The distinct subtrees of some formulas, shallowest first. Node 0 is a blank, for missing operands."""

    tokens: list[int]
    sources: list[tuple[int, int, int, int]]
    """For each node and edge type, the node that sends."""
    within: list[int]
    """[d]: how many nodes lie no deeper than d."""
    numbers: dict[bytes, int]


def plant(codes: Sequence[bytes], depth: int | None) -> Forest:
    """A node's state depends on its subtree alone, so equal subtrees are one node. Roots are 1, 2, ...

    Nodes below `depth` are left out: no message from them could reach a root.
    """
    numbers = {code: number for number, code in enumerate([b"", *codes])}
    forest = Forest([0], [(0, 0, 0, 0)], [], numbers)
    level = list(codes)
    while level:
        forest.within.append(len(numbers))
        is_last = len(forest.within) - 1 == depth
        below = []
        for code in level:
            sources = [numbers[code]]
            for operand in (b"", b"", b"") if is_last else operands_of(code):
                if (number := numbers.get(operand)) is None:
                    number = numbers[operand] = len(numbers)
                    below.append(operand)
                sources.append(number)
            forest.tokens.append(code[0])
            forest.sources.append(tuple(sources))  # type: ignore[arg-type]
        level = below
    return forest


@functools.lru_cache(1 << 17)
def operands_of(code: bytes) -> tuple[bytes, bytes, bytes]:
    """The codes of its only, left and right operand. Those that it lacks are empty."""
    if ARITY[code[0]] < 2:
        return code[1:], b"", b""
    end = 1
    missing = 1
    while missing:
        missing += ARITY[code[end]] - 1
        end += 1
    return b"", code[1:end], code[end:]


class GraphEncoder(nn.Module):
    """h = z at first, and then in each round h[v] = f(b + the sum over edges u -> v of W[type] [h[u]; z[u]]).

    With `shared` weights z is a linear map of the node's token, and otherwise the token itself. A graph that
    is not `typed` has one W, and weighs an edge by 1 / sqrt(in-degree of u * in-degree of v).
    """

    def __init__(self, typed: bool, rounds: int, width: int, shared: bool, readout: str) -> None:
        super().__init__()
        self._typed = typed
        self._rounds = rounds
        self._from_root = readout == "root"
        self._activation = torch.tanh if typed and shared else torch.relu
        self.embedding = nn.Linear(TOKENS, width) if shared else None
        given = width if shared else TOKENS
        types = _EDGE_TYPES if typed else 1
        widths = [given] + [width] * (0 if shared else rounds - 1)
        self.of_states = nn.ModuleList(nn.Linear(types * x, width, bias=False) for x in widths)
        self.of_tokens = nn.ModuleList(nn.Linear(types * given, width) for _ in widths)
        self.output = nn.Linear(width, SIZE)
        for name, parameter in self.named_parameters():
            if name.endswith("bias"):
                nn.init.zeros_(parameter)
            else:
                nn.init.uniform_(parameter, -(width**-0.5), width**-0.5)
        if self.embedding:
            nn.init.normal_(self.embedding.weight, std=0.25)

    def forward(self, codes: Sequence[bytes]) -> Tensor:
        """[len(codes), SIZE], for distinct formulas."""
        forest = plant(codes, self._rounds if self._from_root else None)
        like = self.output.weight
        tokens, sources = (
            torch.from_numpy(np.array(x)).to(like.device) for x in (forest.tokens, forest.sources)
        )
        is_real = (tokens > 0).to(like.dtype)[:, None]
        given = F.one_hot(tokens, TOKENS).to(like.dtype)
        given = (self.embedding(given) if self.embedding else given) * is_real
        weights = None
        if not self._typed:
            degrees = is_real.new_tensor([1 + arity for arity in ARITY])[tokens]
            weights = (degrees[sources] * degrees[:, None]).rsqrt()[..., None]

        def gather(states: Tensor, count: int) -> Tensor:
            sent = states.index_select(0, sources[:count].view(-1)).view(count, _EDGE_TYPES, -1)
            return sent.flatten(1) if weights is None else (sent * weights[:count]).sum(1)

        states = given
        from_tokens = gather(given, len(given))
        for index in range(self._rounds):
            # After this round, only the nodes that can still reach a root matter.
            reach = self._rounds - 1 - index if self._from_root else len(forest.within)
            count = forest.within[min(reach, len(forest.within) - 1)]
            if index < len(self.of_states):
                layer = self.of_states[index]
                constant = self.of_tokens[index](from_tokens[:count])
            states = self._activation(constant[:count] + layer(gather(states, count))) * is_real[:count]
        return self.output(states[1:] if self._from_root else _mean_over_nodes(states, codes, forest))


def _mean_over_nodes(states: Tensor, codes: Sequence[bytes], forest: Forest) -> Tensor:
    nodes: list[int] = []
    offsets = []
    for code in codes:
        offsets.append(len(nodes))
        tree = [forest.numbers[code]]
        for node in tree:
            tree += filter(None, forest.sources[node][1:])
        nodes += tree
    index, starts = (torch.tensor(x, device=states.device) for x in (nodes, offsets))
    return F.embedding_bag(index, states, starts, mode="mean")
