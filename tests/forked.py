"""Run the command in a real process that has torch imported already, which saves seconds at every start."""

import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

PRELOADED = ["okulo.cli", "okulo.api", "okulo.methods.ltl.trainer", "okulo.methods.keypoints.trainer"]
PRELOADED += ["pytest", "torch._dynamo"]
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(PRELOADED)


def _freeze_in_checkpoint(step):
    """Stop halfway through a file of the first checkpoint after that step."""
    from helpers import logged_step

    from okulo.storage import checkpoints

    def write(path, data, real=checkpoints.write_durably):
        if path.name == "last.safetensors" and logged_step(path.parents[2]) >= step:
            path.write_bytes(data[: len(data) // 2])
            checkpoints.write_durably = real
            os.kill(os.getpid(), signal.SIGSTOP)
        real(path, data)

    checkpoints.write_durably = write


def _run(words, errors, freezes_after):
    from okulo.cli import main

    if freezes_after:
        _freeze_in_checkpoint(freezes_after)
    os.fsync = lambda descriptor: None  # as in conftest
    with Path(errors).open("w") as file, Path(os.devnull).open("w") as nowhere:
        os.dup2(file.fileno(), 2)
        os.dup2(nowhere.fileno(), 1)
    sys.exit(main(words))


class Forked:
    """As much of Popen as the tests of killing need."""

    def __init__(self, *words, freezes_after=0):
        self._errors = Path(tempfile.mkdtemp(dir=".."), "stderr").resolve()
        self._errors.touch()  # a kill may come before the process opens it
        self._process = _CONTEXT.Process(target=_run, args=([*map(str, words)], self._errors, freezes_after))
        self._process.start()
        self.pid, self.kill = self._process.pid, self._process.kill

    def poll(self):
        return self._process.exitcode

    def communicate(self):
        self._process.join()
        return "", self._errors.read_text()

    def wait_until_frozen(self):
        while psutil.Process(self.pid).status() != psutil.STATUS_STOPPED:
            assert self.poll() is None, self.communicate()
            time.sleep(0.005)


def _serve(connection):
    from okulo.core import children

    os.fsync = lambda descriptor: None
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    descriptor = os.dup(connection.fileno())
    connection.close()
    children._main(os.getppid(), descriptor)


class ForkedChild:
    """Stands in for the Popen of a worker, copy or member. The tests of killing start real ones."""

    def __init__(self, command, pass_fds, **_):
        with Connection(os.dup(pass_fds[0])) as connection:
            self._process = _CONTEXT.Process(target=_serve, args=(connection,))
            self._process.start()
        self.kill = self._process.kill

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self._process.exitcode is None:
            raise subprocess.TimeoutExpired("child", timeout)
        return self._process.exitcode


def family(process):
    return psutil.Process(process.pid).children(recursive=True)


def assert_all_end(processes):
    def is_alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 30
    while any(map(is_alive, processes)):
        assert time.monotonic() < deadline
        time.sleep(0.05)
