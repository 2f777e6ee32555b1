"""From a batch of task observations to a vector for each."""

import copy
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from okulo.methods.ltl.formula import FALSE, TOKENS, decode, implies, progress
from okulo.methods.ltl.networks.graph import SIZE, GraphEncoder
from okulo.methods.ltl.settings import LTLSettings
from okulo.methods.ltl.task_observation import codes_in
from okulo.nn.dense import MLP

_REMEMBERED = 1 << 18
_GRID = 2.0**12


class SequenceEncoder(nn.Module):
    """Two bidirectional layers over the tokens in prefix order. Padding is never read."""

    def __init__(self, kind: str) -> None:
        super().__init__()
        self.embedding = nn.Embedding(TOKENS, SIZE)
        self.layers = {"gru": nn.GRU, "lstm": nn.LSTM}[kind](SIZE, SIZE // 2, 2, bidirectional=True)
        self.output = nn.Linear(SIZE, SIZE)

    def forward(self, codes: Sequence[bytes]) -> Tensor:
        tokens = np.array(codes).view(np.uint8).reshape(len(codes), -1).T.astype(np.int64)
        embedded = self.embedding(torch.from_numpy(tokens).to(self.output.weight.device))
        lengths = [len(code) for code in codes]
        _, last = self.layers(nn.utils.rnn.pack_padded_sequence(embedded, lengths, enforce_sorted=False))
        hidden = last[0] if isinstance(last, tuple) else last
        return self.output(torch.cat([hidden[-2], hidden[-1]], dim=1))


class FormulaReader(nn.Module):
    """Encodes each distinct formula of a batch once, and if it is frozen, once for all batches."""

    def __init__(self, settings: LTLSettings, frozen: bool) -> None:
        super().__init__()
        self.encoder: nn.Module
        if settings.task_encoder in ("gru", "lstm"):
            self.encoder = SequenceEncoder(settings.task_encoder)
        else:
            shape = settings.graph_rounds, settings.graph_width, settings.graph_shared, settings.graph_readout
            self.encoder = GraphEncoder(settings.task_encoder == "rgcn", *shape)
        self.requires_grad_(not frozen)
        self._frozen = frozen
        self._cache: _Cache | None = None

    def forward(self, tokens: Tensor) -> Tensor:
        codes = codes_in(tokens.cpu().numpy())
        if self._frozen:
            self._cache = self._cache or _Cache(self.encoder)
            return torch.from_numpy(self._cache.look_up(codes)).to(tokens.device)
        numbers: dict[bytes, int] = {}
        index = torch.tensor([numbers.setdefault(code, len(numbers)) for code in codes], device=tokens.device)
        return self.encoder(list(numbers)).index_select(0, index)

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        self._cache = None
        super()._load_from_state_dict(*arguments, **options)


class _Cache:
    """A matrix product rounds differently in different batches, and a resumed run would fill the cache in
    other batches than an unbroken one. So vectors are computed in double precision and rounded to a grid
    that is a trillion times coarser.
    """

    def __init__(self, encoder: nn.Module) -> None:
        self._encoder = copy.deepcopy(encoder).cpu().double()
        self._rows: dict[bytes, int] = {}
        self._vectors = np.empty((_REMEMBERED, SIZE), np.float32)

    def look_up(self, codes: list[bytes]) -> np.ndarray:
        rows = self._rows
        if len(rows) + len(codes) > len(self._vectors):
            rows.clear()
            self._vectors = np.empty((max(_REMEMBERED, len(codes)), SIZE), np.float32)
        if missing := [code for code in dict.fromkeys(codes) if code not in rows]:
            used = range(len(rows), len(rows) + len(missing))
            with torch.inference_mode():
                self._vectors[used] = np.rint(self._encoder(missing).numpy() * _GRID) / _GRID
            rows.update(zip(missing, used, strict=True))
        return self._vectors[[rows[code] for code in codes]]


def lookahead(tokens: Tensor, propositions: int) -> Tensor:
    """[B, 3 propositions]: whether each would fail the task, ease it, or change it otherwise."""
    rows = [_lookahead(code, propositions) for code in codes_in(tokens.cpu().numpy())]
    return torch.from_numpy(np.frombuffer(b"".join(rows), np.uint8).astype(np.float32)).view(len(rows), -1)


@functools.lru_cache(_REMEMBERED)
def _lookahead(code: bytes, propositions: int) -> bytes:
    f = decode(code)
    following = [progress(f, 1 << index) for index in range(propositions)]
    kinds = [0 if g is FALSE else None if g is f else 1 if implies(f, g) else 2 for g in following]
    return bytes(kind == wanted for kind in kinds for wanted in range(3))


class EffectReader(nn.Module):
    """For partial progression."""

    def __init__(self, propositions: int) -> None:
        super().__init__()
        self.layers = MLP(propositions, (64, SIZE), "tanh")

    def forward(self, effects: Tensor) -> Tensor:
        return self.layers(effects.float())
