"""`tuning.json`: all that a population has done, and all that its driver needs to go on."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from okulo.core.errors import UsageError
from okulo.storage.files import sync_folder, write_durably

JOURNAL = "tuning.json"


@dataclass(frozen=True)
class Entry:
    """One member's round."""

    settings: dict[str, Any]
    donor: int | None
    """The member that it copied before the round."""
    steps: int
    seconds: float
    score: float | None
    is_over: bool
    failure: str = ""
    unseen: float | None = None
    """The score on unseen levels. It is only recorded: the tuner never gets it."""


@dataclass
class Journal:
    seeds: list[int]
    """A copy takes its donor's seed, by which the envs are restored, and then branches off."""
    branches: list[int]
    tuner: dict[str, Any]
    rounds: list[list[Entry]] = field(default_factory=list)
    best: int | None = None
    """By the latest round's scores."""
    donors: list[int | None] = field(default_factory=list)
    """For the round that is under way."""
    is_copying: bool = False
    """Whether their folders have yet to be copied. No member trains meanwhile."""
    budget: list[int] = field(default_factory=list)
    """The settings by which the latest round's members were over, or not."""
    metrics_size: int = 0

    @classmethod
    def read(cls, run: Path) -> Self | None:
        try:
            journal = TypeAdapter(cls).validate_json((run / JOURNAL).read_bytes(), strict=True)
            count = len(journal.seeds)
            entries = [x for round_ in journal.rounds for x in round_]
            if {journal.best, *journal.donors, *(x.donor for x in entries)} - {None, *range(count)}:
                raise ValueError("it names a member that does not exist")
            if {len(journal.branches), len(journal.donors), *map(len, journal.rounds)} != {count}:
                raise ValueError("it has lost a member")
        except FileNotFoundError:
            return None
        except ValueError as error:
            cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
            raise UsageError(
                f"{run / JOURNAL} is damaged ({cause}). Each folder in {run / 'members'} is a run by itself."
            ) from None
        return journal

    def write(self, run: Path) -> None:
        write_durably(run / JOURNAL, json.dumps(vars(self), default=asdict, allow_nan=False).encode())
        sync_folder(run)

    def settings_of_best(self) -> list[tuple[int, dict[str, Any]]]:
        """The settings that the best member's weights trained with, each with the step at which it began."""
        line = [entries[x] for entries, x in zip(self.rounds, self.ancestors(self.best or 0), strict=True)]
        starts = [0, *(entry.steps for entry in line)]
        return [(x, entry.settings) for x, entry in zip(starts, line, strict=False) if entry.steps > x]

    def ancestors(self, member: int) -> list[int]:
        """Whose weights that member has come from, round by round."""
        line = [member]
        for entries in reversed(self.rounds[1:]):
            donor = entries[line[-1]].donor
            line.append(line[-1] if donor is None else donor)
        return line[::-1]
