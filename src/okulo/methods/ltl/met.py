"""Which formulas a policy met in training, as a task or as what remained of one."""

import hashlib
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from okulo.core.envs import Step
from okulo.envs.wrappers import Wrapper
from okulo.methods.ltl.progression import ProgressionWrapper

_BYTES = 1 << 20
_HASHES = 3


class MetFormulas(nn.Module):
    """A Bloom filter of formulas' codes. It may take a new formula for one that was met, never the reverse.

    That befalls 1 in 20,000 after 100,000 formulas, and 3% after a million. It is among the policy's
    tensors, so that each checkpoint, the best too, has its own.
    """

    def __init__(self) -> None:
        super().__init__()
        self._bits = np.zeros(_BYTES, np.uint8)

    def add(self, codes: Iterable[bytes]) -> None:
        np.bitwise_or.at(self._bits, *_places(codes))

    def __contains__(self, code: bytes) -> bool:
        places, masks = _places([code])
        return bool((self._bits[places] & masks).all())

    def inherit(self, other: Tensor | None) -> None:
        """Add another policy's record. One without a record may have met anything."""
        self._bits |= 0xFF if other is None else other.numpy()

    @property
    def is_full(self) -> bool:
        return bool(self._bits.min() == 0xFF)

    def get_extra_state(self) -> Tensor:
        return torch.from_numpy(self._bits)

    def set_extra_state(self, state: Tensor) -> None:
        self._bits = state.numpy().astype(np.uint8).reshape(_BYTES)


def _places(codes: Iterable[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """The byte and the mask of each of their bits."""
    digests = b"".join([hashlib.blake2b(code, digest_size=4 * _HASHES).digest() for code in codes])
    numbers = np.frombuffer(digests, "<u4")
    return (numbers >> 3) % _BYTES, (1 << (numbers & 7)).astype(np.uint8)


class NeverMet(Wrapper):
    """Measures apart the episodes whose task is not among those that were met."""

    inner: ProgressionWrapper

    def __init__(self, progression_wrapper: ProgressionWrapper, met: MetFormulas) -> None:
        super().__init__(progression_wrapper)
        self._met = met

    def step(self, actions: np.ndarray) -> Step:
        tasks = self.inner.inner.tasks.copy()
        step = super().step(actions)
        episodes = []
        for episode in step.episodes:
            is_new = tasks[episode.env].formula.code not in self._met
            own = {"share": float(is_new)}
            own |= {name: episode.measures[name] for name in ("success_rate", "discounted_return") if is_new}
            measures = {**episode.measures, **{f"never_met/{name}": x for name, x in own.items()}}
            episodes.append(episode._replace(measures=measures))
        return step._replace(episodes=episodes)
