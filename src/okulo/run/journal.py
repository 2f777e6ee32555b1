"""`tuning.json`: all that a population has done, and all that its driver needs to go on."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from okulo.errors import UsageError
from okulo.run.files import sync_folder, write_durably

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
            journal = cls(**json.loads((run / JOURNAL).read_bytes()))
            journal.rounds = [[Entry(**entry) for entry in entries] for entries in journal.rounds]  # type: ignore[arg-type]
            if journal.best not in (None, *range(len(journal.seeds))):
                raise ValueError("its best member does not exist")
        except FileNotFoundError:
            return None
        except (ValueError, TypeError, RecursionError) as error:
            raise UsageError(
                f"{run / JOURNAL} is damaged ({error}). Each folder in {run / 'members'} is a run by itself."
            ) from None
        return journal

    def write(self, run: Path) -> None:
        write_durably(run / JOURNAL, json.dumps(vars(self), default=asdict, allow_nan=False).encode())
        sync_folder(run)

    def ancestors(self, member: int) -> list[int]:
        """Whose weights that member has come from, round by round."""
        line = [member]
        for entries in reversed(self.rounds[1:]):
            donor = entries[line[-1]].donor
            line.append(line[-1] if donor is None else donor)
        return line[::-1]
