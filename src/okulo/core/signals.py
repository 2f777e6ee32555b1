"""Ctrl-C and SIGTERM as a request to stop at the next safe point."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from types import FrameType

_ECHO_SECONDS = 0.5  # launchers such as `timeout` pass on a signal that their child has also received


class Stop:
    """`signal` is 0 until a stop is asked for."""

    signal = 0
    _asked_at = 0.0

    def __bool__(self) -> bool:
        return self.signal != 0

    @contextlib.contextmanager
    def on_signals(self) -> Iterator[None]:
        """A second Ctrl-C does not wait. Only the main thread can take signals."""
        is_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
        before = {number: signal.signal(number, self._ask) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def _ask(self, number: int, _: FrameType | None) -> None:
        now = time.monotonic()
        if not self.signal:
            self.signal = number
            self._asked_at = now
        elif number == signal.SIGINT and now - self._asked_at > _ECHO_SECONDS:
            raise KeyboardInterrupt
