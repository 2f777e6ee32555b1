"""Child processes for envs, workers, copies and members.

Unlike multiprocessing's, these take lambdas, need no `__main__` guard in the user's script, and end when
their parent is killed. Pickle carries messages over the child's own socket only; it never reaches a file.

They are kept for that behaviour, not for speed. multiprocessing runs the user's script again in each child.
loky does not, and starts as quickly (benchmarks/own_parts.py), but it would replace only the call of `Popen`
and the pickling: the handling of signals, hangs and a dead parent would stay.
"""

import atexit
import contextlib
import gc
import math
import os
import pickle
import select
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any

import cloudpickle

from okulo.core.errors import Died, OkuloError, UsageError, show_warnings_plainly

# The parent decides when a child stops. An idle handler, unlike SIG_IGN, is not inherited by a simulator
# that an env starts.
_START = (
    "import signal, sys; [signal.signal(s, lambda *_: None) for s in (signal.SIGINT, signal.SIGTERM)];"
    "signal.pthread_sigmask(signal.SIG_UNBLOCK, (signal.SIGINT, signal.SIGTERM));"
    "sys.path[:] = sys.argv[3:]; from okulo.core.children import _main; _main(*map(int, sys.argv[1:3]))"
)

SECONDS_TO_START = 120
"""A child gets at least so long for whatever is not its routine."""


def collect_garbage_seldom() -> None:
    """For okulo's own processes. Else a third of their start and end goes on scanning torch's objects."""
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)


def pickled(message: Any, receiver: str) -> bytes:
    try:
        return cloudpickle.dumps(message)
    except (pickle.PicklingError, TypeError) as error:
        raise UsageError(
            f"The env, wrappers and encoder must be picklable to reach {receiver}: {error}"
        ) from error


class Channel:
    """One end of the connection between a parent and a child."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def send(self, message: Any) -> None:
        if not self._connection.closed:
            with contextlib.suppress(ConnectionError):  # the next `receive` tells why the other end is gone
                self._connection.send(message)

    def receive(self) -> Any:
        try:
            return self._connection.recv()
        except ConnectionError:
            raise EOFError from None

    def has_message(self, within: float) -> bool:
        """Whether `receive` would answer at once, be it with a message or with the other end's death."""
        waiting = select.poll()  # far cheaper than the connection's own
        waiting.register(self._connection, select.POLLIN)
        return bool(waiting.poll(1000 * within))


class Child(Channel):
    """Runs `task(channel, *arguments)` in a new Python process."""

    def __init__(self, name: str, task: Callable[..., None], *arguments: Any) -> None:
        self.name = name
        payload = pickled((task, arguments), name)
        ours, theirs = Pipe()
        super().__init__(ours)
        with theirs:
            command = [sys.executable, "-P", "-c", _START, str(os.getpid()), str(theirs.fileno()), *sys.path]
            # The child inherits the block, so no signal to the group can kill it before it has handlers.
            before = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM))
            try:  # what an env prints goes to stderr, because stdout is for results
                self._process = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=2, pass_fds=[theirs.fileno()]
                )
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, before)
        self.send(payload)

    def receive(self, within: float | None = None) -> Any:
        """The child's next message. Raises what the child raised, or says how it died or that it hangs."""
        # A second at a time, so that time in which both were suspended does not count.
        if within is not None and not any(self.has_message(1) for _ in range(math.ceil(within))):
            self.close()
            raise Died(f"{self.name.capitalize()} gave no answer in {within:g} seconds (--hang-seconds).")
        try:
            message = super().receive()
        except (EOFError, OSError):
            code = self._process.wait()
            how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
            raise Died(f"{self.name.capitalize()} {how}.") from None
        if isinstance(message, BaseException):
            raise message
        return message

    def hang_up(self) -> None:
        self._connection.close()

    def close(self, patience: float = 0) -> None:
        """Hang up, give the child `patience` seconds to end, and kill it if it has not."""
        self.hang_up()
        try:
            self._process.wait(patience)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


def _main(parent: int, descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    channel = Channel(Connection(descriptor))
    show_warnings_plainly()
    collect_garbage_seldom()
    threading.Thread(target=_exit_without, args=(parent,), daemon=True).start()
    try:
        task, arguments = pickle.loads(channel.receive())
        task(channel, *arguments)
    except Exception as error:
        explained = isinstance(error, OkuloError | OSError)
        channel.send(error if explained else RuntimeError(f"In a child:\n{traceback.format_exc()}"))
        os._exit(1)  # without waiting for peers that are blocked on this process


def _exit_without(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)
