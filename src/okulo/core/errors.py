"""What okulo raises on purpose. Each message names the cause and, where there is one, the remedy."""

import difflib
import sys
import warnings
from collections.abc import Iterable


class OkuloError(Exception):
    """Something failed that okulo can explain. The command prints it without a traceback and exits 1."""


class UsageError(OkuloError, ValueError):
    """The request cannot be carried out as given. Nothing has been changed; the command exits 2."""


class EnvError(OkuloError):
    """An environment raised an exception or returned something that cannot be learned from."""


class Died(OkuloError):
    """A process ended without a word."""


class Diverged(OkuloError):
    """A loss or a weight is not finite."""

    step = 0


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped a run after it wrote a checkpoint."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message, signal)
        self.message = message
        self.signal = signal

    def __str__(self) -> str:
        return self.message


class OkuloWarning(UserWarning):
    """The work goes on, but not quite as promised."""


def warn(message: str) -> None:
    warnings.warn(message, OkuloWarning, stacklevel=2)


def show_warnings_plainly() -> None:
    """In okulo's own processes, a warning is one line without a source location."""
    warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)


def suggest(name: str, known: Iterable[str], otherwise: str) -> str:
    """A sentence that offers the known name nearest to `name`, or `otherwise` if none is near."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower()[:200], by_lower, n=1)
    return f"Did you mean {by_lower[nearest[0]]}?" if nearest else otherwise
