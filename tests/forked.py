"""Run the command in a real process that has torch imported already, which saves seconds at every start."""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["okulo.cli", "okulo.run.training", "okulo.ltl.trainer", "okulo.vision.trainer", "pytest"]
)


def _run(words, errors):
    from okulo.cli import main

    os.fsync = lambda descriptor: None  # as in conftest
    with Path(errors).open("w") as file:
        os.dup2(file.fileno(), 2)
    sys.exit(main(words))


class Forked:
    """As much of Popen as the tests of killing need."""

    def __init__(self, *words):
        self._errors = Path(tempfile.mkdtemp(dir=".."), "stderr").resolve()
        self._process = _CONTEXT.Process(target=_run, args=([*map(str, words)], self._errors))
        self._process.start()
        self.pid, self.kill = self._process.pid, self._process.kill

    def poll(self):
        return self._process.exitcode

    def communicate(self):
        self._process.join()
        return "", self._errors.read_text()
