"""Read what the rounds of a run of `simple` left behind."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import torch

from okulo.core.errors import UsageError
from okulo.core.policy import Policy
from okulo.core.state import Chunk, State
from okulo.envs.source import EnvSource
from okulo.evaluation import scoring
from okulo.methods.simple.experience import Experience, Rows
from okulo.methods.simple.model import rename_format_1_keys
from okulo.methods.simple.recorder import Recorder
from okulo.methods.simple.settings import SimpleSettings
from okulo.methods.simple.tokenizer import FrameTokenizer
from okulo.storage import checkpoints, folder


class Rounds:
    def __init__(self, path: Path) -> None:
        path, self.config = folder.single(path)
        self.path = path
        if not isinstance(self.config.agent, SimpleSettings):
            raise UsageError(
                f"{path} is a run of {self.config.method.name}, which has no world model. Train simple."
            )
        self._checkpoint = checkpoints.required(path)
        with self._reading("The list of rounds"):
            states = (self._checkpoint.state_dict(rank) for rank in range(self.config.run.workers))
            self._workers: list[list[State]] = [state["trainer"]["archive"]["rounds"] for state in states]
        self.steps: list[int] = [entry["step"] for entry in self._workers[0]]
        """The step at which each ended."""

    def number(self, wanted: int | str) -> int:
        """Of a round that has ended."""
        if not self.steps:
            raise UsageError(
                f"{self.path} has finished no round yet. To go on: okulo resume {folder.quoted(self.path)}"
            )
        last = len(self.steps) - 1
        if wanted != "last" and not (isinstance(wanted, int) and wanted <= last):
            raise UsageError(f"{self.path} has no round {wanted}. Choose from 0 to {last}, or last.")
        return last if wanted == "last" else int(wanted)

    def reached_by(self, step: int) -> int:
        """The last round that had ended at `step`."""
        return min(self.number("last"), sum(end <= step for end in self.steps) - 1)

    def load_into(self, policy: torch.nn.Module, number: int) -> None:
        with self._reading(f"The weights of round {number}"):
            arrays = _present(self._workers[0][number]["weights"]).read()
            policy.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})

    def tokenizer(self) -> FrameTokenizer:
        """The last one, which knows the colours of every round."""
        with self._reading("The palette"):
            tokenizer = FrameTokenizer(cast(SimpleSettings, self.config.agent), self._checkpoint.spaces())
            weights = self._checkpoint.weights("last")
            rename_format_1_keys(weights)
            tokenizer.load_state_dict(
                {name: weights[f"model.tokenizer.{name}"] for name in tokenizer.state_dict()}
            )
        return tokenizer

    def data(self, number: int) -> tuple[Rows, Rows]:
        """The steps that were learned from, and those held out."""
        with self._reading(f"The data of round {number}"):
            rounds = [Rows.from_chunk(_present(rounds[number]["data"])) for rounds in self._workers]
        training, held_out = zip(*(rows.split(self.config.envs.frame_stack) for rows in rounds), strict=True)
        return Rows.joined(training), Rows.joined(held_out)

    def held_out(self, last: int) -> Experience:
        """Up to that round, since later ones may hold colours that its model did not know."""
        kept = [x for x in range(last + 1) if all(rounds[x]["data"] for rounds in self._workers)]
        parts = [self.data(number)[1] for number in kept or [last]]
        return Experience(Rows.joined(parts), self.config.envs.frame_stack)

    @contextlib.contextmanager
    def _reading(self, what: str) -> Iterator[None]:
        try:
            yield
        except checkpoints.Damaged as damage:
            raise UsageError(f"{what} in {self._checkpoint.path.parent} cannot be read: {damage}.") from None
        except (KeyError, RuntimeError, TypeError) as error:
            raise self._checkpoint.misfit(error) from error


def _present(chunk: Chunk | None) -> Chunk:
    if chunk is None:
        raise checkpoints.Damaged("it was lost before the run went on")
    return chunk


def collect(
    policy: Policy, tokenizer: FrameTokenizer, source: EnvSource, steps: int, temperature: float, seed: int
) -> Experience:
    """New real steps in one env, by a policy that sees through `tokenizer`."""
    with contextlib.closing(source.for_planning(seed)) as envs:
        recorder = Recorder(envs, tokenizer)
        for _ in zip(range(steps), scoring.play(policy, recorder, seed, temperature), strict=False):
            pass
        return Experience(recorder.take(), tokenizer.stack)
