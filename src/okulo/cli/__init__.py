"""The `okulo` command. Results go to stdout and everything else to stderr."""

import contextlib
import os
import signal
import sys
from collections.abc import Sequence

from okulo.core.children import collect_garbage_seldom
from okulo.core.errors import Interrupted, OkuloError, UsageError, show_warnings_plainly
from okulo.core.usercode import notes_of


def main(argv: Sequence[str] | None = None) -> int:
    """Exits 0 when done, 2 for a request that was refused, 1 for a failure, and 128 + N after signal N."""
    show_warnings_plainly()
    if argv is None:
        collect_garbage_seldom()
    try:
        from okulo.cli import commands  # only now, when importing is cheaper and Ctrl-C is caught
        from okulo.cli.arguments import parse

        command, arguments = parse(sys.argv[1:] if argv is None else argv)
        with contextlib.redirect_stdout(sys.stderr):  # whatever the user's env prints
            result = commands.carry_out(command, arguments)
        if result:
            print(result, flush=True)
    except OkuloError as error:
        text = "\n".join([*notes_of(error), f"Error: {error}"])
        return _leave(text, 2 if isinstance(error, UsageError) else 1)
    except Interrupted as stop:
        return _leave(str(stop), 128 + stop.signal)
    except KeyboardInterrupt:
        return _leave("Stopped.", 128 + signal.SIGINT)
    except BrokenPipeError:  # as in `okulo list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        return _leave(f"Error: {error}", 1)
    return 0


def _leave(message: str, status: int) -> int:
    print(message, file=sys.stderr)
    return status
