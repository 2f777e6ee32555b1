"""Child processes for envs, workers and copies.

Unlike multiprocessing's, these take lambdas, need no `__main__` guard in the user's script, and end when
their parent is killed. Pickle carries messages over the child's own pipes only; it never reaches a file.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import IO, Any

import cloudpickle

from okulo.errors import OkuloError, UsageError

# Signals are ignored from the first line on: the parent decides when a child stops.
_START = (
    "import signal, sys; [signal.signal(s, signal.SIG_IGN) for s in (signal.SIGINT, signal.SIGTERM)];"
    "sys.path[:] = sys.argv[2:]; from okulo.children import _main; _main(int(sys.argv[1]))"
)


class Channel:
    """One end of the pipes between a parent and a child."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing

    def send(self, message: Any) -> None:
        self._outgoing.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
        self._outgoing.flush()

    def receive(self) -> Any:
        return pickle.load(self._incoming)


class Child(Channel):
    """Runs `task(channel, *arguments)` in a new Python process."""

    def __init__(self, name: str, task: Callable[..., None], *arguments: Any) -> None:
        try:
            payload = cloudpickle.dumps((task, arguments))
        except (pickle.PicklingError, TypeError) as error:
            raise UsageError(
                f"The env, wrappers and encoder must be picklable to reach {name}: {error}"
            ) from error
        self.name = name
        command = [sys.executable, "-P", "-c", _START, str(os.getpid()), *sys.path]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        super().__init__(self._process.stdout, self._process.stdin)
        self.send(payload)

    def send(self, message: Any) -> None:
        with contextlib.suppress(BrokenPipeError):  # the next `receive` tells why it is gone
            super().send(message)

    def receive(self) -> Any:
        """The child's next message. Raises what the child raised, or says how it died."""
        try:
            message = super().receive()
        except (EOFError, pickle.UnpicklingError):
            code = self._process.wait()
            how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
            raise OkuloError(f"{self.name.capitalize()} {how}.") from None
        if isinstance(message, BaseException):
            raise message
        return message

    def has_exited(self, within: float) -> bool:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(within)
        return self._process.returncode is not None

    def close(self, patience: float = 0) -> None:
        """Close the child's input, give it `patience` seconds to end, and kill it if it has not."""
        with contextlib.suppress(BrokenPipeError):
            self._outgoing.close()
        if not self.has_exited(patience):
            self._process.kill()
            self._process.wait()
        self._incoming.close()


def _main(parent: int) -> None:
    channel = Channel(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # whatever an env prints must stay out of the channel
    threading.Thread(target=_exit_without, args=(parent,), daemon=True).start()
    try:
        task, arguments = pickle.loads(channel.receive())
        task(channel, *arguments)
    except Exception as error:
        explained = isinstance(error, OkuloError)
        with contextlib.suppress(BrokenPipeError):
            channel.send(error if explained else RuntimeError(f"In a child:\n{traceback.format_exc()}"))
        os._exit(1)  # without waiting for peers that are blocked on this process


def _exit_without(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)
